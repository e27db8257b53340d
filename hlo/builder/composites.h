// Ops of HLO and StableHLO that are not in the opcode table, because a few that are can say the
// same.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "hlo/builder/builder.h"

namespace tensord::hlo {

struct Composite {
  std::string_view name;
  size_t arity;
  Opcode same_types_as;
  // The operands are `arity` arrays of one shape and an accepted type. The result is a new op.
  Op (*build)(Builder& b, const std::vector<Op>& operands);
};

std::span<const Composite> AllComposites();
// Null if there is none of that name.
const Composite* FindComposite(std::string_view name);

// Checks the operands of `written`, and appends what computes it, with its name and origin. The
// result must have the shape of `written`, unless that is the empty tuple.
absl::StatusOr<Op> BuildComposite(const Composite& composite, const Instruction& written,
                                  Module& module, Computation& computation);

}  // namespace tensord::hlo
