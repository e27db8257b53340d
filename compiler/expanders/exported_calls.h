// The custom calls that JAX writes for a CPU or a GPU, which name LAPACK, cuSOLVER and their kin.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "compiler/expanders/expr.h"

namespace tensord::compiler::expanders {

// Gives ops and custom calls of tensord's own that compute the same, or null for any other op.
Op TranslateExportedCall(Builder& b, Op call);

// From a backend_config such as "{reduction_dim = 1 : i64, lower = true}".
std::optional<int64_t> ConfigNumber(Op call, std::string_view key);

// In special_functions.cc. `name` is CHLO's. Null if it is none of those.
Op ExpandSpecialFunction(Builder& b, Op call, std::string_view name);

// In tridiagonal_solve.cc. The diagonals are [batch, n], of which lower[0] and upper[n - 1] are not
// read, and `rhs` is [batch, n, columns]. Gives the solution, and whether each matrix is singular.
Exprs SolveTridiagonal(Expr lower, Expr diagonal, Expr upper, Expr rhs);

// In random_bits.cc. From the two words of a key and of a counter, gives two words.
Exprs ThreeFryOfWords(const Exprs& words);

}  // namespace tensord::compiler::expanders
