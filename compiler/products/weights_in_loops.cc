// A program may dequantise all its weights first, and then use them in a loop over layers or
// tokens. Here that work moves into the loop, where the products' kernels take it in.
#include <algorithm>
#include <ranges>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/passes/live_values.h"
#include "compiler/passes/scope.h"
#include "compiler/products/products.h"
#include "compiler/products/weights_outliner.h"
#include "compiler/schedule/weight_layout.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;

class WeightsMover {
 public:
  WeightsMover(hlo::Module& module, const Job& job)
      : module_(module), job_(job), uses_(CountUses(module)) {}

  absl::StatusOr<bool> MoveInto(Scope& scope) {
    bool changed = false;
    const int64_t count = std::ssize(scope.arguments()->operands);
    for (int64_t i = 0; i < count; ++i) {
      Op outer = scope.arguments()->operand(i);
      if (outer->rank() < 2 || !IsFloat(outer->type()) || ByteWidth(outer->type()) == 1 ||
          ElementCount(*outer) == 0 || !scope.IsUnchanging(i)) {
        continue;
      }
      WeightsOutliner outliner(module_, uses_, /*widens=*/false);
      Op matrix = outliner.Weights({.value = outer,
                                    .free = Sequence(outer->rank() - 1),
                                    .contracting = {outer->rank() - 1}});
      Op input = LayoutOfWeights(*matrix).is_quantised ? scope.FindInput(i) : nullptr;
      if (input == nullptr || !IsOnlyWeights(input, scope)) continue;
      std::vector<Op> stored;
      for (Op array : outliner.operands()) stored.push_back(scope.Import(array));
      Op weights = scope.b().Inline(outliner.b().computation(), stored);
      scope.Replace(input, scope.b().Reshape(weights, outer->dims()));
      changed = true;
    }
    if (!changed) return false;
    TD_RETURN_IF_ERROR(scope.Finish());
    graphs_.erase(&scope.body());
    uses_ = CountUses(module_);
    return true;
  }

 private:
  // Any other use would compute all of the weights again in every pass.
  bool IsOnlyWeights(Op value, const Scope& scope) {
    const std::vector<Op> users = UsersOf(value, scope);
    return std::ranges::all_of(users, [&](Op user) {
      if (user == scope.body().root) {
        return scope.is_loop() && IsInvariantState(scope.body(), *value) &&
               std::ranges::count(user->operands, value) == 1;
      }
      if (user->opcode == Opcode::kDot) return TakesQuantisedWeights(user, value, job_);
      if (user->opcode == Opcode::kTuple) return IsOnlyWeightsInside(user, value, scope);
      // A lookup in a table of embeddings reads only some rows.
      return user->opcode == Opcode::kGather || (IsView(*user) && IsOnlyWeights(user, scope));
    });
  }

  // The same for the body or branch that takes these `arguments`.
  bool IsOnlyWeightsInside(Op arguments, Op value, const Scope& scope) {
    const int64_t element =
        std::ranges::find(arguments->operands, value) - arguments->operands.begin();
    for (const Scope& inner : ScopesWithProducts(module_, scope.body())) {
      if (inner.arguments() != arguments) continue;
      Op input = inner.FindInput(element);
      return input != nullptr && inner.IsUnchanging(element) && IsOnlyWeights(input, inner);
    }
    return false;
  }

  const std::vector<Op>& UsersOf(Op value, const Scope& scope) {
    return graphs_.try_emplace(&scope.body(), scope.body()).first->second.users[value];
  }

  hlo::Module& module_;
  const Job& job_;
  WeightsOutliner::Uses uses_;
  absl::flat_hash_map<const hlo::Computation*, Graph> graphs_;
};

}  // namespace

absl::StatusOr<bool> MoveWeightsInwards(hlo::Module& module, const Job& job) {
  bool changed = false;
  if (!job.options.fusion) return changed;
  WeightsMover mover(module, job);
  const std::vector<hlo::Computation*> computations = StepComputations(module);
  for (const hlo::Computation* computation : computations | std::views::reverse) {
    for (Scope& scope : ScopesWithProducts(module, *computation)) {
      TD_ASSIGN_OR_RETURN(const bool moved, mover.MoveInto(scope));
      changed |= moved;
    }
  }
  if (changed) DropDeadElements(module);
  return changed;
}

}  // namespace tensord::compiler
