#include "compiler/attention/residuals.h"

#include <algorithm>
#include <utility>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "core/base/status_macros.h"

namespace tensord::compiler::attention {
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

// The place of one slice.
std::vector<Op> StartsAt(hlo::Builder& b, Op index, int64_t rank) {
  std::vector<Op> starts(rank, b.IntegerSplat(index->type(), 0));
  starts[0] = index;
  return starts;
}

// Whether it takes whole slices along the first axis, one after another.
bool IsRangeOfSlices(Op slice) {
  const Dims& whole = slice->operand(0)->dims();
  return !whole.empty() && slice->get<hlo::SliceBounds>().strides[0] == 1 &&
         std::equal(whole.begin() + 1, whole.end(), slice->dims().begin() + 1);
}

// The operand of a concatenation along the first axis that starts at this element, or null.
Op PartAt(Op whole, int64_t first_element) {
  if (whole->opcode != Opcode::kConcatenate || whole->number() != 0) return nullptr;
  for (Op part : whole->operands) {
    if (first_element == 0) return part;
    first_element -= ElementCount(*part);
  }
  return nullptr;
}

}  // namespace

Op BehindReshapes(Op op) {
  while (
      op->opcode == Opcode::kReshape ||
      (op->opcode == Opcode::kBroadcast && op->operand(0)->rank() == 0 && ElementCount(*op) == 1)) {
    op = op->operand(0);
  }
  return op;
}

ResidualPath::ResidualPath(hlo::Module& module, hlo::Computation& computation)
    : module_(module), forward_(computation), backward_(computation) {}

ResidualPath::ResidualPath(ResidualPath& outer, Scope forward, Scope backward)
    : module_(outer.module_),
      outer_(&outer),
      forward_(forward.body()),
      backward_(backward.body()),
      scopes_{std::move(forward), std::move(backward)} {
  if (scopes_[0].is_loop()) FindStacks();
  FindOrigins();
}

void ResidualPath::FindInnerPaths(std::deque<ResidualPath>& paths) {
  for (const Scope& backward : ScopesWithProducts(module_, backward_)) {
    Op caller = backward.caller();
    std::vector<Op> sources;
    for (Op argument : backward.arguments()->operands) {
      Op origin = OriginOf(argument);
      if (origin == nullptr || origin->opcode != Opcode::kGetTupleElement) continue;
      Op source = origin->operand(0);
      if (source->opcode != caller->opcode || std::ranges::count(sources, source) > 0) continue;
      sources.push_back(source);
      size_t branch = 0;
      if (!backward.is_loop()) {
        if (source->called.size() != caller->called.size() ||
            OriginOf(caller->operand(0)) != BehindReshapes(source->operand(0))) {
          continue;
        }
        branch = std::ranges::find(caller->called, &backward.body()) - caller->called.begin();
      }
      paths.emplace_back(*this, Scope(module_, source, branch), backward);
      if (backward.is_loop() && paths.back().read_index_ == nullptr) paths.pop_back();
    }
  }
}

Op ResidualPath::OriginOf(Op op) const {
  if (is_outermost()) return BehindReshapes(op);
  const auto found = origins_.find(op);
  return found == origins_.end() ? nullptr : found->second;
}

// The elements of which each pass writes one slice.
void ResidualPath::FindStacks() {
  const std::optional<LoopCounter> counter = CounterOf(scopes_[0].caller());
  if (!counter || counter->trips < 2) return;
  trips_ = counter->trips;
  for (int64_t i = 0; i < std::ssize(forward_.root->operands); ++i) {
    Op write = scopes_[0].Output(i);
    if (write->opcode != Opcode::kDynamicUpdateSlice || StateElement(write->operand(0)) != i ||
        !IsSliceOfStack(write->operand(1)->dims(), write->dims()) || write->dims()[0] != trips_ ||
        !VisitsEverySlice(write->operand(2), *counter) ||
        (write_index_ != nullptr && write_index_ != write->operand(2))) {
      continue;
    }
    write_index_ = write->operand(2);
    stacks_[i] = write->operand(1);
  }
}

void ResidualPath::FindOrigins() {
  for (const auto& op : backward_.instructions) {
    Op origin = nullptr;
    if (const auto element = StateElement(op.get())) {
      origin = OriginOfInput(*element);
    } else if (op->opcode == Opcode::kReshape) {
      origin = OriginOf(op->operand(0));
    } else if (op->opcode == Opcode::kDynamicSlice && scopes_[1].is_loop()) {
      origin = OriginOfRead(op.get());
    } else if (op->opcode == Opcode::kSlice) {
      origin = OriginOfSlice(op.get());
    }
    if (origin == nullptr) continue;
    origins_[op.get()] = BehindReshapes(origin);
    in_backward_.try_emplace(BehindReshapes(origin), op.get());
  }
}

// An input of both, or a result of the forward branch.
Op ResidualPath::OriginOfInput(int64_t element) const {
  const Scope& forward = scopes_[0];
  Op outer = outer_->OriginOf(scopes_[1].arguments()->operand(element));
  if (outer == nullptr || !scopes_[1].IsUnchanging(element)) return nullptr;
  if (!forward.is_loop() && outer->opcode == Opcode::kGetTupleElement &&
      outer->operand(0) == forward.caller()) {
    return forward.Output(outer->number());
  }
  for (int64_t i = 0; i < std::ssize(forward.arguments()->operands); ++i) {
    if (BehindReshapes(forward.arguments()->operand(i)) == outer && forward.IsUnchanging(i)) {
      return forward.FindInput(i);
    }
  }
  return nullptr;
}

// A slice of a stack, or of an array that the forward pass took the same slice of.
Op ResidualPath::OriginOfRead(Op read) {
  Op stack = read->operand(0);
  if (!IsSliceOfStack(read->dims(), stack->dims()) || stack->dims()[0] != trips_ ||
      !IsInvariantState(backward_, *stack) ||
      (read_index_ != nullptr && read_index_ != read->operand(1))) {
    return nullptr;
  }
  Op outer = outer_->OriginOf(scopes_[1].arguments()->operand(stack->number()));
  Op origin = nullptr;
  if (outer != nullptr && outer->opcode == Opcode::kGetTupleElement &&
      outer->operand(0) == scopes_[0].caller() && stacks_.contains(outer->number())) {
    origin = stacks_[outer->number()];
  } else if (Op array = OriginOf(stack)) {
    for (const auto& op : forward_.instructions) {
      if (op->opcode == Opcode::kDynamicSlice && op->operand(0) == array &&
          op->operand(1) == write_index_ && op->shape == read->shape) {
        origin = op.get();
      }
    }
  }
  if (origin != nullptr) read_index_ = read->operand(1);
  return origin;
}

// An unrolled loop joins the residuals of its copies, and takes them and its inputs apart again.
Op ResidualPath::OriginOfSlice(Op slice) const {
  Op whole = OriginOf(slice->operand(0));
  if (whole == nullptr || !IsRangeOfSlices(slice) || ElementCount(*slice) == 0) return nullptr;
  Op part = PartAt(
      whole, slice->get<hlo::SliceBounds>().starts[0] * (ElementCount(*slice) / slice->dims()[0]));
  if (part != nullptr && ElementCount(*part) == ElementCount(*slice)) return part;
  for (const auto& op : forward_.instructions) {
    if (op->opcode == Opcode::kSlice && BehindReshapes(op->operand(0)) == whole &&
        op->operand(0)->shape == slice->operand(0)->shape && op->attributes == slice->attributes) {
      return op.get();
    }
  }
  return nullptr;
}

Op ResidualPath::FindInBackward(Op value) {
  if (is_outermost()) return value;
  const auto found = in_backward_.find(BehindReshapes(value));
  if (found == in_backward_.end()) return nullptr;
  return scopes_[1].b().Reshape(found->second, value->dims());
}

Op ResidualPath::ResultOfForward(int64_t element) {
  return hlo::Builder(module_, outer_->forward_).Element(scopes_[0].caller(), element);
}

Op ResidualPath::Carry(Op value) {
  if (Op known = FindInBackward(value)) return known;
  Scope& forward = scopes_[0];
  Scope& backward = scopes_[1];
  Op carried = nullptr;
  if (const auto input = StateElement(value); input && forward.IsUnchanging(*input)) {
    carried = backward.Import(outer_->Carry(forward.arguments()->operand(*input)));
  } else if (!forward.is_loop()) {
    carried = backward.Import(outer_->Carry(ResultOfForward(forward.AddResult(value))));
  } else {
    const Dims slice = Join({1}, value->dims());
    Op stack = forward.AddInput(hlo::Builder(module_, outer_->forward_)
                                    .Splat(value->type(), 0, Join({trips_}, value->dims())));
    forward.Output(stack->number()) =
        forward.b().DynamicUpdateSlice(stack, forward.b().Reshape(value, slice),
                                       StartsAt(forward.b(), write_index_, stack->rank()));
    Op full = backward.Import(outer_->Carry(ResultOfForward(stack->number())));
    hlo::Builder& b = backward.b();
    carried = b.Reshape(b.DynamicSlice(full, StartsAt(b, read_index_, full->rank()), slice),
                        value->dims());
  }
  return in_backward_[BehindReshapes(value)] = carried;
}

absl::Status ResidualPath::Finish() {
  for (Scope& scope : scopes_) TD_RETURN_IF_ERROR(scope.Finish());
  if (is_outermost()) RestoreOrder(forward_);
  return {};
}

}  // namespace tensord::compiler::attention
