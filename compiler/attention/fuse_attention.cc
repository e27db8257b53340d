#include "compiler/attention/fuse_attention.h"

#include <algorithm>
#include <deque>
#include <ranges>
#include <utility>

#include "compiler/attention/kernel_type.h"
#include "compiler/attention/replacer.h"
#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/attention.h"
#include "compiler/schedule/attention_schedule.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace attention {
namespace {

using hlo::Op;

constexpr int64_t kMinScoresToMention = 512;

class AttentionFuser {
 public:
  AttentionFuser(hlo::Module& module, hlo::Computation& computation, const Job& job)
      : module_(module), computation_(computation), job_(job), graph_(computation) {}

  absl::StatusOr<bool> Run() {
    for (const auto& op : computation_.instructions) {
      if (op->opcode != hlo::Opcode::kDot) continue;
      absl::StatusOr<Match> match = MatchFromScores(op.get(), graph_, pool_);
      const absl::Status outcome = match.ok() ? Plan(*std::move(match)) : match.status();
      if (!outcome.ok() && !absl::IsNotFound(outcome) && ElementCount(*op) >= kMinScoresToMention) {
        NoteNearMiss(module_, *op, "attention", std::string(outcome.message()));
      }
    }
    if (sums_.empty()) return false;
    Replacements replacements;
    const auto replace = [&](hlo::Builder& b, Op op) -> Op {
      const auto found = sums_.find(op);
      if (found == sums_.end()) return nullptr;
      const auto [replacer, part, sum] = found->second;
      Op value = replacer->ValueOf(b, part, sum, replacements, job_.target);
      return replacements[op] = value;
    };
    TD_RETURN_IF_ERROR(Rewrite(module_, computation_, replace).status());
    RestoreOrder(computation_);
    return true;
  }

 private:
  struct Source {
    Replacer* replacer;
    size_t part;
    size_t sum;
  };

  // Such as a slice of a loop's state. It may move to wherever it is needed.
  static bool IsViewOfParameter(Op op, int depth = 6) {
    const bool is_simple = op->operands.empty() || IsView(*op) || StateElement(op) ||
                           (op->rank() == 0 && Has(op->opcode, hlo::kElementwise));
    return depth > 0 && is_simple && std::ranges::all_of(op->operands, [&](Op operand) {
             return IsViewOfParameter(operand, depth - 1);
           });
  }

  // A part is built where its first sum stood.
  bool ComesBefore(const Element& input, const std::vector<WeightedSum>& sums) const {
    return IsViewOfParameter(input.op) || std::ranges::all_of(sums, [&](const WeightedSum& sum) {
             return graph_.order.at(input.op) < graph_.order.at(sum.result.op);
           });
  }

  bool AddGradient(const Match& match, Part::Kind kind, std::vector<WeightedSum> sums,
                   std::vector<Part>& parts) const {
    std::vector<Element> weights;
    for (const WeightedSum& sum : sums) weights.push_back(sum.weights);
    const std::optional<ScoreFunctions> functions = GradientFunctions(module_, match, weights);
    const auto is_ready = [&](const Element& x) { return ComesBefore(x, sums); };
    if (!functions || !is_ready(match.values) || !is_ready(match.output_gradient) ||
        !std::ranges::all_of(functions->arrays, is_ready)) {
      return false;
    }
    parts.push_back({kind, std::move(sums), *functions});
    return true;
  }

  bool AddGradients(const Match& match, std::vector<Part>& parts) const {
    using enum Part::Kind;
    const auto add = [&](Part::Kind kind, const std::optional<WeightedSum>& sum) {
      return !sum || AddGradient(match, kind, {*sum}, parts);
    };
    if (!add(kForQueries, match.query_gradient)) return false;
    const bool together =
        match.key_gradient && match.value_gradient &&
        HasRoomForTwoSums(SizeOf(match.depth), SizeOf(match.value_depth), job_.target) &&
        AddGradient(match, kForKeys, {*match.key_gradient, *match.value_gradient}, parts);
    return together || (add(kForKeys, match.key_gradient) && add(kForKeys, match.value_gradient));
  }

  absl::Status Plan(Match match) {
    const std::vector<WeightedSum> sums = match.Sums();
    const auto is_taken = [&](const WeightedSum& sum) { return sums_.contains(sum.result.op); };
    if (std::ranges::any_of(sums | std::views::drop(match.has_output ? 0 : 1), is_taken) ||
        (sums.size() == 1 && IsForLibrary(match))) {
      return {};
    }
    TD_ASSIGN_OR_RETURN(const ElementType type, KernelType(match, sums.size() > 1, job_));
    const std::optional<ScoreFunctions> logits = LogitFunctions(module_, match);
    const ScoreFunctions visibility = VisibilityFunction(module_, match);
    if (!logits || visibility.masked == nullptr) {
      return absl::FailedPreconditionError(
          "its logits are no short elementwise function of its scores and of other arrays");
    }
    std::vector<Part> parts = {{Part::Kind::kForward, {match.output}, *logits}};
    if (!AddGradients(match, parts)) {
      return absl::FailedPreconditionError(
          "its backward pass is no short elementwise function of the softmax's gradient");
    }

    const size_t first_part = match.has_output ? 0 : 1;
    Replacer& replacer =
        replacers_.emplace_back(std::move(match), std::move(parts), visibility, type);
    for (size_t part = first_part; part < replacer.parts().size(); ++part) {
      for (size_t sum = 0; sum < replacer.parts()[part].sums.size(); ++sum) {
        sums_[replacer.parts()[part].sums[sum].result.op] = {&replacer, part, sum};
      }
    }
    return {};
  }

  bool IsForLibrary(const Match& match) const {
    const auto used_at_most = [&](Op op, int uses) {
      return std::ssize(graph_.users.at(op)) <= uses;
    };
    const auto is_taken = [&](Op root) {
      return MatchLibraryAttention(root, used_at_most, job_).has_value();
    };
    const std::vector<Op>& users = graph_.users.at(match.output.dot);
    // Once a library has refused a step, its attention is better generated than taken apart.
    return job_.refused_calls.empty() &&
           (is_taken(match.output.dot) ||
            (users.size() == 1 && users[0]->opcode == hlo::Opcode::kTranspose &&
             is_taken(users[0])));
  }

  hlo::Module& module_;
  hlo::Computation& computation_;
  const Job& job_;
  const Graph graph_;
  ExprPool pool_;
  std::deque<Replacer> replacers_;
  absl::flat_hash_map<Op, Source> sums_;
};

}  // namespace
}  // namespace attention

absl::StatusOr<bool> FuseAttention(hlo::Module& module, const Job& job) {
  if (!job.options.fusion) return false;
  bool changed = false;
  for (hlo::Computation* computation : StepComputations(module)) {
    TD_ASSIGN_OR_RETURN(const bool fused,
                        attention::AttentionFuser(module, *computation, job).Run());
    changed |= fused;
  }
  return changed;
}

}  // namespace tensord::compiler
