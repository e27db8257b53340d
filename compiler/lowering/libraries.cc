#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/attention.h"
#include "compiler/lowering/library_forms.h"
#include "compiler/lowering/library_ops.h"
#include "compiler/lowering/lowering.h"
#include "compiler/lowering/matrices.h"
#include "compiler/lowering/patterns.h"
#include "compiler/options.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

// Below this, generated code that fuses with its neighbours is the faster.
constexpr int64_t kMinConvolutionMultiplyAdds = int64_t{1} << 15;

class LibraryChooser {
 public:
  LibraryChooser(hlo::Module& module, const Job& job)
      : job_(job),
        target_(job.target),
        uses_(CountUses(module)),
        claimed_(ProductsWithFixedWeights(module, job.target)) {}

  // Finds the largest patterns, from results to parameters. An id is a position in the module, so
  // it is the same whichever calls were refused.
  void Choose(const hlo::Computation& computation) {
    for (const auto& op : computation.instructions | std::views::reverse) {
      // Whatever special form is refused may still be a plain product.
      const int32_t special_id = next_id_++;
      const int32_t id = next_id_++;
      if (claimed_.contains(op.get())) continue;
      if (const auto attention = FindAttention(op.get());
          attention && !claimed_.contains(attention->weighted) && !IsRefused(special_id)) {
        claimed_.insert({attention->scores, attention->weighted});
        chosen_[op.get()] = {special_id, Kind::kAttention};
      } else if (IsGradientForLibrary(*op, job_) && LibraryTypes(*op, job_) &&
                 !IsRefused(special_id)) {
        chosen_[op.get()] = {special_id, Kind::kGradient};
      } else if (IsRaggedForLibrary(op.get()) && !IsRefused(special_id)) {
        chosen_[op.get()] = {special_id, Kind::kRagged};
      } else if (const auto scaled = FindScaledProduct(op.get());
                 scaled && !IsRefused(special_id)) {
        claimed_.insert(scaled->dot);
        chosen_[op.get()] = {special_id, Kind::kScaled};
      } else if (const auto match = FindProduct(op.get()); match && !IsRefused(id)) {
        claimed_.insert(match->product);
        chosen_[op.get()] = {id, Kind::kProduct};
      }
    }
  }

  Op Replace(Builder& b, Op op) {
    const auto found = chosen_.find(op);
    if (found == chosen_.end()) return nullptr;
    const Choice choice = found->second;
    // Matched again, because operands have been replaced since.
    const auto exclusive = [this](Op x, int most) { return IsUsedAtMost(x, most); };
    switch (choice.kind) {
      case Kind::kProduct:
        return MakeLibraryProduct(b, choice.id, op, *MatchProduct(op, exclusive), job_);
      case Kind::kGradient:
        return MakeLibraryGradient(b, choice.id, op, job_);
      case Kind::kScaled:
        return MakeScaledGemm(b, choice.id, op, *MatchScaledProduct(op, exclusive), job_);
      case Kind::kRagged:
        return MakeRaggedGemm(b, choice.id, *MatchRaggedProduct(op), job_);
      case Kind::kAttention:
        return MakeLibraryAttention(b, choice.id, op, *MatchAttention(op, exclusive));
    }
    return nullptr;
  }

 private:
  enum class Kind : uint8_t { kAttention, kGradient, kRagged, kScaled, kProduct };
  struct Choice {
    int32_t id;
    Kind kind;
  };

  bool IsRefused(int32_t id) const {
    return std::ranges::find(job_.refused_calls, id) != job_.refused_calls.end();
  }

  bool IsUsedAtMost(Op op, int most) const {
    const auto found = uses_.find(op);
    return found != uses_.end() && found->second <= most;
  }

  std::optional<Attention> FindAttention(Op root) const {
    return MatchLibraryAttention(
        root, [this](Op x, int most) { return IsUsedAtMost(x, most); }, job_);
  }

  std::optional<FusedProduct> FindProduct(Op root) const {
    if (root->opcode == Opcode::kReshape) return std::nullopt;
    auto match = MatchProduct(root, [this](Op x, int most) { return IsUsedAtMost(x, most); });
    if (!match || claimed_.contains(match->product)) return std::nullopt;
    Op product = match->product;
    const bool is_dot = product->opcode == Opcode::kDot;
    const std::optional<ProductTypes> types = LibraryTypes(*product, job_);
    if (!types || !(is_dot ? SuitsGemm(product, *types) : SuitsConvolution(product))) {
      return std::nullopt;
    }
    if (root == product) return match;
    // A ragged product has no epilogue, and saves far more than one.
    const bool fuses = FusesEpilogues() && TakesEpilogue(*product, *types, job_) &&
                       SuitsEpilogue(*match) && !IsRaggedForLibrary(product);
    return fuses ? match : std::nullopt;
  }

  std::optional<ScaledProduct> FindScaledProduct(Op root) const {
    if (!FusesEpilogues()) return std::nullopt;
    auto match = MatchScaledProduct(root, [this](Op x, int most) { return IsUsedAtMost(x, most); });
    if (!match || claimed_.contains(match->dot)) return std::nullopt;
    const std::optional<ProductTypes> types = LibraryTypes(*match->dot, job_);
    if (!types || !types->are_bytes() || !SuitsGemm(match->dot, *types)) return std::nullopt;
    // cuBLASLt has scales by row and column only on Hopper.
    const bool has_vectors = std::ranges::any_of(match->scales, [](const auto& scale) {
      return scale.along != ScaledProduct::Along::kNothing;
    });
    return has_vectors && target_.compute_capability() != 90 ? std::nullopt : match;
  }

  bool FusesEpilogues() const {
    return job_.options.optimization_level >= 2 && job_.options.fusion;
  }

  bool IsRaggedForLibrary(Op op) const {
    return MatchRaggedProduct(op) && RaggedTypes(*op, target_);
  }

  // Generated code would have neither the instructions for narrow types, nor widen f8 only once.
  bool SuitsGemm(Op dot, const ProductTypes& types) const {
    const auto is_wide = [](Op x) { return ByteWidth(x->type()) > 1; };
    const bool may_be_generated =
        ByteWidth(types.left) >= 4 && std::ranges::all_of(dot->operands, is_wide);
    return IsLargeEnoughForGemm(*dot, target_) &&
           !(may_be_generated && IsBetterGenerated(*dot, target_));
  }

  static bool SuitsConvolution(Op op) {
    const auto& spec = op->get<hlo::ConvolutionSpec>();
    const Dims& filter = op->operand(1)->dims();
    const bool depthwise = spec.feature_groups > 1 && filter[spec.kernel_input_feature] == 1;
    const int64_t taps = Product(filter) / filter[spec.kernel_output_feature];
    return !spec.window.dims.empty() && spec.window.dims.size() <= 3 && spec.batch_groups == 1 &&
           !depthwise &&
           static_cast<double>(ElementCount(*op)) * static_cast<double>(taps) >=
               kMinConvolutionMultiplyAdds;
  }

  bool SuitsEpilogue(const FusedProduct& match) const {
    Op product = match.product;
    int64_t columns = product->dims().back();
    if (product->opcode == Opcode::kDot) {
      // cuBLASLt's relu turns NaN into 0. The product keeps its bias, and the relu is generated.
      if (target_.kind == TargetKind::kCuda && match.activation == Activation::kRelu) return false;
      columns = RightOf(*product).FreeSize();
    } else {
      const Dims order = OutputAxes(product->get<hlo::ConvolutionSpec>());
      if (order != Sequence(product->rank()) || match.activation == Activation::kGeluTanh)
        return false;
    }
    if (match.bias != nullptr && match.bias->dims()[0] != columns) return false;
    // An addend that only this sum needs is better computed in one kernel with the sum.
    Op addend = match.addend;
    return addend == nullptr || !(Has(addend->opcode, hlo::kReindexes) ||
                                  (Has(addend->opcode, hlo::kElementwise) &&
                                   IsUsedAtMost(addend, 1) && !IsProduct(addend)));
  }

  bool IsProduct(Op op) const {
    return MatchProduct(op, [this](Op x, int most) { return IsUsedAtMost(x, most); }).has_value();
  }

  const Job& job_;
  const Target& target_;
  absl::flat_hash_map<Op, int> uses_;
  absl::flat_hash_set<Op> claimed_;
  absl::flat_hash_map<Op, Choice> chosen_;
  int32_t next_id_ = 0;
};

}  // namespace

absl::StatusOr<bool> CallLibraries(hlo::Module& module, const Job& job) {
  if (!IsEnabled(job.options, kVendorLibraries)) return false;
  LibraryChooser chooser(module, job);
  for (const hlo::Computation* computation : StepComputations(module)) {
    chooser.Choose(*computation);
    for (const auto& op : computation->instructions) {
      if (MatchRaggedProduct(op.get()) && !RaggedTypes(*op, job.target)) {
        NoteNearMiss(module, *op, "a ragged product", "this device has none for its types");
      }
    }
  }
  return RewriteSteps(module, [&](Builder& b, Op op) { return chooser.Replace(b, op); });
}

}  // namespace tensord::compiler
