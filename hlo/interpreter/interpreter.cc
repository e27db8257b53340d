#include "hlo/interpreter/interpreter.h"

#include <utility>

#include "core/base/status_macros.h"
#include "hlo/interpreter/evaluator.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo {
namespace {

using interpreter::Arrays;

// Checks the literals against the leaves of `values`.
absl::StatusOr<Arrays> ToArrays(const std::vector<Instruction*>& values,
                                const std::vector<Literal>& literals) {
  std::vector<Shape> shapes;
  shapes.reserve(values.size());
  for (const Instruction* value : values) shapes.push_back(value->shape);
  const std::vector<Shape> leaves = Shape::Tuple(std::move(shapes)).Leaves();
  TD_REQUIRE(leaves.size() == literals.size(), "arguments: expected %d, got %d", leaves.size(),
             literals.size());
  Arrays arrays;
  for (size_t i = 0; i < leaves.size(); ++i) {
    TD_REQUIRE(EqualIgnoringLayout(leaves[i], literals[i].shape()),
               "argument %d: expected %s, got %s", i, Excerpt(leaves[i]),
               Excerpt(literals[i].shape()));
    TD_ASSIGN_OR_RETURN(Literal row_major,
                        literals[i].WithLayout(Layout::RowMajor(leaves[i].rank())));
    arrays.emplace_back(std::move(row_major));
  }
  return arrays;
}

absl::StatusOr<std::vector<Literal>> ToLiterals(const absl::StatusOr<Arrays>& arrays) {
  TD_RETURN_IF_ERROR(arrays.status());
  std::vector<Literal> literals;
  for (const interpreter::Array& array : *arrays) literals.push_back(array.literal());
  return literals;
}

}  // namespace

absl::StatusOr<std::vector<Literal>> Interpret(const Computation& computation,
                                               const std::vector<Literal>& arguments) {
  TD_ASSIGN_OR_RETURN(const Arrays arrays, ToArrays(computation.parameters, arguments));
  return ToLiterals(interpreter::Evaluator().Run(computation, arrays));
}

absl::StatusOr<std::vector<Literal>> Interpret(const Instruction& instruction,
                                               const std::vector<Literal>& operands) {
  TD_ASSIGN_OR_RETURN(Arrays arrays, ToArrays(instruction.operands, operands));
  return ToLiterals(interpreter::Evaluator().Run(instruction, std::move(arrays)));
}

}  // namespace tensord::hlo
