// Reads and runs HLO in tests. An error fails the test, and gives a harmless empty value.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "hlo/ir/module.h"
#include "tests/support/literals.h"

namespace tensord {

// Parses and verifies. Unlike a client's program, the text may have internal ops.
hlo::Module ParseOrFail(std::string_view text);

std::vector<Literal> InterpretOrFail(const hlo::Module& module,
                                     const std::vector<Literal>& arguments = {});

// A literal for each leaf of the entry's parameters, in its layout.
std::vector<Literal> RandomArguments(const hlo::Module& module, uint64_t seed,
                                     Values values = Values::kModerate);

}  // namespace tensord
