// The rules of the ops that take sizes as operands. Each becomes its static twin.
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "hlo/import/stablehlo/op_rules.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

constexpr size_t kLongestAssertion = 1000;

Dims SizesIn(const Source& op, Op operand) {
  std::optional<Dims> sizes = KnownIntegers(operand);
  if (!sizes) op.reading().Refuse("a size that depends on the program's data");
  return std::move(sizes).value_or(Dims());
}

Dims TakeLastOperand(Source& op) {
  if (!op.reading().Require(!op.operands.empty(), "an op lacks an operand")) return {};
  Op last = op.operands.back();
  op.operands.pop_back();
  return SizesIn(op, last);
}

// Makes the last operands stand in for these attributes.
void TakeLists(Source& op, std::initializer_list<std::string_view> names) {
  for (auto name = std::rbegin(names); name != std::rend(names); ++name) {
    op.lists[*name] = TakeLastOperand(op);
  }
}

void SetResultSizes(Source& op, size_t index, Dims sizes) {
  if (!op.reading().Require(index < op.results.size(), "an op lacks a result")) return;
  Shape shape(op.results[index].element_type(), std::move(sizes));
  op.reading().Update(ToAbsl(shape.Validate()));
  if (op.reading().ok() && !Fits(shape, op.results[index])) {
    op.reading().Update(absl::InvalidArgumentError(
        absl::StrCat("the sizes ", Excerpt(shape.dims()), " do not fit the stated type")));
  }
  if (op.reading().ok()) op.results[index] = std::move(shape);
}

int64_t TakeNumber(Source& op) {
  const Dims number = TakeLastOperand(op);
  return op.reading().Require(number.size() == 1, "expected one number") ? number[0] : 0;
}

// Its message has "{0}", "{1}" and so on for the further operands.
Ops CheckShapeAssertion(const Source& op) {
  if (SizesIn(op, op.operand(0)) != Dims{0}) return {};
  std::vector<std::pair<std::string, std::string>> values;
  for (size_t i = 1; i < op.operands.size() && i <= kLongestAssertion; ++i) {
    const Dims value = SizesIn(op, op.operands[i]);
    values.emplace_back(absl::StrCat("{", i - 1, "}"), value.empty() ? "" : absl::StrCat(value[0]));
  }
  const std::optional<AttributeId> text = op.tables().Find(op.operation.extras, "error_message");
  const std::string_view message = text ? op.tables().String(*text) : "";
  values.emplace_back("\\'", "'");  // JAX quotes the sizes' names.
  op.reading().Update(absl::InvalidArgumentError(
      absl::StrCat("the arguments' sizes break a condition of the export: ",
                   absl::StrReplaceAll(
                       absl::CHexEscape(AbslView(message.substr(0, kLongestAssertion))), values))));
  return {};
}

Ops DrawRandomBits(Source& op) {
  using enum RngAlgorithm;
  SetResultSizes(op, 1, TakeLastOperand(op));
  const std::optional<AttributeId> named = op.tables().Find(op.operation.extras, "rng_algorithm");
  const int64_t number = named ? op.tables().Integer(*named) : 0;
  return op.Emit(Opcode::kRngBitGenerator, number == 0   ? kDefault
                                           : number == 1 ? kThreeFry
                                                         : kPhilox);
}

}  // namespace

Ops DynamicBroadcastRule(Source& op) {
  SetResultSizes(op, 0, TakeLastOperand(op));
  return op.Emit(Opcode::kBroadcast, Dimensions{op.List("broadcast_dimensions")});
}

Ops DynamicConvolutionRule(Source& op) {
  TakeLists(op, {"padding"});
  return ConvolutionRule(op);
}

Ops DynamicGatherRule(Source& op) {
  TakeLists(op, {"slice_sizes"});
  return GatherRule(op);
}

Ops DynamicIotaRule(Source& op) {
  SetResultSizes(op, 0, TakeLastOperand(op));
  return op.Emit(Opcode::kIota, Number{op.Integer("iota_dimension")});
}

Ops DynamicPadRule(Source& op) {
  TakeLists(op, {"low", "high", "interior"});
  return op.Emit(Opcode::kPad, Padding{op.List("low"), op.List("high"), op.List("interior")});
}

Ops DynamicReshapeRule(Source& op) {
  SetResultSizes(op, 0, TakeLastOperand(op));
  return op.Emit(Opcode::kReshape);
}

// Where the starts depend on data, the limits are written as the starts plus the sizes.
Ops RealDynamicSliceRule(Source& op) {
  Op starts = op.operand(1);
  Op limits = op.operand(2);
  const bool adds_sizes = limits->opcode == Opcode::kAdd && limits->operand(0) == starts;
  if (!adds_sizes || KnownIntegers(starts)) {
    TakeLists(op, {"starts", "limits", "strides"});
    return op.Emit(Opcode::kSlice,
                   SliceBounds{op.List("starts"), op.List("limits"), op.List("strides")});
  }
  const Dims sizes = SizesIn(op, limits->operand(1));
  if (TakeLastOperand(op) != Dims(sizes.size(), 1)) {
    op.reading().Refuse("a strided slice whose start depends on the program's data");
  }
  op.operands.resize(1);
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    op.operands.push_back(op.b().Reshape(op.b().SliceInDim(starts, 0, axis, axis + 1), {}));
  }
  return op.Emit(Opcode::kDynamicSlice, SliceSizes{sizes});
}

void TakeResultSizes(Source& op) {
  if (!op.tables().Find(op.operation.extras, "indices_of_shape_operands")) return;
  for (size_t i = op.results.size(); i-- > 0;) SetResultSizes(op, i, TakeLastOperand(op));
}

std::optional<Ops> TranslateDynamicCall(Source& op, std::string_view& target,
                                        const std::vector<Computation*>& called) {
  if (target == "shape_assertion") return CheckShapeAssertion(op);
  if (target == "stablehlo.dynamic_rng_bit_generator") return DrawRandomBits(op);
  if (target == "stablehlo.dynamic_top_k") {
    return op.Emit(Opcode::kTopK, TopKSpec{TakeNumber(op), true});
  }
  if (target == "stablehlo.dynamic_reduce_window") {
    TakeLists(op, {"window_dimensions", "window_strides", "base_dilations", "window_dilations",
                   "padding"});
    return op.Emit(Opcode::kReduceWindow, ReductionWindowOf(op), called);
  }
  if (target == "stablehlo.dynamic_approx_top_k") {
    TakeNumber(op);  // The results' sizes say the same.
    target = "ApproxTopK";
  }
  return std::nullopt;
}

}  // namespace tensord::hlo::stablehlo
