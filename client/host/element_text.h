// The text of numbers, by NumPy's rules.
#pragma once

#include <string>
#include <vector>

#include "hlo/ir/scalar.h"
#include "tensord/print.h"

namespace tensord::host {

// Elements of one type that are shown together: all in one notation and of one width.
std::vector<std::string> AlignedTexts(const std::vector<hlo::Scalar>& elements,
                                      const PrintOptions& options);

// An element on its own: "1.0", "1e-05", "(1+2j)", "True".
std::string LoneText(const hlo::Scalar& element);

}  // namespace tensord::host
