#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/passes/passes.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Computation;
using hlo::Op;
using hlo::Opcode;
using OpSet = absl::flat_hash_set<Op>;
using OpMap = absl::flat_hash_map<Op, Op>;

Op CopyInto(Builder& b, Op op, const OpMap& copies) {
  std::vector<Op> operands;
  for (Op operand : op->operands) operands.push_back(copies.at(operand));
  b.set_origin(op->origin);
  Op copy = b.MakeWithShape(op->opcode, op->shape, operands, op->attributes, op->called);
  copy->name = op->name;
  return copy;
}

// Adds what `roots` need to `needed`, up to the state's elements and the instructions of `ends`.
void MarkNeeded(std::vector<Op> roots, const OpSet& ends, OpSet& needed,
                absl::FunctionRef<void(Op, std::vector<Op>&)> on_state) {
  while (!roots.empty()) {
    Op op = roots.back();
    roots.pop_back();
    if (!needed.insert(op).second || ends.contains(op)) continue;
    if (StateElement(op)) {
      on_state(op, roots);
    } else {
      roots.insert(roots.end(), op->operands.begin(), op->operands.end());
    }
  }
}

class LoopRebuilder {
 public:
  LoopRebuilder(Builder& outer, Op loop)
      : outer_(outer),
        condition_(*loop->called[0]),
        body_(*loop->called[1]),
        initial_(loop->operand(0)->operands),
        live_(initial_.size()) {}

  // `used` are the elements that are read after the loop.
  Op Rebuild(const Dims& used) {
    FindHoistable();
    FindLive(used);
    std::vector<Op> hoisted;
    for (const auto& op : body_.instructions) {
      if (needed_.contains(op.get()) && hoistable_.contains(op.get())) hoisted.push_back(op.get());
    }
    Dims kept = Sequence(std::ssize(initial_));
    std::erase_if(kept, [&](int64_t i) { return !live_[i]; });
    const bool forwards = std::ranges::any_of(used, [&](int64_t i) { return IsInvariant(i); });
    if (kept.size() == initial_.size() && hoisted.empty() && !forwards) return nullptr;

    std::vector<Op> state;
    for (const int64_t i : kept) state.push_back(initial_[i]);
    for (Op value : ComputeOutside(hoisted)) state.push_back(value);
    Op tuple = outer_.Tuple(state);
    Op loop = outer_.Make(
        Opcode::kWhile, {tuple}, {},
        {Copy(condition_, tuple->shape, kept, hoisted), Copy(body_, tuple->shape, kept, hoisted)});
    std::vector<Op> results = initial_;
    for (int64_t i = 0; i < std::ssize(kept); ++i) {
      if (!IsInvariant(kept[i])) results[kept[i]] = outer_.Element(loop, i);
    }
    return outer_.Tuple(results);
  }

 private:
  bool IsInvariant(int64_t element) const {
    return StateElement(body_.root->operand(element)) == element;
  }

  bool IsConstant(int64_t element) const {
    return IsInvariant(element) && SplatConstant(*initial_[element]) != nullptr;
  }

  // Invariant work, unless it is only a view or its result is much larger than what it is made of.
  void FindHoistable() {
    absl::flat_hash_map<Op, int64_t> source_bytes;  // Of invariant values.
    for (const auto& owned : body_.instructions) {
      Op op = owned.get();
      if (const auto element = StateElement(op)) {
        if (IsInvariant(*element)) source_bytes[op] = op->shape.byte_size();
        continue;
      }
      if (!op->shape.is_array() || Has(op->opcode, hlo::kHasEffect) ||
          !std::ranges::all_of(op->operands, [&](Op x) { return source_bytes.contains(x); })) {
        continue;
      }
      int64_t bytes = op->opcode == Opcode::kConstant ? op->shape.byte_size() : 0;
      for (Op operand : op->operands) bytes += source_bytes[operand];
      const bool is_view = op->operands.empty() || Has(op->opcode, hlo::kReindexes);
      const bool stored = op->opcode == Opcode::kMaterialize || Has(op->opcode, hlo::kLibrary) ||
                          IsTileKernel(op->opcode) || op->rank() == 0;
      if (!is_view && (stored || op->shape.byte_size() - bytes <= bytes / 8)) hoistable_.insert(op);
      source_bytes[op] = stored || hoistable_.contains(op) ? op->shape.byte_size()
                                                           : std::min(bytes, op->shape.byte_size());
    }
  }

  void FindLive(const Dims& used) {
    const auto make_live = [&](int64_t element, std::vector<Op>& roots) {
      if (IsConstant(element)) return;
      live_[element] = true;
      roots.push_back(body_.root->operand(element));
    };
    std::vector<Op> roots = {condition_.root};
    for (const int64_t element : used) {
      if (!IsInvariant(element)) make_live(element, roots);
    }
    MarkNeeded(roots, hoistable_, needed_,
               [&](Op op, std::vector<Op>& more) { make_live(op->number(), more); });
  }

  std::vector<Op> ComputeOutside(std::vector<Op> hoisted) {
    OpSet needed;
    MarkNeeded(hoisted, {}, needed, [](Op, std::vector<Op>&) {});
    OpMap copies;
    for (const auto& op : body_.instructions) {
      if (!needed.contains(op.get())) continue;
      const auto element = StateElement(op.get());
      Op copy = element ? initial_[*element] : CopyInto(outer_, op.get(), copies);
      copies[op.get()] = copy;
    }
    for (Op& op : hoisted) op = copies[op];
    return hoisted;
  }

  // The condition or the body, over the new state: the kept elements, then the hoisted values.
  Computation* Copy(const Computation& old, const Shape& shape, const Dims& kept,
                    const std::vector<Op>& hoisted) {
    Builder b(outer_.module(), old.name);
    Op state = b.Parameter(shape);
    std::vector<Op> elements(initial_.size());
    for (int64_t i = 0; i < std::ssize(kept); ++i) elements[kept[i]] = b.Element(state, i);
    OpMap copies;
    for (int64_t i = 0; i < std::ssize(hoisted); ++i) {
      copies[hoisted[i]] = b.Element(state, std::ssize(kept) + i);
    }
    for (const auto& op : old.instructions) {
      if (!needed_.contains(op.get()) || copies.contains(op.get())) continue;
      const auto element = StateElement(op.get());
      Op copy = element ? elements[*element] : CopyInto(b, op.get(), copies);
      if (copy == nullptr) {
        copy = b.Broadcast(b.Constant(SplatConstant(*initial_[*element])->get<Literal>()),
                           op->dims(), {});
      }
      copies[op.get()] = copy;
    }
    std::vector<Op> next;
    if (&old == &body_) {
      for (const int64_t i : kept) next.push_back(copies.at(old.root->operand(i)));
      for (Op op : hoisted) next.push_back(copies.at(op));
    }
    Op root = &old == &body_ ? b.Tuple(next) : copies.at(old.root);
    outer_.Update(b.status());
    return b.Finish(root);
  }

  Builder& outer_;
  const Computation& condition_;
  const Computation& body_;
  std::vector<Op> initial_;
  std::vector<bool> live_;
  OpSet hoistable_;
  OpSet needed_;
};

}  // namespace

std::optional<LoopCounter> CounterOf(Op loop) {
  Op test = loop->called[0]->root;
  if (test->opcode != Opcode::kCompare ||
      test->get<hlo::Comparison>().direction != hlo::Direction::kLt) {
    return std::nullopt;
  }
  const std::optional<int64_t> counter = StateElement(test->operand(0));
  if (!counter || !IsInteger(test->operand(0)->type())) return std::nullopt;
  Op next = loop->called[1]->root->operand(*counter);
  if (next->opcode != Opcode::kAdd) return std::nullopt;
  const int64_t side = StateElement(next->operand(0)) == counter ? 0 : 1;
  const auto first = IntegerSplat(*loop->operand(0)->operand(*counter));
  const auto limit = IntegerSplat(*test->operand(1));
  const auto step = IntegerSplat(*next->operand(1 - side));
  if (StateElement(next->operand(side)) != counter || !first || !limit || step.value_or(0) < 1) {
    return std::nullopt;
  }
  // The counter must not wrap on its last step.
  const int bits = BitWidth(next->type()) - (IsSignedInteger(next->type()) ? 1 : 0);
  const int64_t largest = (int64_t{1} << std::min(bits, 60)) - 1;
  if (*first < -largest || *first > largest || *step > largest || *limit > largest - *step + 1) {
    return std::nullopt;
  }
  return {{*counter, *first, *step, *limit <= *first ? 0 : CeilDivide(*limit - *first, *step)}};
}

absl::StatusOr<bool> SimplifyLoops(hlo::Module& module, const Job& /*job*/) {
  absl::flat_hash_map<Op, Dims> used;
  for (const Computation* computation : StepComputations(module)) {
    for (const auto& op : computation->instructions) {
      if (op->opcode == Opcode::kGetTupleElement) used[op->operand(0)].push_back(op->number());
    }
  }
  return Rewrite(module, [&](Builder& b, Op op) -> Op {
    if (op->opcode == Opcode::kGetTupleElement && op->operand(0)->opcode == Opcode::kTuple) {
      return op->operand(0)->operand(op->number());
    }
    return op->opcode == Opcode::kWhile ? LoopRebuilder(b, op).Rebuild(used[op]) : nullptr;
  });
}

absl::StatusOr<bool> CountTrips(hlo::Module& module, const Job& /*job*/) {
  bool changed = false;
  for (const Computation* computation : StepComputations(module)) {
    for (const auto& op : computation->instructions) {
      const auto counter = op->opcode == Opcode::kWhile ? CounterOf(op.get()) : std::nullopt;
      if (counter) op->called[0]->trip_count = counter->trips;
      changed |= counter.has_value();
    }
  }
  return changed;
}

}  // namespace tensord::compiler
