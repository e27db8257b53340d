#include "compiler/attention/kernel_type.h"

#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/product_types.h"
#include "compiler/schedule/attention_schedule.h"
#include "core/base/status_macros.h"

namespace tensord::compiler::attention {
namespace {

using hlo::Op;

// With fewer queries, widening the keys and values would cost more than storing the scores.
constexpr int64_t kMinQueriesToWiden = 64;

bool IsPlainFloat(Op x) {
  return x->type() == ElementType::kF32 || (IsFloat(x->type()) && ByteWidth(x->type()) == 2);
}

bool HasDefaultPrecision(Op dot) {
  return dot->get<hlo::DotSpec>().precision == hlo::Precision::kDefault;
}

// One 16-bit type if the program has no more digits than that, and else TF32.
absl::StatusOr<ElementType> TensorCoreType(const Match& match, const std::vector<Op>& arrays,
                                           const AttentionSizes& sizes, const Job& job) {
  const std::vector<WeightedSum> sums = match.Sums();
  const ElementType type = arrays[0]->type();
  const bool are_alike = std::ranges::all_of(arrays, [&](Op x) { return x->type() == type; });
  // An f32 weight can be the sum of two bf16, but f16 lacks the range.
  const auto holds_weights = [&](const WeightedSum& sum) {
    return sum.weights.op->type() == type ||
           (type == ElementType::kBF16 && HasDefaultPrecision(sum.dot));
  };
  if (ByteWidth(type) == 2 && are_alike && std::ranges::all_of(sums, holds_weights)) return type;

  const double multiply_adds = static_cast<double>(ElementCount(*match.scores.op)) *
                               static_cast<double>(std::ranges::min(sizes.depths));
  if (!IsLargeEnoughToLoseDigits(multiply_adds)) return absl::NotFoundError("");
  if (!MayLoseDigits(multiply_adds, job) || !HasDefaultPrecision(match.scores.op) ||
      !std::ranges::all_of(sums, HasDefaultPrecision, &WeightedSum::dot)) {
    return absl::FailedPreconditionError("it asks for more precision than TF32 has");
  }
  if (sizes.held < kMinQueriesToWiden && (match.keys.op->type() != ElementType::kF32 ||
                                          match.values.op->type() != ElementType::kF32)) {
    return absl::FailedPreconditionError("its queries, keys, values and weights differ in type");
  }
  return ElementType::kF32;
}

}  // namespace

absl::StatusOr<ElementType> KernelType(const Match& match, bool has_gradient, const Job& job) {
  AttentionSizes sizes = {.batch = Product(SizesOf(match.batch)),
                          .held = Product(SizesOf(match.rows)),
                          .streamed = SizeOf(match.key),
                          .depths = {SizeOf(match.depth), SizeOf(match.value_depth)}};
  std::vector<Op> arrays = {match.query.op, match.keys.op, match.values.op};
  if (match.output_gradient.op != nullptr) arrays.push_back(match.output_gradient.op);
  std::vector<Op> values = arrays;
  values.push_back(match.scores.op);
  for (const WeightedSum& sum : match.Sums())
    values.insert(values.end(), {sum.dot, sum.weights.op});
  if (!std::ranges::all_of(values, IsPlainFloat)) {
    return absl::FailedPreconditionError("it has a type other than f16, bf16 and f32");
  }
  ElementType type = ElementType::kF32;  // A CPU widens what it reads.
  if (job.target.is_gpu()) {
    TD_ASSIGN_OR_RETURN(type, TensorCoreType(match, arrays, sizes, job));
  }
  sizes.element_bytes = ByteWidth(type);
  TD_RETURN_IF_ERROR(CheckAttentionSizes(sizes, has_gradient, job.target));
  return type;
}

}  // namespace tensord::compiler::attention
