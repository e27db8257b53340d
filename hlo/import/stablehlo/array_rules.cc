// The rules of the ops that have windows, dimension numbers or combiners.
#include <algorithm>

#include "hlo/import/stablehlo/op_rules.h"

namespace tensord::hlo::stablehlo {
namespace {

Computation* CombinerOf(const Source& op, size_t region = 0) {
  return op.translator.ClosedRegion(op.region(region), "combiner");
}

// A combiner may work in a wider type than its operands have; the results have that type.
void PromoteToResults(Source& op, size_t first_operand) {
  for (size_t i = 0; i < op.results.size() && first_operand + i < op.operands.size(); ++i) {
    Op& operand = op.operands[first_operand + i];
    operand = op.b().Convert(operand, op.results[i].element_type());
  }
}

// Sets one field of every dimension from each `step`th value. An empty list leaves the defaults.
template <typename T>
void FillWindow(const Source& op, Window& window, T WindowDimension::* field, std::string_view list,
                size_t step = 1, size_t offset = 0) {
  const Dims values = op.List(list);
  if (values.empty() || !op.reading().Require(values.size() == step * window.dims.size(),
                                              "a window's lists differ in length")) {
    return;
  }
  for (size_t i = 0; i < window.dims.size(); ++i) window.dims[i].*field = values[i * step + offset];
}

Window WindowOf(const Source& op, const Dims& sizes, std::string_view base_dilations,
                std::string_view window_dilations) {
  Window window;
  for (const int64_t size : sizes) window.dims.push_back({.size = size});
  FillWindow(op, window, &WindowDimension::stride, "window_strides");
  FillWindow(op, window, &WindowDimension::padding_low, "padding", 2, 0);
  FillWindow(op, window, &WindowDimension::padding_high, "padding", 2, 1);
  FillWindow(op, window, &WindowDimension::base_dilation, base_dilations);
  FillWindow(op, window, &WindowDimension::window_dilation, window_dilations);
  FillWindow(op, window, &WindowDimension::reversed, "window_reversal");
  return window;
}

Precision PrecisionOf(const Source& op) {
  // An algorithm names the least precision that will do.
  const std::optional<AttributeId> algorithm = op.properties.Find("accumulation_type");
  if (algorithm && !op.tables().IsNone(*algorithm)) return Precision::kHighest;
  int64_t highest = 0;
  for (const AttributeId precision : op.tables().Array(op.properties["precision_config"])) {
    highest = std::max(highest, op.tables().Integer(precision));
  }
  return highest == 0 ? Precision::kDefault : highest == 1 ? Precision::kHigh : Precision::kHighest;
}

// HLO's name for a dot's algorithm, if that is one pass over 16-bit operands with sums in f32.
std::string NarrowAlgorithmOf(const Source& op) {
  const auto type_of = [&](std::string_view name) {
    const std::optional<AttributeId> attribute = op.properties.Find(name);
    return attribute ? op.tables().NamedType(*attribute) : std::nullopt;
  };
  const std::optional<ElementType> type = type_of("lhs_precision_type");
  if (type_of("accumulation_type") != ElementType::kF32 || type != type_of("rhs_precision_type") ||
      op.Integer("num_primitive_operations") != 1) {
    return "";
  }
  return type == ElementType::kBF16  ? "dot_bf16_bf16_f32"
         : type == ElementType::kF16 ? "dot_f16_f16_f32"
                                     : "";
}

Ops EmitBatchNorm(const Source& op, Opcode opcode) {
  const auto epsilon = static_cast<float>(op.tables().Real(op.properties["epsilon"]));
  return op.Emit(opcode, BatchNormSpec{epsilon, op.Integer("feature_index")});
}

}  // namespace

Window ReductionWindowOf(const Source& op) {
  return WindowOf(op, op.List("window_dimensions"), "base_dilations", "window_dilations");
}

Ops BatchNormGradRule(Source& op) { return EmitBatchNorm(op, Opcode::kBatchNormGrad); }
Ops BatchNormInferenceRule(Source& op) { return EmitBatchNorm(op, Opcode::kBatchNormInference); }
Ops BatchNormTrainingRule(Source& op) { return EmitBatchNorm(op, Opcode::kBatchNormTraining); }

Ops ConvolutionRule(Source& op) {
  ConvolutionSpec spec{.input_batch = op.Integer("input_batch_dimension"),
                       .input_feature = op.Integer("input_feature_dimension"),
                       .input_spatial = op.List("input_spatial_dimensions"),
                       .kernel_input_feature = op.Integer("kernel_input_feature_dimension"),
                       .kernel_output_feature = op.Integer("kernel_output_feature_dimension"),
                       .kernel_spatial = op.List("kernel_spatial_dimensions"),
                       .output_batch = op.Integer("output_batch_dimension"),
                       .output_feature = op.Integer("output_feature_dimension"),
                       .output_spatial = op.List("output_spatial_dimensions"),
                       .feature_groups = op.Integer("feature_group_count"),
                       .batch_groups = op.Integer("batch_group_count"),
                       .precision = PrecisionOf(op)};
  const Dims& kernel = op.operand(1)->dims();
  Dims sizes;
  for (const int64_t axis : spec.kernel_spatial) {
    // The builder reports an axis that is out of range.
    sizes.push_back(axis >= 0 && axis < std::ssize(kernel) ? kernel[axis] : 1);
  }
  spec.window = WindowOf(op, sizes, "lhs_dilation", "rhs_dilation");
  return op.Emit(Opcode::kConvolution, std::move(spec));
}

Ops DotRule(Source& op) {
  return op.Emit(Opcode::kDot, DotSpec{.lhs_contracting = {op.operand(0)->rank() - 1},
                                       .rhs_contracting = {0},
                                       .precision = PrecisionOf(op)});
}

Ops DotGeneralRule(Source& op) {
  return op.Emit(Opcode::kDot, DotSpec{.lhs_batch = op.List("lhs_batching_dimensions"),
                                       .rhs_batch = op.List("rhs_batching_dimensions"),
                                       .lhs_contracting = op.List("lhs_contracting_dimensions"),
                                       .rhs_contracting = op.List("rhs_contracting_dimensions"),
                                       .precision = PrecisionOf(op),
                                       .algorithm = NarrowAlgorithmOf(op)});
}

Ops GatherRule(Source& op) {
  return op.Emit(Opcode::kGather,
                 Indexing{.window_dims = op.List("offset_dims"),
                          .collapsed_dims = op.List("collapsed_slice_dims"),
                          .index_map = op.List("start_index_map"),
                          .operand_batching_dims = op.List("operand_batching_dims"),
                          .indices_batching_dims = op.List("start_indices_batching_dims"),
                          .index_vector_dim = op.Integer("index_vector_dim"),
                          .slice_sizes = op.List("slice_sizes"),
                          .indices_are_sorted = op.Flag("indices_are_sorted")});
}

Ops ScatterRule(Source& op) {
  PromoteToResults(op, 0);
  PromoteToResults(op, op.results.size() + 1);
  return op.Emit(Opcode::kScatter,
                 Indexing{.window_dims = op.List("update_window_dims"),
                          .collapsed_dims = op.List("inserted_window_dims"),
                          .index_map = op.List("scatter_dims_to_operand_dims"),
                          .operand_batching_dims = op.List("input_batching_dims"),
                          .indices_batching_dims = op.List("scatter_indices_batching_dims"),
                          .index_vector_dim = op.Integer("index_vector_dim"),
                          .indices_are_sorted = op.Flag("indices_are_sorted"),
                          .unique_indices = op.Flag("unique_indices")},
                 {CombinerOf(op)});
}

Ops MapRule(Source& op) { return op.Emit(Opcode::kMap, {}, {CombinerOf(op)}); }

Ops ReduceRule(Source& op) {
  PromoteToResults(op, 0);
  PromoteToResults(op, op.results.size());
  return op.Emit(Opcode::kReduce, Dimensions{op.List("dimensions")}, {CombinerOf(op)});
}

Ops ReduceWindowRule(Source& op) {
  PromoteToResults(op, 0);
  PromoteToResults(op, op.results.size());
  return op.Emit(Opcode::kReduceWindow, ReductionWindowOf(op), {CombinerOf(op)});
}

Ops SelectAndScatterRule(Source& op) {
  return op.Emit(Opcode::kSelectAndScatter, ReductionWindowOf(op),
                 {CombinerOf(op, 0), CombinerOf(op, 1)});
}

Ops SortRule(Source& op) {
  int64_t dimension = op.Integer("dimension");
  if (dimension < 0) dimension += op.operand(0)->rank();
  return op.Emit(Opcode::kSort, SortSpec{dimension, op.Flag("is_stable")},
                 {op.translator.ClosedRegion(op.region(0), "comparator")});
}

}  // namespace tensord::hlo::stablehlo
