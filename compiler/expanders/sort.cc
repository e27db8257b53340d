// A sort finds the permutation of each row, then gathers every operand by it.
#include <absl/container/flat_hash_set.h>

#include "compiler/expanders/apply.h"
#include "compiler/expanders/arrays.h"
#include "compiler/expanders/comparator.h"
#include "compiler/expanders/expanders.h"
#include "compiler/expanders/ordering.h"
#include "compiler/index/op_facts.h"
#include "core/array/float_format.h"
#include "tensord/absl_status.h"

namespace tensord::compiler {
namespace expanders {
namespace {

// A comparator's arguments.
Exprs Interleaved(const Exprs& firsts, const Exprs& seconds) {
  Exprs arguments;
  for (size_t i = 0; i < firsts.size(); ++i) {
    arguments.insert(arguments.end(), {firsts[i], seconds[i]});
  }
  return arguments;
}

// As the second operand of an argsort does.
bool CountsAlong(Op op, int64_t axis) {
  if (op->opcode == Opcode::kIota) return op->number() == axis;
  return op->opcode == Opcode::kBroadcast && op->dimensions() == Dims{axis} &&
         CountsAlong(op->operand(0), 0) && op->operand(0)->dims()[0] > 1;
}

Exprs TakeEach(Exprs operands, Expr positions, int64_t axis) {
  for (Expr& operand : operands) {
    operand = CountsAlong(operand.op, axis) ? Convert(positions, operand.type())
                                            : TakeAlong(operand, positions, axis);
  }
  return operands;
}

// Unsigned keys, with the sorted axis last.
Exprs OrderedKeys(const hlo::Computation& comparator, const Exprs& operands, int64_t axis) {
  Exprs ordered;
  for (const SortKey& key : MatchSortKeys(comparator)) {
    const Expr value = Vectorize(comparator, key.value, Interleaved(operands, operands));
    const Expr bits = OrderedBits(value, key.total_order);
    ordered.push_back(MoveAxis(key.descending ? ~bits : bits, axis, -1));
  }
  return ordered;
}

// A radix sort is stable, so a lone operand can travel with its key in place of the position.
bool TravelsWithKey(const Exprs& operands, const Exprs& keys, const Target& target) {
  const int bits = BitWidth(operands[0].type());
  return operands.size() == 1 && bits >= 16 && bits <= 32 && keys.size() == 1 &&
         keys[0].type() == ElementType::kU32 &&
         (!target.is_gpu() || keys[0].dim(-1) > 1 << kSortTileBits);
}

Expr SortWithKey(Expr x, Expr key, int64_t axis) {
  const ElementType word = UnsignedType(BitWidth(x.type()));
  const Expr bits = Convert(BitcastConvert(MoveAxis(x, axis, -1), word), ElementType::kU64);
  const Expr sorted = Unary(Opcode::kSortKeys, (Convert(key, ElementType::kU64) << 32) | bits);
  return MoveAxis(BitcastConvert(Convert(sorted, word), x.type()), -1, axis);
}

// In each stage of a bitonic network, position i meets position i ^ mask. In this form the smaller
// element always goes first, so positions past the end act as infinities and can be left out.
std::vector<int32_t> BitonicMasks(int64_t length) {
  std::vector<int32_t> masks;
  for (int64_t half = 1; half < length; half *= 2) {
    masks.push_back(static_cast<int32_t>(2 * half - 1));
    for (int64_t step = half / 2; step > 0; step /= 2) masks.push_back(static_cast<int32_t>(step));
  }
  return masks;
}

Expr NetworkStage(const hlo::Computation& comparator, const Exprs& operands, int64_t axis,
                  Expr order, Expr mask) {
  const Expr here = Iota(*order.b, kIndexType, order.dims(), axis);
  const Expr flipped = here ^ mask;
  const Expr there = Select(flipped < order.dim(axis), flipped, here);
  const Expr other = TakeAlong(order, there, axis);
  const Exprs mine = TakeEach(operands, order, axis);
  const Exprs theirs = TakeEach(operands, other, axis);
  const Expr before = Apply(comparator, Interleaved(mine, theirs))[0];
  const Expr after = Apply(comparator, Interleaved(theirs, mine))[0];
  const Expr misplaced = after | (~before & (other < order));
  // Both of a pair follow the first one's verdict, so that no comparator can lose an element.
  return Select(TakeAlong(misplaced, Min(here, there), axis), other, order);
}

Expr OrderByNetwork(const hlo::Computation& comparator, const Exprs& operands, int64_t axis) {
  Builder& b = *operands[0].b;
  const Expr identity = Iota(b, kIndexType, operands[0].dims(), axis);
  const std::vector<int32_t> masks = BitonicMasks(identity.dim(axis));
  const Result<Literal> table = Literal::FromValues<int32_t>({std::ssize(masks)}, masks);
  if (!table.ok()) {
    b.Update(ToAbsl(table.status()));
    return identity;
  }
  const auto stage = [&](Expr trip, const Exprs& order, const Exprs& arrays) -> Exprs {
    const Expr mask = DynamicSlice({trip.b, trip.b->Constant(*table)}, 0, trip, 1);
    return {NetworkStage(comparator, arrays, axis, order[0], Reshape(mask, {}))};
  };
  return Loop(std::ssize(masks), {identity}, operands, stage)[0];
}

// As in argsort(argsort(x)), the one key of `sort` is each position along its axis once.
bool SortsByPermutation(const hlo::Instruction& sort) {
  if (sort.opcode != Opcode::kSort) return false;
  const int64_t axis = sort.get<hlo::SortSpec>().dimension;
  Op key = sort.operand(0);
  if (key->opcode != Opcode::kGetTupleElement || key->type() != kIndexType) return false;
  Op earlier = key->operand(0);
  if (earlier->opcode != Opcode::kSort || earlier->get<hlo::SortSpec>().dimension != axis ||
      !CountsAlong(earlier->operand(key->number()), axis)) {
    return false;
  }
  const std::vector<SortKey> keys = MatchSortKeys(*sort.called[0]);
  return !keys.empty() && !keys[0].descending && keys[0].value->opcode == Opcode::kParameter &&
         keys[0].value->number() == 0;
}

Expr InversePermutation(Expr order, int64_t axis) {
  Builder& b = *order.b;
  Builder overwrite(b.module(), "overwrite");
  overwrite.Parameter({kIndexType, {}});
  hlo::Computation* combiner = overwrite.Finish(overwrite.Parameter({kIndexType, {}}));
  const Dims others = OtherAxes(order.rank(), {axis});
  const hlo::Indexing indexing = {.collapsed_dims = {axis},
                                  .index_map = {axis},
                                  .operand_batching_dims = others,
                                  .indices_batching_dims = others,
                                  .index_vector_dim = order.rank(),
                                  .unique_indices = true};
  const Expr positions = Iota(b, kIndexType, order.dims(), axis);
  return {&b,
          b.Make(Opcode::kScatter, {positions.op, order.op, positions.op}, indexing, {combiner})};
}

Op ExpandSort(Builder& b, Op sort, bool by_permutation, const Target& target) {
  if (sort->opcode != Opcode::kSort || !CheckExpandable(b, sort)) return nullptr;
  Exprs operands = Wrap(b, sort->operands);
  const int64_t axis = sort->get<hlo::SortSpec>().dimension;
  const int64_t length = operands[0].dim(axis);
  if (operands[0].count() > 0 && length > 1) {
    if (!CheckIndexable(b, sort, length)) return nullptr;
    if (by_permutation) {
      return ShapedLike(sort, TakeEach(operands, InversePermutation(operands[0], axis), axis));
    }
    const hlo::Computation& comparator = *sort->called[0];
    const Exprs keys = OrderedKeys(comparator, operands, axis);
    if (TravelsWithKey(operands, keys, target)) {
      return ShapedLike(sort, {SortWithKey(operands[0], keys[0], axis)});
    }
    const Expr order = keys.empty() ? OrderByNetwork(comparator, operands, axis)
                                    : MoveAxis(StableOrder(keys), -1, axis);
    operands = TakeEach(operands, order, axis);
  }
  return ShapedLike(sort, operands);
}

}  // namespace
}  // namespace expanders

absl::StatusOr<bool> ExpandSorts(hlo::Module& module, const Job& job) {
  absl::flat_hash_set<hlo::Op> by_permutation;  // Found while the earlier sorts are still there.
  for (const auto& computation : module.computations) {
    for (const auto& op : computation->instructions) {
      if (expanders::SortsByPermutation(*op)) by_permutation.insert(op.get());
    }
  }
  return Rewrite(module, [&](hlo::Builder& b, hlo::Op op) {
    return expanders::ExpandSort(b, op, by_permutation.erase(op) > 0, job.target);
  });
}

}  // namespace tensord::compiler
