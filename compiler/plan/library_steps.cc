#include "compiler/plan/library_steps.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/product_types.h"
#include "hlo/ir/errors.h"

namespace tensord::compiler {
namespace {

using hlo::Op;

int64_t SaturatedProduct(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::min(static_cast<double>(a) * static_cast<double>(b), 1e17));
}

// Adds the forward convolution's stride, dilation and padding along one more axis.
void AddAxis(hlo::WindowDimension axis, ConvolutionStep& step) {
  const size_t i = step.strides.size();
  if (step.writes == ConvolutionStep::Writes::kFilter) std::swap(axis.stride, axis.window_dilation);
  const int64_t reach = (step.filter_size[i] - 1) * axis.window_dilation;
  if (step.writes == ConvolutionStep::Writes::kInput) {
    axis.stride = axis.base_dilation;
    axis.padding_low = reach - axis.padding_low;
  }
  // Any padding that gives this many results will do, and libraries like both ends equal.
  const int64_t least =
      (step.output_size[i] - 1) * axis.stride + reach + 1 - step.input_size[i] - axis.padding_low;
  step.strides.push_back(axis.stride);
  step.dilations.push_back(axis.window_dilation);
  step.padding_low.push_back(axis.padding_low);
  step.padding_high.push_back(std::clamp(axis.padding_low, least, least + axis.stride - 1));
}

class CallDecoder {
 public:
  CallDecoder(const hlo::Instruction& call, const std::vector<Slice>& operands, Slice result,
              const Job& job)
      : call_(call), operands_(operands), result_(result), job_(job) {}

  Step Gemm() const {
    const auto& spec = call_.get<hlo::GemmSpec>();
    GemmStep step = Matrices(spec.product, {call_.dims().begin(), call_.dims().end() - 2});
    step.alpha = spec.alpha;
    if (spec.scales != hlo::GemmSpec::Scales::kNone) {
      step.a_scale = operands_.end()[-2];
      step.b_scale = operands_.back();
      step.scales_are_vectors = spec.scales == hlo::GemmSpec::Scales::kVectors;
    }
    return Finish(step, spec.epilogue, spec.product.precision,
                  SaturatedProduct(ElementCount(call_), step.k));
  }

  Step RaggedGemm() const {
    using enum RaggedGemmStep::Axis;
    const auto& spec = call_.get<hlo::RaggedGemmSpec>();
    RaggedGemmStep step = {.product = Matrices(spec.product, call_.operand(2)->dims()),
                           .axis = spec.over_rows ? kRows : kDepth,
                           .starts = operands_[2],
                           .ends = operands_[3]};
    GemmStep& product = step.product;
    if (spec.over_rows) product.out.strides = Join({0}, product.out.strides);
    return {.action = step, .flops = 2 * SaturatedProduct(product.m * product.n, product.k)};
  }

  Step Convolution() const {
    using enum ConvolutionStep::Writes;
    const auto& [call_id, spec, epilogue] = call_.get<hlo::LibraryConvolutionSpec>();
    const auto writes = spec.input_batch != 0          ? kFilter
                        : spec.window.dims[0].reversed ? kInput
                                                       : kOut;
    // The arrays by their roles in the forward convolution.
    const hlo::Instruction* op = &call_;
    const hlo::Instruction* input = writes == kInput ? op : op->operand(0);
    const hlo::Instruction* filter = writes == kFilter ? op : op->operand(1);
    const hlo::Instruction* out = writes == kOut ? op : op->operand(writes == kInput ? 0 : 1);
    const auto slice = [&](const hlo::Instruction* array) {
      return array == op ? result_ : operands_[array == op->operand(0) ? 0 : 1];
    };
    ConvolutionStep step = {.call_id = static_cast<int32_t>(call_id),
                            .writes = writes,
                            .type = op->type(),
                            .batch = input->dims()[0],
                            .input_features = input->dims().back(),
                            .output_features = out->dims().back(),
                            .groups = spec.feature_groups * spec.batch_groups,
                            .input_size = Pick(input->dims(), spec.input_spatial),
                            .filter_size = Pick(filter->dims(), spec.kernel_spatial),
                            .output_size = Pick(out->dims(), spec.output_spatial),
                            .input = slice(input),
                            .filter = slice(filter),
                            .out = slice(out)};
    for (const hlo::WindowDimension& axis : spec.window.dims) AddAxis(axis, step);
    const int64_t taps = ElementCount(*filter) / step.output_features;
    return Finish(step, epilogue, spec.precision, SaturatedProduct(ElementCount(*out), taps));
  }

  Step Attention() const {
    const auto& spec = call_.get<hlo::LibraryAttentionSpec>();
    const AttentionStep step = {.call_id = static_cast<int32_t>(spec.call_id),
                                .type = call_.type(),
                                .batch = spec.query_dims[0],
                                .heads = spec.query_dims[1],
                                .heads_per_key = spec.query_dims[1] / spec.value_dims[1],
                                .queries = spec.query_dims[2],
                                .keys = spec.value_dims[2],
                                .depth = spec.query_dims[3],
                                .value_depth = spec.value_dims[3],
                                .query = Strided(0, spec.query),
                                .key = Strided(1, spec.key),
                                .value = Strided(2, spec.value),
                                .out = {result_, spec.result_strides},
                                .scale = spec.scale,
                                .causal = spec.causal};
    const int64_t side = std::min(step.queries, step.keys);
    const int64_t hidden = step.causal ? side * step.keys - side * (side + 1) / 2 : 0;
    const int64_t scores = step.batch * step.heads * (step.queries * step.keys - hidden);
    return {.action = step, .flops = 2 * SaturatedProduct(scores, step.depth + step.value_depth)};
  }

 private:
  StridedSlice Strided(int64_t operand, const hlo::MatrixLayout& layout) const {
    Slice slice = operands_[operand];
    const int64_t skipped = layout.offset * ByteWidth(call_.operand(operand)->type());
    slice.offset += skipped;
    slice.size -= skipped;
    return {slice, layout.strides};
  }

  GemmStep Matrices(const hlo::MatrixProductSpec& spec, const Dims& batch) const {
    const ElementType a_type = call_.operand(0)->type();
    const ElementType b_type = call_.operand(1)->type();
    return {.call_id = static_cast<int32_t>(spec.call_id),
            .input_type = a_type,
            .output_type = call_.type(),
            .b_type = b_type != a_type ? std::optional(b_type) : std::nullopt,
            .batch = batch,
            .m = call_.dims().end()[-2],
            .n = call_.dims().back(),
            .k = spec.depth,
            .a = Strided(0, spec.lhs),
            .b = Strided(1, spec.rhs),
            .out = {result_, call_.shape.strides()}};
  }

  template <typename ProductStep>
  Step Finish(ProductStep& step, const hlo::EpilogueSpec& epilogue, hlo::Precision precision,
              int64_t multiply_adds) const {
    if (epilogue.has_bias) step.bias = operands_[2];
    if (epilogue.has_addend) step.addend = operands_[epilogue.has_bias ? 3 : 2];
    step.activation = epilogue.activation;
    step.allow_tf32 = precision == hlo::Precision::kDefault &&
                      MayLoseDigits(static_cast<double>(multiply_adds), job_);
    return {.action = step, .flops = 2 * multiply_adds};
  }

  const hlo::Instruction& call_;
  const std::vector<Slice>& operands_;
  Slice result_;
  const Job& job_;
};

}  // namespace

Step LibraryStep(const hlo::Instruction& call, const std::vector<Slice>& operands, Slice result,
                 const Job& job) {
  const CallDecoder decoder(call, operands, result, job);
  Step step;
  if (call.opcode == hlo::Opcode::kGemm) {
    step = decoder.Gemm();
  } else if (call.opcode == hlo::Opcode::kRaggedGemm) {
    step = decoder.RaggedGemm();
  } else if (call.opcode == hlo::Opcode::kLibraryConvolution) {
    step = decoder.Convolution();
  } else {
    step = decoder.Attention();
  }
  step.bytes = result.size;
  for (const Slice& operand : operands) step.bytes += operand.size;
  return step;
}

absl::StatusOr<CustomKernelCall> BindCustomCall(const hlo::Instruction& call,
                                                const Target& target) {
  const auto& spec = call.get<hlo::CustomCallSpec>();
  const auto kernel =
      std::ranges::find(target.custom_kernels, spec.target, &CustomKernelSpec::name);
  if (kernel == target.custom_kernels.end()) {
    return hlo::Located(call, absl::UnimplementedError(absl::StrFormat(
                                  "custom-call '%s': the device has no kernel of that name",
                                  hlo::Excerpt(spec.target))));
  }
  std::vector<Shape> operands;
  for (Op operand : call.operands) operands.push_back(operand->shape);
  auto bound = BindCustomKernel(*kernel, operands, call.shape.Leaves(), spec.backend_config);
  return bound.ok() ? bound : hlo::Located(call, bound.status());
}

}  // namespace tensord::compiler
