#include "hlo/import/stablehlo/known_values.h"

#include <algorithm>
#include <cstring>

#include "hlo/interpreter/interpreter.h"

namespace tensord::hlo::stablehlo {
namespace {

constexpr int64_t kMostKnownElements = 128;
// One op of the program becomes at most a few instructions, and its operands are folded already.
constexpr int kFoldingDepth = 2;

bool CouldBeSizes(const Shape& shape) {
  return shape.is_array() && shape.element_count() <= kMostKnownElements &&
         (IsInteger(shape.element_type()) || shape.element_type() == ElementType::kPred);
}

std::optional<Literal> ValueOf(Op op, int depth) {
  if (!CouldBeSizes(op->shape)) return std::nullopt;
  if (op->opcode == Opcode::kConstant) return op->get<Literal>();
  if (depth == 0 || op->operands.empty() || std::ssize(op->operands) > kMostKnownElements ||
      !op->called.empty() || Has(op->opcode, kHasEffect)) {
    return std::nullopt;
  }
  std::vector<Literal> operands;
  for (Op operand : op->operands) {
    std::optional<Literal> value = ValueOf(operand, depth - 1);
    if (!value) return std::nullopt;
    operands.push_back(*std::move(value));
  }
  const absl::StatusOr<std::vector<Literal>> results = Interpret(*op, operands);
  return results.ok() ? std::optional(results->front()) : std::nullopt;
}

}  // namespace

bool HasOpenSizes(const Shape& pattern) {
  return std::ranges::count(pattern.dims(), kAnySize) > 0 ||
         std::ranges::any_of(pattern.elements(), HasOpenSizes);
}

bool Fits(const Shape& shape, const Shape& pattern) {
  if (shape.is_tuple() && pattern.is_tuple()) {
    return std::ranges::equal(shape.elements(), pattern.elements(), Fits);
  }
  if (!shape.is_array() || !pattern.is_array()) return shape == pattern;
  return shape.element_type() == pattern.element_type() &&
         std::ranges::equal(shape.dims(), pattern.dims(), [](int64_t size, int64_t wanted) {
           return size == wanted || (wanted == kAnySize && size >= 0);
         });
}

Shape Closed(const Shape& pattern) {
  if (pattern.is_token()) return pattern;
  if (pattern.is_array()) {
    Dims dims = pattern.dims();
    std::ranges::replace(dims, kAnySize, 1);
    return {pattern.element_type(), std::move(dims)};
  }
  std::vector<Shape> elements;
  for (const Shape& element : pattern.elements()) elements.push_back(Closed(element));
  return Shape::Tuple(std::move(elements));
}

bool IsKnown(Op op) { return op->opcode == Opcode::kConstant && CouldBeSizes(op->shape); }

std::optional<Dims> KnownIntegers(Op op) {
  const std::optional<Literal> value = ValueOf(op, kFoldingDepth);
  if (!value) return std::nullopt;
  const size_t width = ByteWidth(op->type());
  const int unused = IsSignedInteger(op->type()) ? 64 - BitWidth(op->type()) : 0;
  Dims integers(op->shape.element_count());
  for (size_t i = 0; i < integers.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, value->bytes().data() + i * width, width);
    integers[i] = static_cast<int64_t>(bits << unused) >> unused;
  }
  return integers;
}

Op Fold(Op op, Builder& b) {
  if (IsKnown(op) || !b.status().ok()) return op;
  std::optional<Literal> value = ValueOf(op, kFoldingDepth);
  return value ? b.Constant(*std::move(value)) : op;
}

}  // namespace tensord::hlo::stablehlo
