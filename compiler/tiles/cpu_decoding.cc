// Attention of a few queries on a CPU. Lanes run along the depth, so keys and values are used as
// they are read. Each query in turn takes a tile, which the cache then has for the others.
#include <limits>
#include <numeric>

#include "compiler/tiles/attention_kernel.h"
#include "compiler/tiles/cpu_vectors.h"

namespace tensord::compiler {
namespace {

using hlo::Opcode;

class CpuDecoding {
 public:
  CpuDecoding(KernelFunction& function, const Machine& machine, AttentionTask& task)
      : nest_(function.nest()),
        ir_(nest_.ir()),
        task_(task),
        sizes_(task.sizes()),
        math_(task.values().elementwise()),
        arrays_(task.values().arrays()),
        tile_(static_cast<int>(task.spec().streamed_tile)),
        value_lanes_(static_cast<int>(sizes_.depths[1])),
        lanes_(static_cast<int>(std::gcd(sizes_.depths[0], machine.target().vector_bytes / 4))),
        logits_(NewStackArray(ir_, ir_.getFloatTy(), tile_)),
        factors_(NewStackArray(ir_, ir_.getFloatTy(), tile_)),
        sums_(NewStackArray(ir_, ir_.getFloatTy(), sizes_.held * value_lanes_)),
        largest_(NewStackArray(ir_, ir_.getFloatTy(), sizes_.held)),
        totals_(NewStackArray(ir_, ir_.getFloatTy(), sizes_.held)) {}

  void Emit() {
    nest_.Loop(sizes_.held, [&](Expr row) {
      arrays_.Store(sums_, SumsOf(row), Number(0));
      arrays_.Store(largest_, row, Number(kNoLogit));
      arrays_.Store(totals_, row, Number(0));
    });
    task_.ForEachEntry([&](Value entry) {
      const Expr first_key = task_.FirstStreamed(entry);
      nest_.Loop(sizes_.held, [&](Expr row) {
        nest_.Loop(tile_ / lanes_, [&](Expr block) { Score(entry, row, first_key, block); });
        AddValues(row, first_key, Exponentiate(row));
      });
    });
    nest_.Loop(sizes_.held, [&](Expr row) {
      Value total = arrays_.Load(totals_, row);
      Value sums = arrays_.Load(sums_, SumsOf(row));
      task_.StoreStatistics(row, arrays_.Load(largest_, row), total);
      task_.StoreSum(0, row, Lane(value_lanes_),
                     task_.spec().splits == 1 ? Compute(Opcode::kDivide, {sums, total}) : sums);
    });
  }

 private:
  static constexpr double kNoLogit = -std::numeric_limits<double>::infinity();

  Expr Lane(int lanes) { return nest_.pool().Lane(lanes); }
  Expr SumsOf(Expr row) { return row * value_lanes_ + Lane(value_lanes_); }
  Value Number(double value) { return llvm::ConstantFP::get(ir_.getFloatTy(), value); }
  Value Compute(Opcode opcode, const Values& operands) const {
    return math_.Unrounded(opcode, ElementType::kF32, operands);
  }
  Value Read(const hlo::Instruction& view, Expr row, Expr column) {
    return math_.formats().Widen(view.type(),
                                 task_.values().Emit(view, {task_.item(), row, column}));
  }

  // The logits of one vector of keys.
  void Score(Value entry, Expr row, Expr first_key, Expr block) {
    const Expr first = first_key + block * lanes_;
    std::vector<llvm::AllocaInst*> slots(lanes_);
    for (llvm::AllocaInst*& slot : slots) {
      slot = ir_.NewSlot(WithLanes(ir_.getFloatTy(), lanes_));
      ir_.CreateStore(ir_.Spread(Number(0), lanes_), slot);
    }
    nest_.Loop(sizes_.depths[0] / lanes_, [&](Expr step) {
      const Expr column = step * lanes_ + Lane(lanes_);
      Value query = Read(task_.held(0), row, column);
      for (int i = 0; i < lanes_; ++i) {
        Value key = Read(task_.streamed(0), task_.Clamped(first + i, sizes_.streamed), column);
        ir_.CreateStore(Compute(Opcode::kMultiplyAdd, {query, key, ir_.Get(slots[i])}), slots[i]);
      }
    });
    Values parts;
    for (llvm::AllocaInst* slot : slots) parts.push_back(ir_.Get(slot));
    Value scores = SumsOfLanes(ir_, parts);

    task_.ForFunctionOf(entry, [&](const hlo::Computation& function, bool has_tail) {
      const Expr keys = first + Lane(lanes_);
      Values arguments = {scores, scores};
      for (const hlo::Instruction* view : task_.further()) {
        arguments.push_back(
            task_.values().Emit(*view, {task_.item(), row, task_.Clamped(keys, sizes_.streamed)}));
      }
      const Values results = math_.Apply(function, arguments);
      Value logits = ir_.Spread(results[0], lanes_);
      if (has_tail) {
        logits = ir_.CreateSelect(nest_.Holds({keys, 0, sizes_.streamed - 1}), logits,
                                  ir_.Spread(Number(kNoLogit), lanes_));
      }
      arrays_.Store(logits_, block * lanes_ + Lane(lanes_), logits);
      if (task_.spec().dropout) arrays_.Store(factors_, block * lanes_ + Lane(lanes_), results[1]);
    });
  }

  Value Fold(Opcode opcode, Value vector) {
    for (int half = LanesOf(vector) / 2; half >= 1; half /= 2) {
      vector = Compute(opcode, {ir_.Lanes(vector, 0, half), ir_.Lanes(vector, half, half)});
    }
    return vector;
  }

  // One step of a running softmax. Weights take the place of the logits, and the result is the
  // factor for all that was summed before.
  Value Exponentiate(Expr row) {
    Value logits = arrays_.Load(logits_, Lane(tile_));
    Value before = arrays_.Load(largest_, row);
    Value largest = Compute(Opcode::kMaximum, {before, Fold(Opcode::kMaximum, logits)});
    arrays_.Store(largest_, row, largest);
    Value shift =
        ir_.CreateSelect(ir_.CreateFCmpOEQ(largest, Number(kNoLogit)), Number(0), largest);
    Value scale = Compute(Opcode::kExp, {ir_.CreateFSub(before, shift)});
    Value weights = Compute(Opcode::kExp, {Compute(Opcode::kSubtract, {logits, shift})});
    arrays_.Store(totals_, row,
                  Compute(Opcode::kMultiplyAdd,
                          {arrays_.Load(totals_, row), scale, Fold(Opcode::kAdd, weights)}));
    if (task_.spec().dropout)
      weights = ir_.CreateFMul(weights, arrays_.Load(factors_, Lane(tile_)));
    arrays_.Store(logits_, Lane(tile_), weights);
    return scale;
  }

  // A key and its value are far from the next ones, beyond those of the other heads.
  void Prefetch(Expr key) {
    constexpr int64_t kLineBytes = 64;
    for (const int i : {0, 1}) {
      const hlo::Instruction& view = task_.streamed(i);
      for (int64_t column = 0; column < sizes_.depths[i];
           column += kLineBytes / ByteWidth(view.type())) {
        const Index at = {task_.item(), task_.Clamped(key, sizes_.streamed),
                          nest_.pool().Constant(column)};
        PrefetchLine(ir_, task_.values().Locate(view, at));
      }
    }
  }

  void AddValues(Expr row, Expr first_key, Value scale) {
    llvm::AllocaInst* sums = ir_.NewSlot(WithLanes(ir_.getFloatTy(), value_lanes_));
    ir_.CreateStore(Compute(Opcode::kMultiply, {arrays_.Load(sums_, SumsOf(row)), scale}), sums);
    nest_.Loop(tile_, [&](Expr i) {
      nest_.IfBelow(first_key + i, sizes_.streamed, [&](Expr key) {
        nest_.If(nest_.Holds({row, 0, 0}), [&] { Prefetch(key + tile_); });
        Value value = Read(task_.streamed(1), key, Lane(value_lanes_));
        ir_.CreateStore(
            Compute(Opcode::kMultiplyAdd, {arrays_.Load(logits_, i), value, ir_.Get(sums)}), sums);
      });
    });
    arrays_.Store(sums_, SumsOf(row), ir_.Get(sums));
  }

  Nest& nest_;
  Ir& ir_;
  AttentionTask& task_;
  const AttentionSizes& sizes_;
  const Elementwise& math_;
  ArrayAccess& arrays_;
  int tile_;
  int value_lanes_;
  int lanes_;  // Along the keys' depth.

  // Of one query and one tile.
  Array logits_;
  Array factors_;
  // Of each query.
  Array sums_;
  Array largest_;
  Array totals_;
};

}  // namespace

void EmitCpuDecoding(KernelFunction& function, const Machine& machine, AttentionTask& task) {
  CpuDecoding(function, machine, task).Emit();
}

}  // namespace tensord::compiler
