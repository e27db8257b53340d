#include <absl/strings/match.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/product_types.h"
#include "compiler/lowering/ragged_products.h"
#include "compiler/products/products.h"
#include "compiler/products/weights_outliner.h"
#include "compiler/schedule/weights_schedule.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

constexpr int64_t kMinWeights = int64_t{1} << 16;
constexpr int64_t kMinPlainWeights = int64_t{1} << 18;
constexpr int64_t kMinChannels = 64;
constexpr size_t kMaxProducts = 4;
// With more rows, a GPU's library is faster at weights that need no unpacking.
constexpr int64_t kMaxRowsForPlainWeights = 16;
// Beyond these the kernel for many rows takes over. At some depths there is none on a GPU.
constexpr int64_t kMaxThinRows = 32;
constexpr int64_t kMaxThinRowsAtOddDepths = 128;
constexpr int64_t kMaxRowsAlongDepth = 16;
// From here on a CPU's instructions for bf16 repay rounding the weights.
constexpr int64_t kMinRowsForBf16 = 32;

struct WeightsDot {
  Op dot = nullptr;
  bool rows_first = true;
  DotOperand input;
  DotOperand weights;
  WeightLayout layout;

  int64_t rows() const { return input.FreeSize(); }
  int64_t depth() const { return input.ContractedSize(); }
  int64_t channels() const { return weights.FreeSize(); }
  int64_t batch() const { return Product(Pick(input.value->dims(), input.batch)); }
  ElementType type() const { return input.value->type(); }
};

bool HasWholeSlices(const WeightsDot& product) {
  return product.depth() * ByteWidth(product.type()) % kWideSliceBytes == 0;
}

// Null if a kernel takes it.
const char* ObstacleTo(const WeightsDot& product, const Job& job) {
  const Target& target = job.target;
  const ElementType type = product.type();
  if (AccumulatorType(*product.dot) != ElementType::kF32 ||
      (product.dot->type() != type && product.dot->type() != ElementType::kF32) ||
      (product.weights.value->type() != type && ByteWidth(product.weights.value->type()) > 1)) {
    return "its operands are not both f16, bf16 or f32, with a result of that type or f32";
  }
  if (product.depth() % kWeightsDepthMultiple != 0) return "its depth is no multiple of 32";
  if (!product.layout.along_depth && product.channels() % 8 != 0) {
    return "its outputs are the weights' minor axis, and their number is no multiple of 8";
  }
  if (!target.is_gpu()) {
    const bool amx_is_faster = type == ElementType::kBF16 && product.rows() > 64 &&
                               absl::StrContains(target.features, "+amx-bf16");
    return amx_is_faster ? "with this many rows AMX is faster on a copy in bf16" : nullptr;
  }
  if (target.compute_capability() < 80) return "the kernel needs an NVIDIA GPU from Ampere on";
  if (product.rows() > kMaxThinRowsAtOddDepths && !HasWholeSlices(product)) {
    return "it has more than 128 rows, and its depth is no multiple of 64";
  }
  const double multiply_adds =
      static_cast<double>(ElementCount(*product.dot)) * static_cast<double>(product.depth());
  const bool allows_tf32 = product.rows() > 1 && MayLoseDigits(multiply_adds, job) &&
                           product.dot->get<hlo::DotSpec>().precision == hlo::Precision::kDefault;
  return type == ElementType::kF32 && !allows_tf32 ? "it may not use TF32" : nullptr;
}

// Products of one input. Its instruction stands where the first of them stood.
struct Group {
  hlo::WeightsProductSpec spec;
  std::vector<WeightsDot> products;
  std::unique_ptr<WeightsOutliner> outliner;
  std::vector<Op> weights;  // Within the outliner's computation.
  int64_t position = 0;
  Op call = nullptr;
};

class WeightsFuser {
 public:
  WeightsFuser(hlo::Module& module, hlo::Computation& computation,
               const WeightsOutliner::Uses& uses, const Job& job)
      : module_(module), computation_(computation), uses_(uses), job_(job), target_(job.target) {}

  absl::StatusOr<bool> Run() {
    std::vector<WeightsDot> products;
    for (const auto& op : computation_.instructions) {
      const std::optional<WeightsDot> product = Match(op.get());
      if (!product) continue;
      const char* obstacle = ObstacleTo(*product, job_);
      if (obstacle == nullptr) {
        products.push_back(*product);
      } else if (product->layout.is_quantised && product->rows() > 1) {
        NoteNearMiss(module_, *op, "a product with quantised weights", obstacle);
      }
    }
    if (products.empty()) return false;
    // So that a later product's weights are there for an earlier one's instruction.
    std::vector<std::unique_ptr<hlo::Instruction>> later;
    for (auto& op : std::exchange(computation_.instructions, {})) {
      const bool is_input = op->operands.empty() || (op->opcode == Opcode::kGetTupleElement &&
                                                     op->operand(0)->opcode == Opcode::kParameter);
      (is_input ? computation_.instructions : later).push_back(std::move(op));
    }
    std::ranges::move(later, std::back_inserter(computation_.instructions));
    for (const auto& op : computation_.instructions)
      positions_.emplace(op.get(), positions_.size());
    for (const WeightsDot& product : products) Plan(product);
    return Rewrite(module_, computation_, [&](Builder& b, Op op) -> Op {
      const auto found = members_.find(op);
      if (found == members_.end()) return nullptr;
      return replacements_[op] = ResultOf(b, *found->second.first, found->second.second);
    });
  }

 private:
  WeightsDot WithWeightsOn(Op dot, bool right) const {
    WeightsDot product = {dot, right, right ? LeftOf(*dot) : RightOf(*dot),
                          right ? RightOf(*dot) : LeftOf(*dot)};
    if (product.channels() < kMinChannels || ElementCount(*product.weights.value) < kMinWeights) {
      return product;
    }
    WeightsOutliner outliner(module_, uses_, false);
    product.layout = LayoutOfWeights(*outliner.Weights(product.weights));
    return product;
  }

  // The weights are the operand that is quantised, or else the larger.
  std::optional<WeightsDot> Match(Op op) const {
    // A ragged product only looks like one, and would read every group's matrix for every row.
    if (op->opcode != Opcode::kDot || !IsFloat(op->type()) || ElementCount(*op) == 0 ||
        MatchRaggedProduct(op)) {
      return std::nullopt;
    }
    const bool right_is_larger = LeftOf(*op).FreeSize() <= RightOf(*op).FreeSize();
    const WeightsDot larger = WithWeightsOn(op, right_is_larger);
    const WeightsDot smaller = WithWeightsOn(op, !right_is_larger);
    // With both of 8 bits, the product has instructions of its own.
    if (larger.layout.is_quantised && smaller.layout.is_quantised) return std::nullopt;
    const WeightsDot& product = smaller.layout.is_quantised ? smaller : larger;
    if (!IsFloat(product.type()) || ByteWidth(product.type()) == 1) return std::nullopt;
    // Generated code reads a batch of matrices for one row each as fast, and copies nothing.
    if (product.batch() > 1 && product.rows() == 1) return std::nullopt;
    const bool is_thin = target_.is_gpu() && ByteWidth(product.type()) == 2 &&
                         product.batch() == 1 && product.rows() <= kMaxRowsForPlainWeights &&
                         product.channels() >= kMinChannels &&
                         product.channels() * product.depth() >= kMinPlainWeights;
    return product.layout.is_quantised || is_thin ? std::optional(product) : std::nullopt;
  }

  hlo::WeightsProductSpec SpecFor(const WeightsDot& product) const {
    using enum WeightsKernel;
    const int64_t phases = product.layout.depth_phases();
    if (!target_.is_gpu()) {
      const bool has_few = product.layout.along_depth && product.rows() <= kMaxRowsAlongDepth;
      return {.kernel = has_few ? kAlongDepth : kPanels, .phases = phases};
    }
    if (product.rows() <= kMaxThinRows || !HasWholeSlices(product) || !product.layout.is_quantised)
      return {};
    return {.kernel = kWide, .phases = product.layout.along_depth ? phases : 0};
  }

  // The type in which the kernel reads the rows.
  ElementType RowType(const WeightsDot& product) const {
    const bool multiplies_pairs = product.type() == ElementType::kBF16 &&
                                  product.rows() >= kMinRowsForBf16 && target_.vector_bytes == 64 &&
                                  absl::StrContains(target_.features, "+avx512bf16");
    return target_.is_gpu() || multiplies_pairs ? product.type() : ElementType::kF32;
  }

  void Plan(const WeightsDot& product) {
    const hlo::WeightsProductSpec spec = SpecFor(product);
    // A result of f32 would show the difference.
    const bool widens = RowType(product) != product.type() && product.dot->type() == product.type();
    auto outliner = std::make_unique<WeightsOutliner>(module_, uses_, widens);
    Op weights = outliner->Weights(product.weights);
    Group*& group = open_[product.input.value];
    const auto is_ready = [&](Op array) { return positions_.at(array) < group->position; };
    if (group != nullptr && target_.is_gpu() && group->products.size() < kMaxProducts &&
        group->spec == spec && group->products[0].input.contracting == product.input.contracting &&
        group->products[0].input.batch == product.input.batch &&
        std::ranges::all_of(outliner->operands(), is_ready)) {
      weights = group->outliner->Weights(product.weights);
    } else {
      group = &groups_.emplace_back(Group{
          .spec = spec, .outliner = std::move(outliner), .position = positions_.at(product.dot)});
    }
    members_[product.dot] = {group, group->products.size()};
    group->products.push_back(product);
    group->weights.push_back(group->outliner->b().Convert(weights, RowType(product)));
  }

  Op Current(Op op) const {
    const auto found = replacements_.find(op);
    return found == replacements_.end() ? op : found->second;
  }

  Op RowsForKernel(Builder& b, const Group& group) const {
    const WeightsDot& product = group.products[0];
    Op rows = b.Convert(AsMatrix(b, Current(product.input.value), product.input), RowType(product));
    if (group.spec.kernel == WeightsKernel::kWide && rows->type() == ElementType::kF32) {
      // wgmma would cut off the digits that TF32 lacks.
      rows = b.Make(Opcode::kReducePrecision, {rows}, hlo::ReducedPrecision{8, 10});
    }
    const RowOrder order = RowOrderFor(group.spec, rows->type(), product.depth(), target_);
    const Dims dims = {product.rows(), product.batch() * product.depth()};
    Dims permutation = {0};
    for (const int64_t axis : order.permutation) permutation.push_back(axis + 1);
    Op blocks = b.Reshape(rows, Join({Product(dims) / Product(order.dims)}, order.dims));
    return b.Reshape(b.Transpose(blocks, permutation), dims);
  }

  Op Call(Builder& b, Group& group) const {
    const int64_t rows = group.products[0].rows();
    WeightsOutliner& outliner = *group.outliner;
    std::vector<Op> views = {outliner.Parameter(RowsForKernel(b, group))};
    hlo::WeightsProductSpec& spec = group.spec;
    spec.products = std::ssize(group.weights);
    // A batch is a product whose splits are not added up.
    const int64_t batch = group.products[0].batch();
    spec.splits = batch > 1 ? batch : SplitCount(spec.kernel, group.weights, rows, target_);
    std::vector<Shape> shapes;
    for (size_t i = 0; i < group.weights.size(); ++i) {
      views.push_back(group.weights[i]);
      shapes.emplace_back(spec.splits > batch ? ElementType::kF32 : group.products[i].dot->type(),
                          Dims{spec.splits, rows, group.weights[i]->dims()[0]});
    }
    hlo::Computation* inputs = outliner.b().Finish(outliner.b().Tuple(views));
    b.Update(outliner.b().status());
    std::vector<Op> operands;
    for (Op operand : outliner.operands()) operands.push_back(Current(operand));
    Op call =
        b.MakeWithShape(Opcode::kWeightsProduct, Shape::Tuple(shapes), operands, spec, {inputs});
    call->name = group.products[0].dot->name;
    return call;
  }

  Op ResultOf(Builder& b, Group& group, size_t number) const {
    if (group.call == nullptr) group.call = Call(b, group);
    if (!b.status().ok()) return group.call;
    const WeightsDot& product = group.products[number];
    Op parts = b.Element(group.call, static_cast<int64_t>(number));
    // As elementwise ops, which any kernel can take in.
    Op sum = b.SliceInDim(parts, 0, 0, product.batch());
    for (int64_t i = product.batch(); i < parts->dims()[0]; ++i)
      sum = b.Add(sum, b.SliceInDim(parts, 0, i, i + 1));
    sum = b.Convert(sum, product.dot->type());
    return b.Reshape(product.rows_first ? sum : b.Transpose(sum, {0, 2, 1}), product.dot->dims());
  }

  hlo::Module& module_;
  hlo::Computation& computation_;
  const WeightsOutliner::Uses& uses_;
  const Job& job_;
  const Target& target_;
  absl::flat_hash_map<Op, int64_t> positions_;
  std::deque<Group> groups_;
  absl::flat_hash_map<Op, Group*> open_;  // The latest for each input.
  absl::flat_hash_map<Op, std::pair<Group*, size_t>> members_;
  absl::flat_hash_map<Op, Op> replacements_;
};

}  // namespace

bool TakesQuantisedWeights(Op dot, Op weights, const Job& job) {
  const bool right = dot->operand(1) == weights;
  const WeightsDot product = {dot,
                              right,
                              right ? LeftOf(*dot) : RightOf(*dot),
                              right ? RightOf(*dot) : LeftOf(*dot),
                              {.along_depth = false}};
  if (product.input.value == weights || !IsFloat(dot->type()) || MatchRaggedProduct(dot))
    return false;
  return product.rows() == 1 ||
         (product.channels() >= kMinChannels && ElementCount(*weights) >= kMinWeights &&
          ObstacleTo(product, job) == nullptr);
}

absl::StatusOr<bool> FuseWeightsProducts(hlo::Module& module, const Job& job) {
  if (!job.options.fusion) return false;
  const WeightsOutliner::Uses uses = CountUses(module);
  bool changed = false;
  for (hlo::Computation* computation : StepComputations(module)) {
    TD_ASSIGN_OR_RETURN(const bool fused, WeightsFuser(module, *computation, uses, job).Run());
    changed |= fused;
  }
  return changed;
}

}  // namespace tensord::compiler
