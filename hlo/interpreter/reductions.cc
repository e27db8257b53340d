// The ops that apply a function to each element, or combine many elements into one.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "hlo/interpreter/elementwise.h"
#include "hlo/interpreter/kernels.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::interpreter {
namespace {

// Computes elements of a reduce or reduce-window.
class Reducer {
 public:
  explicit Reducer(const Step& step)
      : step_(step), combine_(step.evaluator, *step.op.called[0]), arguments_(step.in.size()) {
    const Instruction& root = *step.op.called[0]->root;
    const std::vector<Instruction*>& parameters = step.op.called[0]->parameters;
    is_wide_ = (root.opcode == Opcode::kAdd || root.opcode == Opcode::kMultiply) &&
               (IsFloat(root.type()) || IsComplex(root.type())) &&
               std::ranges::is_permutation(root.operands, parameters);
  }

  void Fold(int64_t base, const Dims& offsets, int64_t target) {
    if (is_wide_) return FoldWidely(base, offsets, target);
    const size_t count = step_.out.size();
    for (size_t i = 0; i < count; ++i) arguments_[i] = step_.in[count + i][0];
    for (const int64_t offset : offsets) {
      for (size_t i = 0; i < count; ++i) arguments_[count + i] = step_.in[i][base + offset];
      const std::vector<Scalar>& results = combine_(arguments_);
      for (size_t i = 0; i < count; ++i) arguments_[i] = results[i];
    }
    for (size_t i = 0; i < count; ++i) step_.out[i].Set(target, arguments_[i]);
  }

  const absl::Status& status() const { return combine_.status(); }

 private:
  // Any order is allowed, so the best reference for a sum or product is the one rounded once.
  void FoldWidely(int64_t base, const Dims& offsets, int64_t target) {
    const Opcode opcode = step_.op.called[0]->root->opcode;
    const Array& in = step_.in[0];
    const ElementType wide = IsComplex(in.type()) ? ElementType::kC128 : ElementType::kF64;
    Scalar total = step_.in[1][0].ConvertTo(wide);
    for (const int64_t offset : offsets) total = Arithmetic(opcode, total, in[base + offset]);
    step_.out[0].Set(target, total);
  }

  const Step& step_;
  ScalarFunction combine_;
  std::vector<Scalar> arguments_;
  bool is_wide_ = false;
};

// The elements of one feature of a batch norm.
struct Feature {
  int64_t index;
  Dims offsets;

  double Mean(absl::FunctionRef<double(int64_t)> term) const {
    double sum = 0;
    for (const int64_t offset : offsets) sum += term(offset);
    return sum / static_cast<double>(offsets.size());
  }
};

void NormalizeFeature(const Step& step, const Feature& feature) {
  const Array& x = step.in[0];
  const auto operand = [&](int i) { return step.in[i][feature.index].real(); };
  const bool training = step.op.opcode == Opcode::kBatchNormTraining;
  const double mean = training ? feature.Mean([&](int64_t i) { return x[i].real(); }) : operand(3);
  const auto squared_deviation = [&](int64_t i) { return std::pow(x[i].real() - mean, 2); };
  const double variance = training ? feature.Mean(squared_deviation) : operand(4);
  const double deviation = std::sqrt(variance + step.op.get<BatchNormSpec>().epsilon);
  for (const int64_t i : feature.offsets) {
    step.out[0].Set(i, (x[i].real() - mean) / deviation * operand(1) + operand(2));
  }
  if (!training) return;
  step.out[1].Set(feature.index, mean);
  step.out[2].Set(feature.index, variance);
}

void DifferentiateFeature(const Step& step, const Feature& feature) {
  const auto operand = [&](int i) { return step.in[i][feature.index].real(); };
  const double deviation = std::sqrt(operand(3) + step.op.get<BatchNormSpec>().epsilon);
  const auto normal = [&](int64_t i) { return (step.in[0][i].real() - operand(2)) / deviation; };
  const auto gradient = [&](int64_t i) { return step.in[4][i].real(); };
  if (feature.offsets.empty()) return;
  const double by_offset = feature.Mean(gradient);
  const double by_scale = feature.Mean([&](int64_t i) { return gradient(i) * normal(i); });
  for (const int64_t i : feature.offsets) {
    step.out[0].Set(i, operand(1) / deviation * (gradient(i) - by_offset - normal(i) * by_scale));
  }
  const auto count = static_cast<double>(feature.offsets.size());
  step.out[1].Set(feature.index, by_scale * count);
  step.out[2].Set(feature.index, by_offset * count);
}

}  // namespace

Taps TapsAt(const Dims& place, const Window& window, const StridedView& array,
            const Dims& window_strides) {
  Taps taps{{0}, {0}};
  for (int64_t axis = std::ssize(place) - 1; axis >= 0; --axis) {
    const WindowDimension& w = window.dims[axis];
    const int64_t start = place[axis] * w.stride - w.padding_low;
    const int64_t last = start + (w.size - 1) * w.window_dilation;
    Taps wider;
    for (int64_t i = std::max<int64_t>(start, 0) / w.base_dilation;
         i < array.dims[axis] && i * w.base_dilation <= last; ++i) {
      const int64_t distance = i * w.base_dilation - start;
      if (distance < 0 || distance % w.window_dilation != 0) continue;
      const int64_t tap = distance / w.window_dilation;
      const int64_t in_array = i * array.strides[axis];
      const int64_t in_window = (w.reversed ? w.size - 1 - tap : tap) * window_strides[axis];
      for (const int64_t inner : taps.in_array) wider.in_array.push_back(in_array + inner);
      for (const int64_t inner : taps.in_window) wider.in_window.push_back(in_window + inner);
    }
    taps = std::move(wider);
  }
  return taps;
}

absl::Status Elementwise(const Step& step) {
  const Array* const in = step.in.data();
  const Array& out = step.out[0];
  const size_t count = step.in.size();
  Scalar operands[3];
  for (int64_t i = 0; i < out.size(); ++i) {
    for (size_t k = 0; k < count; ++k) operands[k] = in[k][in[k].size() == 1 ? 0 : i];
    out.Set(i, ApplyElementwise(step.op, operands));
  }
  return absl::OkStatus();
}

absl::Status Map(const Step& step) {
  ScalarFunction function(step.evaluator, *step.op.called[0]);
  std::vector<Scalar> arguments(step.in.size());
  for (int64_t i = 0; i < step.out[0].size(); ++i) {
    for (size_t k = 0; k < arguments.size(); ++k) arguments[k] = step.in[k][i];
    step.out[0].Set(i, function(arguments)[0]);
  }
  return function.status();
}

absl::Status Reduce(const Step& step) {
  const Array& in = step.in[0];
  const Dims kept = OtherDimensions(in.rank(), step.op.dimensions());
  const Dims offsets = Offsets(in.view(OtherDimensions(in.rank(), kept)));
  Reducer reducer(step);
  int64_t target = 0;
  for (const int64_t base : Offsets(in.view(kept))) reducer.Fold(base, offsets, target++);
  return reducer.status();
}

absl::Status ReduceWindow(const Step& step) {
  const StridedView view = step.in[0].view();
  const Dims unused(view.dims.size());
  Reducer reducer(step);
  ForEachIndex(step.out[0].dims(), [&](const Dims& place, int64_t target) {
    reducer.Fold(0, TapsAt(place, step.op.get<Window>(), view, unused).in_array, target);
  });
  return reducer.status();
}

absl::Status SelectAndScatter(const Step& step) {
  const Array& in = step.in[0];
  const Array& out = step.out[0];
  const StridedView view = in.view();
  const Dims unused(view.dims.size());
  ScalarFunction keeps_first(step.evaluator, *step.op.called[0]);
  ScalarFunction combine(step.evaluator, *step.op.called[1]);
  for (int64_t i = 0; i < out.size(); ++i) out.Set(i, step.in[2][0]);
  ForEachIndex(step.in[1].dims(), [&](const Dims& place, int64_t source) {
    const Dims taps = TapsAt(place, step.op.get<Window>(), view, unused).in_array;
    if (taps.empty()) return;
    int64_t selected = taps[0];
    for (size_t i = 1; i < taps.size(); ++i) {
      if (keeps_first({in[selected], in[taps[i]]})[0].bits() == 0) selected = taps[i];
    }
    out.Set(selected, combine({out[selected], step.in[1][source]})[0]);
  });
  return keeps_first.status().ok() ? combine.status() : keeps_first.status();
}

absl::Status BatchNorm(const Step& step) {
  const int64_t axis = step.op.get<BatchNormSpec>().feature_index;
  StridedView view = step.in[0].view();
  const int64_t features = std::exchange(view.dims[axis], 1);
  const auto compute =
      step.op.opcode == Opcode::kBatchNormGrad ? DifferentiateFeature : NormalizeFeature;
  for (int64_t index = 0; index < features; ++index, view.offset += view.strides[axis]) {
    compute(step, {index, Offsets(view)});
  }
  return absl::OkStatus();
}

}  // namespace tensord::hlo::interpreter
