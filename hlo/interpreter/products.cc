// Dot and convolution.
#include <complex>
#include <vector>

#include "hlo/interpreter/kernels.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::interpreter {
namespace {

// Sums products of the two operands' elements, in the widest type of the most general kind among
// the operands and the result.
class Multiplier {
 public:
  explicit Multiplier(const Step& step)
      : wide_(WideType(step)), lhs_(Widened(step.in[0])), rhs_(Widened(step.in[1])) {}

  // Over k, of lhs[lhs_base + lhs_offsets[k]] * rhs[rhs_base + rhs_offsets[k]].
  Scalar Sum(int64_t lhs_base, const Dims& lhs_offsets, int64_t rhs_base,
             const Dims& rhs_offsets) const {
    uint64_t integer = 0;
    double real = 0;
    double imag = 0;
    const Parts* const lhs = lhs_.data();
    const Parts* const rhs = rhs_.data();
    const int64_t* const left = lhs_offsets.data();
    const int64_t* const right = rhs_offsets.data();
    for (size_t k = 0, count = lhs_offsets.size(); k < count; ++k) {
      const Parts& a = lhs[lhs_base + left[k]];
      const Parts& b = rhs[rhs_base + right[k]];
      if (wide_ == ElementType::kF64) {
        real += a.real * b.real;
      } else if (wide_ == ElementType::kS64) {
        integer += a.integer * b.integer;
      } else {
        real += a.real * b.real - a.imag * b.imag;
        imag += a.real * b.imag + a.imag * b.real;
      }
    }
    return wide_ == ElementType::kS64 ? Scalar::FromBits(wide_, integer)
                                      : Scalar::FromComplex(wide_, {real, imag});
  }

 private:
  struct Parts {
    uint64_t integer;
    double real;
    double imag;
  };

  static ElementType WideType(const Step& step) {
    if (IsComplex(step.op.type())) return ElementType::kC128;
    const bool has_float =
        IsFloat(step.op.type()) || IsFloat(step.in[0].type()) || IsFloat(step.in[1].type());
    return has_float ? ElementType::kF64 : ElementType::kS64;
  }

  static std::vector<Parts> Widened(const Array& array) {
    std::vector<Parts> parts(array.size());
    for (int64_t i = 0; i < array.size(); ++i) {
      const Scalar element = array[i];
      const std::complex<double> value = element.complex();
      parts[i] = {static_cast<uint64_t>(element.integer()), value.real(), value.imag()};
    }
    return parts;
  }

  ElementType wide_;
  std::vector<Parts> lhs_;
  std::vector<Parts> rhs_;
};

// Each of `taps`, for each of `count` features.
Dims WithFeatures(const Dims& taps, int64_t count, int64_t stride) {
  Dims offsets;
  offsets.reserve(taps.size() * count);
  for (const int64_t tap : taps) {
    for (int64_t feature = 0; feature < count; ++feature) offsets.push_back(tap + feature * stride);
  }
  return offsets;
}

}  // namespace

absl::Status Dot(const Step& step) {
  const auto& spec = step.op.get<DotSpec>();
  const Array& lhs = step.in[0];
  const Array& rhs = step.in[1];
  const Dims lhs_batches = Offsets(lhs.view(spec.lhs_batch));
  const Dims rhs_batches = Offsets(rhs.view(spec.rhs_batch));
  const Dims rows =
      Offsets(lhs.view(OtherDimensions(lhs.rank(), spec.lhs_batch, spec.lhs_contracting)));
  const Dims columns =
      Offsets(rhs.view(OtherDimensions(rhs.rank(), spec.rhs_batch, spec.rhs_contracting)));
  const Dims lhs_terms = Offsets(lhs.view(spec.lhs_contracting));
  const Dims rhs_terms = Offsets(rhs.view(spec.rhs_contracting));
  const Multiplier multiplier(step);
  int64_t target = 0;
  for (size_t batch = 0; batch < lhs_batches.size(); ++batch) {
    for (const int64_t row : rows) {
      for (const int64_t column : columns) {
        step.out[0].Set(target++, multiplier.Sum(lhs_batches[batch] + row, lhs_terms,
                                                 rhs_batches[batch] + column, rhs_terms));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Convolution(const Step& step) {
  const auto& spec = step.op.get<ConvolutionSpec>();
  // Dimension 0 of these is the batch or the kernel's outputs, and dimension 1 the features.
  const StridedView input = step.in[0].view({spec.input_batch, spec.input_feature});
  const StridedView kernel =
      step.in[1].view({spec.kernel_output_feature, spec.kernel_input_feature});
  const StridedView output = step.out[0].view({spec.output_batch, spec.output_feature});
  const StridedView input_space = step.in[0].view(spec.input_spatial);
  const StridedView kernel_space = step.in[1].view(spec.kernel_spatial);
  const StridedView output_space = step.out[0].view(spec.output_spatial);
  const Dims places = Offsets(output_space);

  const int64_t outputs_per_group = output.dims[1] / (spec.feature_groups * spec.batch_groups);
  const int64_t group_stride =
      spec.batch_groups > 1 ? output.dims[0] * input.strides[0] : kernel.dims[1] * input.strides[1];
  const Multiplier multiplier(step);
  ForEachIndex(output_space.dims, [&](const Dims& place, int64_t count) {
    const Taps taps = TapsAt(place, spec.window, input_space, kernel_space.strides);
    const Dims input_terms = WithFeatures(taps.in_array, kernel.dims[1], input.strides[1]);
    const Dims kernel_terms = WithFeatures(taps.in_window, kernel.dims[1], kernel.strides[1]);
    for (int64_t batch = 0; batch < output.dims[0]; ++batch) {
      for (int64_t feature = 0; feature < output.dims[1]; ++feature) {
        const int64_t input_base =
            batch * input.strides[0] + feature / outputs_per_group * group_stride;
        step.out[0].Set(
            places[count] + batch * output.strides[0] + feature * output.strides[1],
            multiplier.Sum(input_base, input_terms, feature * kernel.strides[0], kernel_terms));
      }
    }
  });
  return absl::OkStatus();
}

}  // namespace tensord::hlo::interpreter
