// Shape rules of dot, convolution, FFT and the linear solvers.
#include <utility>

#include "hlo/verify/shape_rules.h"

namespace tensord::hlo::rules {
namespace {

// The operands and the result may all differ in type.
Inferred ProductShape(const Instruction& op, Dims dims) {
  const ElementType type = op.shape.is_array() ? op.type() : op.operand(0)->type();
  for (const Instruction* operand : op.operands) {
    TD_REQUIRE(IsComplex(type) || !IsComplex(operand->type()),
               "a product of %s cannot have the real type %s", Excerpt(operand->shape),
               AbslView(Name(type)));
  }
  return Shape(type, std::move(dims));
}

absl::Status CheckSameSizes(const char* what, const Instruction& op, const Dims& lhs_axes,
                            const Dims& rhs_axes) {
  const Dims lhs = Pick(op.operand(0)->dims(), lhs_axes);
  const Dims rhs = Pick(op.operand(1)->dims(), rhs_axes);
  TD_REQUIRE(lhs == rhs, "the %s dimensions have sizes %s in %s, but %s in %s", what, Excerpt(lhs),
             Excerpt(op.operand(0)->shape), Excerpt(rhs), Excerpt(op.operand(1)->shape));
  return absl::OkStatus();
}

absl::Status CheckLabels(const char* what, int64_t first, int64_t second, const Dims& spatial,
                         int64_t rank) {
  TD_RETURN_IF_ERROR(CheckCount(what, spatial.size() + 2, rank));
  return CheckAxes(what, Concatenated({first, second}, spatial), rank);
}

absl::Status CheckGroups(const ConvolutionSpec& spec, const Shape& input, const Shape& kernel) {
  const int64_t features = spec.feature_groups;
  const int64_t batches = spec.batch_groups;
  TD_REQUIRE(features >= 1 && features <= kMaxExtent && batches >= 1 && batches <= kMaxExtent &&
                 (features == 1 || batches == 1),
             "feature_group_count %d and batch_group_count %d must be positive, and one of them 1",
             features, batches);
  const int64_t inputs = input.dim(spec.input_feature);
  const int64_t per_group = kernel.dim(spec.kernel_input_feature);
  TD_REQUIRE(inputs % features == 0 && inputs / features == per_group,
             "the input has %d features, but the kernel takes %d in each of %d groups", inputs,
             per_group, features);
  const int64_t outputs = kernel.dim(spec.kernel_output_feature);
  TD_REQUIRE(outputs % (features * batches) == 0, "%d output features do not divide into %d groups",
             outputs, features * batches);
  TD_REQUIRE(input.dim(spec.input_batch) % batches == 0,
             "a batch of %d does not divide into %d groups", input.dim(spec.input_batch), batches);
  return absl::OkStatus();
}

absl::Status CheckSquare(const Shape& a) {
  TD_REQUIRE(a.rank() >= 2 && a.dim(a.rank() - 1) == a.dim(a.rank() - 2),
             "operand 0: expected square matrices, got %s", Excerpt(a));
  return absl::OkStatus();
}

}  // namespace

Inferred DotShape(const Instruction& op) {
  const auto& spec = op.get<DotSpec>();
  const Shape& lhs = op.operand(0)->shape;
  const Shape& rhs = op.operand(1)->shape;
  const Dims lhs_taken = Concatenated(spec.lhs_batch, spec.lhs_contracting);
  const Dims rhs_taken = Concatenated(spec.rhs_batch, spec.rhs_contracting);
  TD_RETURN_IF_ERROR(CheckAxes("lhs_batch_dims and lhs_contracting_dims", lhs_taken, lhs.rank()));
  TD_RETURN_IF_ERROR(CheckAxes("rhs_batch_dims and rhs_contracting_dims", rhs_taken, rhs.rank()));
  TD_RETURN_IF_ERROR(CheckSameSizes("batch", op, spec.lhs_batch, spec.rhs_batch));
  TD_RETURN_IF_ERROR(CheckSameSizes("contracting", op, spec.lhs_contracting, spec.rhs_contracting));
  const Dims lhs_kept = Concatenated(spec.lhs_batch, OtherDimensions(lhs.rank(), lhs_taken));
  return ProductShape(op, Concatenated(Pick(lhs.dims(), lhs_kept),
                                       Pick(rhs.dims(), OtherDimensions(rhs.rank(), rhs_taken))));
}

Inferred ConvolutionShape(const Instruction& op) {
  const auto& spec = op.get<ConvolutionSpec>();
  const Shape& input = op.operand(0)->shape;
  const Shape& kernel = op.operand(1)->shape;
  const int64_t rank = input.rank();
  TD_RETURN_IF_ERROR(CheckCount("rank of the kernel", kernel.rank(), rank));
  TD_RETURN_IF_ERROR(CheckLabels("dim_labels of the input", spec.input_batch, spec.input_feature,
                                 spec.input_spatial, rank));
  TD_RETURN_IF_ERROR(CheckLabels("dim_labels of the kernel", spec.kernel_input_feature,
                                 spec.kernel_output_feature, spec.kernel_spatial, rank));
  TD_RETURN_IF_ERROR(CheckLabels("dim_labels of the result", spec.output_batch, spec.output_feature,
                                 spec.output_spatial, rank));
  TD_RETURN_IF_ERROR(CheckCount("window dimensions", spec.window.dims.size(), rank - 2));
  TD_RETURN_IF_ERROR(CheckGroups(spec, input, kernel));

  Window whole{std::vector<WindowDimension>(rank)};
  for (int64_t i = 0; i < rank - 2; ++i) {
    TD_REQUIRE(spec.window.dims[i].size == kernel.dim(spec.kernel_spatial[i]),
               "window size %d: expected the kernel's %d, got %d", i,
               kernel.dim(spec.kernel_spatial[i]), spec.window.dims[i].size);
    whole.dims[spec.input_spatial[i]] = spec.window.dims[i];
  }
  TD_ASSIGN_OR_RETURN(const Dims counts, WindowCounts(input, whole));
  Dims dims(rank);
  dims[spec.output_batch] = input.dim(spec.input_batch) / spec.batch_groups;
  dims[spec.output_feature] = kernel.dim(spec.kernel_output_feature);
  for (int64_t i = 0; i < rank - 2; ++i)
    dims[spec.output_spatial[i]] = counts[spec.input_spatial[i]];
  return ProductShape(op, std::move(dims));
}

Inferred FftShape(const Instruction& op) {
  const auto& [kind, lengths] = op.get<FftSpec>();
  const Shape& from = op.operand(0)->shape;
  const ElementType real = RealPartType(from.element_type());
  TD_REQUIRE(real == ElementType::kF32 || real == ElementType::kF64,
             "operand 0: expected f32, f64, c64 or c128, got %s", Excerpt(from));
  TD_REQUIRE(!lengths.empty() && lengths.size() <= 3 && std::ssize(lengths) <= from.rank() &&
                 lengths.back() >= 0,
             "fft_length: expected the sizes of the last 1 to 3 dimensions of %s, got %s",
             Excerpt(from), Excerpt(lengths));
  const ElementType complex = real == ElementType::kF32 ? ElementType::kC64 : ElementType::kC128;
  Dims dims = Concatenated({from.dims().begin(), from.dims().end() - std::ssize(lengths)}, lengths);
  const bool has_real_side = kind == FftSpec::Kind::kRfft || kind == FftSpec::Kind::kIrfft;
  Shape signal(has_real_side ? real : complex, dims);
  if (has_real_side && dims.back() > 0) dims.back() = dims.back() / 2 + 1;
  Shape spectrum(complex, std::move(dims));
  const bool inverse = kind == FftSpec::Kind::kIfft || kind == FftSpec::Kind::kIrfft;
  TD_RETURN_IF_ERROR(CheckOperand(op, 0, inverse ? spectrum : signal));
  return inverse ? signal : spectrum;
}

Inferred CholeskyShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckSquare(op.operand(0)->shape));
  return op.operand(0)->shape;
}

Inferred TriangularSolveShape(const Instruction& op) {
  const Shape& a = op.operand(0)->shape;
  const Shape& b = op.operand(1)->shape;
  TD_RETURN_IF_ERROR(CheckSquare(a));
  TD_RETURN_IF_ERROR(CheckCount("rank of operand 1", b.rank(), a.rank()));
  const int64_t free_axis = a.rank() - (op.get<TriangularSpec>().left_side ? 1 : 2);
  Dims dims = a.dims();
  dims[free_axis] = b.dim(free_axis);
  TD_RETURN_IF_ERROR(CheckOperand(op, 1, Shape(a.element_type(), std::move(dims))));
  return b;
}

}  // namespace tensord::hlo::rules
