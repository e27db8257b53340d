// The indices and updates are cut inside the fused computation, so they are still never stored.
#include <algorithm>
#include <vector>

#include "compiler/cost/cost_model.h"
#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/lowering.h"
#include "compiler/schedule/schedule.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Computation;
using hlo::Op;
using hlo::Opcode;

constexpr double kRoundNanoseconds = 5e6;
constexpr double kGpuThreadNanoseconds = 500;  // For one update: it waits for memory each time.
constexpr ElementType kCounterType = ElementType::kS64;

Op ScatterOf(const Computation& fused) {
  Op hero = ResultsOf(fused)[0];
  if (hero->opcode == Opcode::kGetTupleElement) hero = hero->operand(0);
  return hero->opcode == Opcode::kScatter ? hero : nullptr;
}

// A scatter's axes, arranged so that the windows of each batch item form one list: the indices are
// [batch..., list, vector], and the updates [batch..., list, window...].
class WindowList {
 public:
  explicit WindowList(const hlo::Instruction& scatter) : spec_(scatter.get<hlo::Indexing>()) {
    const hlo::Instruction& updates = *scatter.operands.back();
    const int64_t indices_rank = scatter.operand(DestinationCount(scatter))->rank();
    const Dims scattered = Complement(spec_.window_dims, updates.rank());
    const Dims vector =
        spec_.index_vector_dim < indices_rank ? Dims{spec_.index_vector_dim} : Dims();
    const Dims listed = Complement(Join(spec_.indices_batching_dims, vector), indices_rank);
    const auto in_updates = [&](Dims axes) {
      for (int64_t& axis : axes) axis = scattered[axis - (axis > spec_.index_vector_dim ? 1 : 0)];
      return axes;
    };
    indices_order_ = Join(spec_.indices_batching_dims, listed, vector);
    updates_order_ =
        Join(in_updates(spec_.indices_batching_dims), in_updates(listed), spec_.window_dims);
    batch_ = Pick(updates.dims(), in_updates(spec_.indices_batching_dims));
    length_ = Product(Pick(updates.dims(), in_updates(listed)));
    window_ = Pick(updates.dims(), spec_.window_dims);
  }

  int64_t length() const { return length_; }
  int64_t items() const { return Product(batch_); }

  // The same scatter, of only `count` windows from `first` on.
  Op Part(Builder& b, Op scatter, Op first, int64_t count) const {
    const int64_t axis = std::ssize(batch_);
    const auto cut = [&](Op x, const Dims& order, const Dims& minor) {
      Op list = b.Reshape(b.Transpose(x, order), Join(batch_, Dims{length_}, minor));
      std::vector<Op> starts(list->rank(), b.IntegerSplat(kCounterType, 0));
      starts[axis] = first;
      return b.DynamicSlice(list, starts, Join(batch_, Dims{count}, minor));
    };
    std::vector<Op> operands = scatter->operands;
    const auto indices = operands.begin() + DestinationCount(*scatter);
    *indices = cut(*indices, indices_order_, {std::ssize(spec_.index_map)});
    for (auto x = indices + 1; x != operands.end(); ++x) *x = cut(*x, updates_order_, window_);
    hlo::Indexing spec = spec_;
    spec.window_dims = Sequence(std::ssize(window_), axis + 1);
    spec.indices_batching_dims = Sequence(axis);
    spec.index_vector_dim = axis + 1;
    spec.unique_indices = count == 1;
    return b.Make(Opcode::kScatter, operands, spec, scatter->called);
  }

 private:
  hlo::Indexing spec_;
  Dims indices_order_;
  Dims updates_order_;
  Dims batch_;
  Dims window_;
  int64_t length_ = 0;
};

// Calls a copy of `fused` that applies `count` windows. The last operand says from which one on.
Op CallPart(Builder& outer, const Computation& fused, int64_t count,
            const std::vector<Op>& operands) {
  Computation* part = outer.module().Clone(fused);
  Op first = Builder(outer.module(), *part).Parameter({kCounterType, {}});
  std::ranges::rotate(part->instructions, part->instructions.end() - 1);
  outer.Update(Rewrite(outer.module(), *part, [&](Builder& b, Op op) {
                 return op->opcode == Opcode::kScatter ? WindowList(*op).Part(b, op, first, count)
                                                       : nullptr;
               }).status());
  RemoveUnused(*part);
  return outer.Make(Opcode::kFusion, operands, {}, {part});
}

// Calls a kernel that adds `step` to `counter`.
Op Advance(Builder& outer, Op counter, int64_t step) {
  Builder b(outer.module(), "advance");
  Computation* fused =
      b.Finish(b.Add(b.Parameter(counter->shape), b.IntegerSplat(kCounterType, step)));
  outer.Update(b.status());
  return outer.Make(Opcode::kFusion, {counter}, {}, {fused});
}

std::vector<Op> ElementsOf(Builder& b, Op tuple) {
  std::vector<Op> elements;
  for (int64_t i = 0; i < std::ssize(tuple->shape.elements()); ++i) {
    elements.push_back(b.Element(tuple, i));
  }
  return elements;
}

// The loop's state is the fusion's operands, and then the number of the round's first window.
Op InRounds(Builder& outer, Op fusion, int64_t per_round, int64_t length) {
  const Computation& fused = *fusion->called[0];
  const int64_t rounds = (length - 1) / per_round;
  std::vector<Op> initial = fusion->operands;
  initial.push_back(outer.IntegerSplat(kCounterType, 0));
  Op state = outer.Tuple(initial);

  Builder test(outer.module(), "more_rounds");
  Computation* condition = test.Finish(
      test.Compare(hlo::Direction::kLt, ElementsOf(test, test.Parameter(state->shape)).back(),
                   test.IntegerSplat(kCounterType, rounds * per_round)));
  condition->trip_count = rounds;

  Builder body(outer.module(), "round");
  body.set_origin(fusion->origin);
  std::vector<Op> next = ElementsOf(body, body.Parameter(state->shape));
  Op updated = CallPart(body, fused, per_round, next);
  updated->name = fusion->name;
  Op scatter = ScatterOf(fused);
  const auto destination = [&](int64_t i) { return scatter->operand(i)->number(); };
  for (int64_t i = 0; i < DestinationCount(*scatter); ++i) {
    next[destination(i)] = updated->shape.is_array() ? updated : body.Element(updated, i);
  }
  next.back() = Advance(body, next.back(), per_round);
  body.Finish(body.Tuple(next));
  outer.Update(test.status());
  outer.Update(body.status());

  const std::vector<Op> final_state =
      ElementsOf(outer, outer.Make(Opcode::kWhile, {state}, {}, {condition, &body.computation()}));
  // The last part is never empty, so the result has the fusion's own form.
  return CallPart(outer, fused, length - rounds * per_round, final_state);
}

}  // namespace

absl::StatusOr<bool> ScatterInRounds(hlo::Module& module, const Job& job) {
  return RewriteSteps(module, [&](Builder& b, Op op) -> Op {
    Op scatter = op->opcode == Opcode::kFusion ? ScatterOf(*op->called[0]) : nullptr;
    if (scatter == nullptr || IsParallelScatter(*scatter, job.target)) return nullptr;
    const WindowList list(*scatter);
    // On a CPU each item of a batch is a task of its own.
    const double nanoseconds =
        job.target.is_gpu()
            ? kGpuThreadNanoseconds * static_cast<double>(ElementCount(*scatter->operands.back()))
            : EstimateNanoseconds(AnalyzeKernel(*op->called[0]), job.target) /
                  static_cast<double>(list.items());
    if (nanoseconds < 2 * kRoundNanoseconds || list.length() < 2) return nullptr;
    const double windows = static_cast<double>(list.length()) * kRoundNanoseconds / nanoseconds;
    return InRounds(b, op, std::max<int64_t>(static_cast<int64_t>(windows), 1), list.length());
  });
}

}  // namespace tensord::compiler
