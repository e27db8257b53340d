#include "compiler/lowering/product_types.h"

#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/matrices.h"
#include "compiler/options.h"

namespace tensord::compiler {
namespace {

using enum ElementType;

// Below these, generated code is the faster.
constexpr double kMinMultiplyAdds = 1 << 15;
constexpr double kMinMultiplyAddsPerGpuMatrix = 2048;
constexpr double kMinMultiplyAddsPerCpuMatrix = 8192;
// oneDNN's products of narrow types take microseconds to start. That of bf16 competes with a fast
// one of f32.
constexpr double kMinMultiplyAddsPerCpuMatrixOfS8 = 1 << 18;
constexpr double kMinMultiplyAddsPerCpuMatrixOfBf16 = 1 << 20;

// Smaller products gain too little from losing digits.
constexpr double kMinMultiplyAddsToLoseDigits = 1 << 20;

// No sum of fewer products of s8 overflows s32, where a library might saturate.
constexpr int64_t kInt8DepthLimit = int64_t{1} << 17;

bool Lists(const std::vector<ElementType>& types, ElementType type) {
  return std::ranges::count(types, type) > 0;
}

double MultiplyAddsPerMatrix(const hlo::Instruction& dot) {
  const DotOperand left = LeftOf(dot);
  return static_cast<double>(left.FreeSize() * RightOf(dot).FreeSize()) *
         static_cast<double>(left.ContractedSize());
}

double MultiplyAdds(const hlo::Instruction& dot) {
  return static_cast<double>(ElementCount(dot)) * static_cast<double>(LeftOf(dot).ContractedSize());
}

bool TakesNarrowType(const hlo::Instruction& dot, ElementType type, const Target& target) {
  const double least =
      type == kS8 ? kMinMultiplyAddsPerCpuMatrixOfS8 : kMinMultiplyAddsPerCpuMatrixOfBf16;
  return Lists(target.gemm_types, type) && (target.is_gpu() || MultiplyAddsPerMatrix(dot) >= least);
}

// The least f8e8m0fnu is subnormal in bf16.
bool FitsInBf16(ElementType type) {
  return type == kBF16 || (BitWidth(type) <= 8 && type != kF8E8M0FNU);
}

// The 16-bit float that holds both operands, if there is one.
std::optional<ElementType> SixteenBitType(const hlo::Instruction& dot) {
  const ElementType left = dot.operand(0)->type();
  const ElementType right = dot.operand(1)->type();
  if (FitsInBf16(left) && FitsInBf16(right)) return kBF16;
  if (left == kF16 && right == kF16) return kF16;
  return std::nullopt;
}

// cuBLASLt has no product of two f8e5m2.
bool SuitsF8Gemm(const hlo::Instruction& dot, const Job& job) {
  const auto is_known_f8 = [&](hlo::Op x) {
    return IsFloat(x->type()) && BitWidth(x->type()) == 8 &&
           Lists(job.target.gemm_types, x->type());
  };
  return std::ranges::all_of(dot.operands, is_known_f8) &&
         (dot.operand(0)->type() != kF8E5M2 || dot.operand(1)->type() != kF8E5M2) &&
         dot.get<hlo::DotSpec>().precision != hlo::Precision::kHighest &&
         MayLoseDigits(MultiplyAdds(dot), job);
}

// For a dot that sums in f32.
std::optional<ProductTypes> NarrowFloatTypes(const hlo::Instruction& dot, const Job& job) {
  const ElementType left = dot.operand(0)->type();
  const ElementType right = dot.operand(1)->type();
  if (SuitsF8Gemm(dot, job)) return {{left, right, ByteWidth(dot.type()) == 2 ? dot.type() : kF32}};
  const std::optional<ElementType> type = SixteenBitType(dot);
  if (!type || !TakesNarrowType(dot, *type, job.target)) return std::nullopt;
  return {{*type, *type, job.target.is_gpu() && dot.type() == type ? *type : kF32}};
}

}  // namespace

std::optional<ProductTypes> LibraryTypes(const hlo::Instruction& product, const Job& job) {
  const bool is_dot = product.opcode == hlo::Opcode::kDot;
  const ElementType type = product.type();
  const auto operands_are = [&](ElementType wanted) {
    return product.operand(0)->type() == wanted && product.operand(1)->type() == wanted;
  };
  if (is_dot && type == kS32 && operands_are(kS8) && SuitsInt8Gemm(product, job.target)) {
    return {{kS8, kS8, kS32}};
  }
  if (!IsFloat(type)) return std::nullopt;
  const ElementType sum = AccumulatorType(product);
  if (is_dot && sum == kF32) {
    if (const auto narrow = NarrowFloatTypes(product, job)) return narrow;
  }
  const auto& known = is_dot ? job.target.gemm_types : job.target.convolution_types;
  if (!is_dot && operands_are(type) && Lists(known, type)) return {{type, type, type}};
  if (Lists(known, sum)) return {{sum, sum, sum}};
  return std::nullopt;
}

std::optional<ProductTypes> RaggedTypes(const hlo::Instruction& dot, const Target& target) {
  const ElementType sum = AccumulatorType(dot);
  if (Lists(target.ragged_gemm_types, sum)) return {{sum, sum, sum}};
  const std::optional<ElementType> type = SixteenBitType(dot);
  // The kernel counts rows, columns, depth and groups in 32 bits, and goes a little past their
  // ends.
  constexpr int64_t kMaxSize = int64_t{1} << 29;
  const DotOperand left = LeftOf(dot);
  const DotOperand right = RightOf(dot);
  const int64_t batch = Product(Pick(left.value->dims(), left.batch));
  if (target.kind != TargetKind::kCuda || target.compute_capability() < 80 || sum != kF32 ||
      std::max({batch, left.FreeSize(), right.FreeSize(), left.ContractedSize()}) > kMaxSize) {
    return std::nullopt;
  }
  if (type) return {{*type, *type, dot.type() == type ? *type : kF32}};
  const auto own_or_f32 = [](hlo::Op x) {
    const bool was_bf16 =
        x->opcode == hlo::Opcode::kConvert && x->type() == kF32 && x->operand(0)->type() == kBF16;
    return was_bf16 || FitsInBf16(x->type()) ? kBF16 : kF32;
  };
  return {{own_or_f32(left.value), own_or_f32(right.value), kF32}};
}

bool IsLargeEnoughForGemm(const hlo::Instruction& dot, const Target& target) {
  const DotOperand left = LeftOf(dot);
  const double least =
      target.is_gpu() ? kMinMultiplyAddsPerGpuMatrix : kMinMultiplyAddsPerCpuMatrix;
  return left.FreeSize() > 1 && RightOf(dot).FreeSize() > 1 && left.ContractedSize() > 1 &&
         MultiplyAddsPerMatrix(dot) >= least && MultiplyAdds(dot) >= kMinMultiplyAdds;
}

bool MayLoseDigits(double multiply_adds, const Job& job) {
  return job.target.is_gpu() && IsLargeEnoughToLoseDigits(multiply_adds) &&
         IsEnabled(job.options, kTf32);
}

bool IsLargeEnoughToLoseDigits(double multiply_adds) {
  return multiply_adds >= kMinMultiplyAddsToLoseDigits;
}

bool SuitsInt8Gemm(const hlo::Instruction& dot, const Target& target) {
  return TakesNarrowType(dot, kS8, target) && IsLargeEnoughForGemm(dot, target) &&
         LeftOf(dot).ContractedSize() < kInt8DepthLimit;
}

}  // namespace tensord::compiler
