// select(p, x.at[i].set(u), x) reads and writes all of x, and needs both versions at once. But the
// two differ only at i. So x is updated in place, and then that window gets what the select chose:
//
//   y = x.at[i].set(u)    result = y.at[i].set(select(p[i], y[i], x[i]))
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <vector>

#include "compiler/index/dims.h"
#include "compiler/index/index_map.h"
#include "compiler/index/op_facts.h"
#include "compiler/passes/passes.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

// On a smaller array, one select costs less than the steps that would replace it.
constexpr int64_t kMinElements = 2048;
// An update is small if the array is this many times as large.
constexpr int64_t kMinRatio = 16;
constexpr size_t kMaxChain = 32;

bool IsScatter(Op update) { return update->opcode == Opcode::kScatter; }
Op ValuesOf(Op update) { return update->operand(IsScatter(update) ? 2 : 1); }

bool IsSmallUpdate(Op op) {
  return op->shape.is_array() && UpdatesInPlace(*op) &&
         ElementCount(*ValuesOf(op)) <= ElementCount(*op) / kMinRatio;
}

bool HaveOneWindow(Op a, Op b) {
  const auto indices = [](Op update) {
    std::vector<Op> operands(update->operands.begin() + 1, update->operands.end());
    operands.erase(operands.begin() + (IsScatter(update) ? 1 : 0));
    return operands;
  };
  return a->opcode == b->opcode && a->dims() == b->dims() && a->attributes == b->attributes &&
         indices(a) == indices(b) && ValuesOf(a)->dims() == ValuesOf(b)->dims();
}

// The elements of `x` at the places that `update` writes. Any, where a scatter drops its update.
Op ReadWindow(Builder& b, Op x, Op update) {
  if (x->rank() == 0) return x;
  x = b.Reshape(x, update->dims());
  if (!IsScatter(update)) {
    return b.DynamicSlice(x, {update->operands.begin() + 2, update->operands.end()},
                          ValuesOf(update)->dims());
  }
  hlo::Indexing spec = update->get<hlo::Indexing>();
  spec.slice_sizes = ScatterWindow(*update);
  spec.unique_indices = false;
  return b.Make(Opcode::kGather, {x, update->operand(1)}, spec);
}

Op WriteWindow(Builder& b, Op x, Op update, Op values) {
  x = b.Reshape(x, update->dims());
  if (!IsScatter(update)) {
    return b.DynamicUpdateSlice(x, values, {update->operands.begin() + 2, update->operands.end()});
  }
  Builder assign(b.module(), "assign");
  assign.Parameter({x->type(), {}});
  hlo::Computation* combiner = assign.Finish(assign.Parameter({x->type(), {}}));
  return b.Make(Opcode::kScatter, {x, update->operand(1), values}, update->attributes, {combiner});
}

// The select of `sides`, which differ only where `updates` write. It overwrites sides[newer].
Op SelectInWindows(Builder& b, Op predicate, const std::vector<Op>& sides, int newer,
                   const std::vector<Op>& updates) {
  Op result = sides[newer];
  for (auto update = updates.begin(); update != updates.end(); ++update) {
    if (std::any_of(updates.begin(), update, [&](Op x) { return HaveOneWindow(x, *update); })) {
      continue;
    }
    Op chosen = b.Select(ReadWindow(b, predicate, *update), ReadWindow(b, sides[0], *update),
                         ReadWindow(b, sides[1], *update));
    result = WriteWindow(b, result, *update, chosen);
  }
  return b.Reshape(result, sides[newer]->dims());
}

// Finds the selects whose sides are made from one array by small updates, reshapes and such
// selects.
class SelectNarrower {
 public:
  explicit SelectNarrower(const hlo::Computation& computation) {
    for (const auto& op : computation.instructions) {
      if (op->opcode == Opcode::kSelect && ElementCount(*op) >= kMinElements) Examine(op.get());
    }
  }

  // A select inside another is replayed with that one, and so is left as it is.
  Op Visit(Builder& b, Op op) const {
    if (!choices_.contains(op) || inner_.contains(op)) return nullptr;
    return Replay(b, op, OriginalOf(op), OriginalOf(op));
  }

 private:
  struct Choice {
    Op original;
    size_t steps_to_original;  // Along the first side.
    size_t size;               // Of all that lies between.
  };

  static Op Earlier(Op op) { return op->operand(op->opcode == Opcode::kSelect ? 1 : 0); }

  // Operands may have been replaced since the select was examined.
  Op OriginalOf(Op op) const {
    for (size_t steps = choices_.at(op).steps_to_original; steps > 0; --steps) op = Earlier(op);
    return op;
  }

  // `op`, the array that it is made from, the one that this is made from, and so on.
  std::vector<Op> VersionsOf(Op op) const {
    std::vector<Op> versions = {op};
    for (; versions.size() <= kMaxChain; versions.push_back(op)) {
      if (const auto choice = choices_.find(op); choice != choices_.end()) {
        op = choice->second.original;
      } else if (IsSmallUpdate(op) || op->opcode == Opcode::kReshape) {
        op = op->operand(0);
      } else {
        break;
      }
    }
    return versions;
  }

  void Examine(Op select) {
    const std::vector<Op> sides[] = {VersionsOf(select->operand(1)),
                                     VersionsOf(select->operand(2))};
    const auto common = std::ranges::find_first_of(sides[0], sides[1]);
    if (common == sides[0].end()) return;
    Choice choice = {*common, 1, 1};
    std::vector<Op> inner;
    for (const int side : {0, 1}) {
      for (auto version = sides[side].begin(); *version != *common; ++version) {
        const auto nested = choices_.find(*version);
        const bool is_nested = nested != choices_.end();
        if (is_nested) inner.push_back(*version);
        choice.size += is_nested ? nested->second.size : 1;
        if (side == 0) choice.steps_to_original += is_nested ? nested->second.steps_to_original : 1;
      }
    }
    if (choice.size > 2 * kMaxChain) return;
    choices_[select] = choice;
    inner_.insert(inner.begin(), inner.end());
  }

  void CollectUpdates(Op op, Op original, std::vector<Op>& updates) const {
    for (; op != original; op = Earlier(op)) {
      if (op->opcode == Opcode::kSelect) CollectUpdates(op->operand(2), OriginalOf(op), updates);
      if (UpdatesInPlace(*op)) updates.push_back(op);
    }
  }

  // What `op` would be if it were made from `current` in place of `original`.
  Op Replay(Builder& b, Op op, Op original, Op current) const {
    if (op == original) return b.Reshape(current, op->dims());
    if (op->opcode != Opcode::kSelect) {
      std::vector<Op> operands = op->operands;
      operands[0] = Replay(b, op->operand(0), original, current);
      return operands == op->operands
                 ? op
                 : b.MakeWithShape(op->opcode, op->shape, operands, op->attributes, op->called);
    }
    // What its sides have in common is replayed once.
    Op common = OriginalOf(op);
    Op start = b.Reshape(Replay(b, common, original, current), op->dims());
    std::vector<Op> updates[2];
    for (const int side : {0, 1}) CollectUpdates(op->operand(1 + side), common, updates[side]);
    Op predicate = op->operand(0);
    Op first = SelectInWindows(b, predicate, {Replay(b, op->operand(1), common, start), start}, 0,
                               updates[0]);
    // Where the second side is chosen, `first` is still the start, so its updates can follow.
    return SelectInWindows(b, predicate, {first, Replay(b, op->operand(2), common, first)}, 1,
                           updates[1]);
  }

  absl::flat_hash_map<Op, Choice> choices_;
  absl::flat_hash_set<Op> inner_;
};

// A conditional whose branches only pick among its operands is a select, if one is such an update.
Op AsSelects(Builder& b, Op op) {
  if (op->opcode != Opcode::kConditional) return nullptr;
  std::vector<std::vector<Op>> choices(op->shape.elements().size());
  bool picks_update = false;
  for (size_t branch = 0; branch < op->called.size(); ++branch) {
    const std::vector<Op> results = ResultsOf(*op->called[branch]);
    for (size_t i = 0; i < results.size(); ++i) {
      Op tuple = op->operands[1 + branch];
      if (results[i]->opcode != Opcode::kGetTupleElement ||
          results[i]->operand(0)->opcode != Opcode::kParameter || tuple->opcode != Opcode::kTuple) {
        return nullptr;
      }
      Op picked = choices[i].emplace_back(tuple->operand(results[i]->number()));
      picks_update |= IsSmallUpdate(picked) && ElementCount(*picked) >= kMinElements;
    }
  }
  if (!picks_update) return nullptr;
  Op selector = op->operand(0);
  std::vector<Op> results;
  for (const std::vector<Op>& values : choices) {
    Op result = values.back();
    for (int64_t branch = std::ssize(values) - 2; branch >= 0; --branch) {
      Op is_taken =
          selector->type() == ElementType::kPred
              ? selector
              : b.Compare(hlo::Direction::kEq, selector, b.IntegerSplat(selector->type(), branch));
      result = b.Select(b.Broadcast(is_taken, result->dims(), {}), values[branch], result);
    }
    results.push_back(result);
  }
  return b.Tuple(results);
}

}  // namespace

absl::StatusOr<bool> SelectAmongUpdates(hlo::Module& module, const Job& /*job*/) {
  return RewriteSteps(module, AsSelects);
}

absl::StatusOr<bool> NarrowSelectedUpdates(hlo::Module& module, const Job& /*job*/) {
  bool changed = false;
  for (hlo::Computation* computation : StepComputations(module)) {
    const SelectNarrower narrower(*computation);
    TD_ASSIGN_OR_RETURN(const bool narrowed, Rewrite(module, *computation, [&](Builder& b, Op op) {
                          return narrower.Visit(b, op);
                        }));
    changed |= narrowed;
  }
  return changed;
}

}  // namespace tensord::compiler
