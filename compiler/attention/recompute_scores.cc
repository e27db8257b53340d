// The gradient of a scan is two loops. The first stacks what the second needs of each pass, and of
// attention that includes the scores. Here the second computes those again from the queries and
// keys, as under a checkpoint.
#include <algorithm>
#include <map>

#include "compiler/attention/fuse_attention.h"
#include "compiler/attention/kernel_type.h"
#include "compiler/attention/loop_editor.h"
#include "compiler/attention/spread_arrays.h"
#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/passes/passes.h"
#include "core/status_macros.h"

namespace tensord::compiler {
namespace attention {
namespace {

using hlo::Op;
using hlo::Opcode;

// Of an index that is made of the counter, small constants, sums and differences.
std::optional<int64_t> IndexInPass(Op index, const LoopCounter& counter, int64_t pass, int depth) {
  constexpr int64_t kMaxConstant = int64_t{1} << 24;
  if (StateElement(index) == counter.element) return counter.first + pass * counter.step;
  if (const auto number = IntegerSplat(*index)) {
    return *number > -kMaxConstant && *number < kMaxConstant ? number : std::nullopt;
  }
  if (depth == 0 || (index->opcode != Opcode::kAdd && index->opcode != Opcode::kSubtract)) {
    return std::nullopt;
  }
  const auto a = IndexInPass(index->operand(0), counter, pass, depth - 1);
  const auto b = IndexInPass(index->operand(1), counter, pass, depth - 1);
  if (!a || !b) return std::nullopt;
  return index->opcode == Opcode::kAdd ? *a + *b : *a - *b;
}

bool VisitsEverySlice(Op index, const LoopCounter& counter) {
  constexpr int kMaxDepth = 4;
  const auto first = IndexInPass(index, counter, 0, kMaxDepth);
  const auto last = IndexInPass(index, counter, counter.trips - 1, kMaxDepth);
  return first && last && BitWidth(index->type()) >= 32 && std::min(*first, *last) == 0 &&
         std::max(*first, *last) == counter.trips - 1;
}

bool IsSliceOfStack(const Dims& slice, const Dims& stack) {
  return !slice.empty() && slice[0] == 1 &&
         std::equal(slice.begin() + 1, slice.end(), stack.begin() + 1);
}

Op BehindReshapes(Op op) { return op->opcode == Opcode::kReshape ? op->operand(0) : op; }

// The place of one slice.
std::vector<Op> StartsAt(hlo::Builder& b, Op index, int64_t rank) {
  std::vector<Op> starts(rank, b.IntegerSplat(index->type(), 0));
  starts[0] = index;
  return starts;
}

class ScoreRecomputer {
 public:
  ScoreRecomputer(hlo::Module& module, hlo::Computation& outer, const Graph& graph, Op forward,
                  const Job& job)
      : module_(module),
        outer_(module, outer),
        graph_(graph),
        forward_(module, forward),
        job_(job) {}

  absl::StatusOr<bool> Run() {
    FindStacks();
    if (stacks_.empty()) return false;
    FindScores();
    if (recomputed_.empty()) return false;
    for (const auto& [element, value] : stacks_) RecomputeIfSpread(value, Rounding::kSame);
    const std::vector<std::pair<int64_t, Op>> reads = ReadsOfScores();
    if (reads.empty() || !backward_) return false;
    for (const auto& [element, read] : reads) {
      backward_->Replace(read, InBackward(stacks_[element]));
    }
    for (const auto& [element, read] : reads) {
      if (StateElement(forward_.Next(element))) continue;
      forward_.Next(element) = forward_.Next(element)->operand(0);
      backward_->Initial(read->operand(0)->number()) = forward_.Initial(element);
    }
    TD_RETURN_IF_ERROR(outer_.status());
    TD_RETURN_IF_ERROR(forward_.Finish());
    TD_RETURN_IF_ERROR(backward_->Finish());
    return true;
  }

 private:
  // The elements of which each pass writes one slice, and that the loop does not read.
  void FindStacks() {
    const std::optional<LoopCounter> counter = CounterOf(forward_.loop());
    if (!counter || counter->trips < 2) return;
    const Graph inner(forward_.body());
    for (int64_t i = 0; i < std::ssize(forward_.body().root->operands); ++i) {
      Op write = forward_.Next(i);
      if (write->opcode != Opcode::kDynamicUpdateSlice || StateElement(write->operand(0)) != i ||
          !IsSliceOfStack(write->operand(1)->dims(), write->dims()) ||
          write->dims()[0] != counter->trips || inner.users.at(write).size() != 1 ||
          inner.users.at(write->operand(0)).size() != 1 ||
          !VisitsEverySlice(write->operand(2), *counter) ||
          (write_index_ != nullptr && write_index_ != write->operand(2))) {
        continue;
      }
      write_index_ = write->operand(2);
      stacks_[i] = write->operand(1);
    }
  }

  // What would be attention, but for the stacks.
  void FindScores() {
    Graph inner(forward_.body());
    for (const auto& [element, value] : stacks_) {
      std::erase(inner.users[value], forward_.Next(element));
    }
    ExprPool pool;
    for (const auto& op : forward_.body().instructions) {
      if (op->opcode != Opcode::kDot) continue;
      const absl::StatusOr<Match> match = MatchFromScores(op.get(), inner, pool);
      if (match.ok() && KernelType(*match, /*has_gradient=*/true, job_).ok()) {
        recomputed_.insert(match->region.begin(), match->region.end());
      }
    }
  }

  void RecomputeIfSpread(Op op, Rounding rounding) {
    if (!recomputed_.contains(op)) recomputed_.merge(SpreadingOps(op, rounding));
  }

  // Each with its stack's element. Empty unless one later loop is all that uses those stacks, and
  // takes one and the same slice of each in a pass.
  std::vector<std::pair<int64_t, Op>> ReadsOfScores() {
    std::vector<std::pair<int64_t, Op>> reads;
    std::optional<Graph> inner;
    for (Op stack : graph_.users.at(forward_.loop())) {
      if (stack->opcode != Opcode::kGetTupleElement) return {};
      const auto stored = stacks_.find(stack->number());
      if (stored == stacks_.end() || !recomputed_.contains(stored->second)) continue;
      Op state = OnlyUser(stack);
      Op loop = state != nullptr && state->opcode == Opcode::kTuple ? OnlyUser(state) : nullptr;
      if (loop == nullptr || loop->opcode != Opcode::kWhile) return {};
      if (!backward_) inner.emplace(backward_.emplace(module_, loop).body());
      const int64_t element = std::ranges::find(state->operands, stack) - state->operands.begin();
      if (loop != backward_->loop() || !IsOnlyReadByBody(loop, element)) return {};
      for (Op read : inner->users.at(backward_->Next(element))) {
        if (read == backward_->body().root) continue;
        if (read->opcode != Opcode::kDynamicSlice || !IsSliceOfStack(read->dims(), stack->dims()) ||
            (read_index_ != nullptr && read_index_ != read->operand(1))) {
          return {};
        }
        read_index_ = read->operand(1);
        reads.emplace_back(stack->number(), read);
      }
    }
    return reads;
  }

  Op OnlyUser(Op op) const {
    const std::vector<Op>& users = graph_.users.at(op);
    return users.size() == 1 ? users[0] : nullptr;
  }

  bool IsOnlyReadByBody(Op loop, int64_t element) const {
    const auto reads_it = [&](const auto& op) {
      return op->opcode == Opcode::kGetTupleElement && op->number() == element;
    };
    const std::vector<Op>& next = loop->called[1]->root->operands;
    return StateElement(next[element]) == element && std::ranges::count(next, next[element]) == 1 &&
           std::ranges::none_of(graph_.users.at(loop), reads_it) &&
           std::ranges::none_of(loop->called[0]->instructions, reads_it);
  }

  // The value that `op` had in the forward pass whose slices the backward one reads.
  Op InBackward(Op op) {
    if (const auto found = copies_.find(op); found != copies_.end()) return found->second;
    RecomputeIfSpread(op, Rounding::kAny);  // It only goes into scores that are computed anew.
    Op value = nullptr;
    const auto stack = std::ranges::find_if(stacks_, [&](const auto& each) {
      return BehindReshapes(each.second) == BehindReshapes(op);
    });
    if (IsInvariantState(forward_.body(), *op)) {
      value = backward_->Import(forward_.Initial(op->number()));
    } else if (!recomputed_.contains(op) && stack != stacks_.end()) {
      value = ReadBack(stack->first, op);
    } else if (recomputed_.contains(op) || op->operands.empty() ||
               Has(op->opcode, hlo::kReindexes)) {
      std::vector<Op> operands;
      for (Op operand : op->operands) operands.push_back(InBackward(operand));
      value = backward_->Copy(op, operands);
    } else {
      value = ReadBack(NewStack(op), op);
    }
    return copies_[op] = value;
  }

  int64_t NewStack(Op value) {
    hlo::Builder& b = forward_.b();
    const Dims dims =
        Join({CounterOf(forward_.loop()).value_or(LoopCounter()).trips}, value->dims());
    Op stack = forward_.Append(outer_.Splat(value->type(), 0, dims));
    forward_.Next(stack->number()) =
        b.DynamicUpdateSlice(stack, b.Reshape(value, Join({1}, value->dims())),
                             StartsAt(b, write_index_, stack->rank()));
    return stack->number();
  }

  Op ReadBack(int64_t element, Op like) {
    const std::vector<Op>& results = graph_.users.at(forward_.loop());
    const auto known = std::ranges::find(results, element, &hlo::Instruction::number);
    Op stack = backward_->Import(known != results.end() ? *known
                                                        : outer_.Element(forward_.loop(), element));
    hlo::Builder& b = backward_->b();
    Dims sizes = stack->dims();
    sizes[0] = 1;
    return b.Reshape(b.DynamicSlice(stack, StartsAt(b, read_index_, stack->rank()), sizes),
                     like->dims());
  }

  hlo::Module& module_;
  hlo::Builder outer_;
  const Graph& graph_;  // Of the outer computation.
  LoopEditor forward_;
  std::optional<LoopEditor> backward_;
  const Job& job_;
  std::map<int64_t, Op> stacks_;  // For an element of the forward loop's state, what it gets.
  Op write_index_ = nullptr;
  Op read_index_ = nullptr;
  absl::flat_hash_set<Op> recomputed_;  // The scores, all that follows from them, and masks.
  absl::flat_hash_map<Op, Op> copies_;
};

}  // namespace
}  // namespace attention

absl::StatusOr<bool> RecomputeScores(hlo::Module& module, const Job& job) {
  bool changed = false;
  if (!job.options.fusion) return changed;
  for (hlo::Computation* computation : StepComputations(module)) {
    std::optional<Graph> graph;
    for (hlo::Op loop : attention::LoopsWithProducts(*computation)) {
      if (!graph) graph.emplace(*computation);
      TD_ASSIGN_OR_RETURN(
          const bool recomputed,
          attention::ScoreRecomputer(module, *computation, *graph, loop, job).Run());
      if (!recomputed) continue;
      RestoreOrder(*computation);
      graph.reset();
      changed = true;
    }
  }
  return changed;
}

}  // namespace tensord::compiler
