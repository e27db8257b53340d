// Vector lanes run along the held rows, so that a softmax needs no shuffle and every product is the
// same register tile: numbers of a streamed array, each times a few vectors. All tiles are f32 on
// the stack.
#include <algorithm>
#include <limits>
#include <vector>

#include "compiler/index/dims.h"
#include "compiler/tiles/attention_kernel.h"
#include "compiler/tiles/cpu_vectors.h"

namespace tensord::compiler {
namespace {

using hlo::Instruction;
using hlo::Opcode;

constexpr double kLowest = -std::numeric_limits<double>::infinity();
constexpr int64_t kRegisterRows = 6;  // Their accumulators nearly fill the registers.

class CpuAttention {
 public:
  CpuAttention(KernelFunction& function, const Machine& machine, AttentionTask& task)
      : nest_(function.nest()),
        ir_(nest_.ir()),
        task_(task),
        spec_(task.spec()),
        sizes_(task.sizes()),
        math_(task.values().elementwise()),
        arrays_(task.values().arrays()),
        width_(static_cast<int>(spec_.held_tile)),
        tile_lanes_(std::min(ContractionLanes(machine.target(), 4), width_)),
        register_lanes_(machine.target().vector_bytes / 4) {}

  void Emit() {
    for (int64_t i = 0; i < 2; ++i) {
      streamed_.push_back(
          NewStackArray(ir_, ir_.getFloatTy(), spec_.streamed_tile * sizes_.depths[i]));
      scores_.push_back(NewStackArray(ir_, ir_.getFloatTy(), spec_.streamed_tile * width_));
    }
    for (int64_t i = 0; i < spec_.products; ++i) held_.push_back(PackHeld(task_.held(i)));
    for (const int64_t array : spec_.weighed) sums_.push_back(FilledRows(sizes_.depths[array], 0));
    largest_ = FilledRows(1, kLowest);
    totals_ = FilledRows(1, 0);
    scales_ = FilledRows(1, 1);

    task_.ForEachEntry([&](Value entry) { VisitTile(entry); });
    StoreResults();
  }

 private:
  Expr Zero() { return nest_.pool().Constant(0); }
  Value Filled(int lanes, double value) {
    return llvm::ConstantFP::get(WithLanes(ir_.getFloatTy(), lanes), value);
  }
  Value Compute(Opcode opcode, const Values& operands) const {
    return math_.Unrounded(opcode, ElementType::kF32, operands);
  }

  // These are for arrays whose rows have one number for each held row.
  Value LoadRow(const Array& array, Expr row) {
    return arrays_.Load(array, row * width_ + nest_.pool().Lane(width_));
  }
  void StoreRow(const Array& array, Expr row, Value value) {
    arrays_.Store(array, row * width_ + nest_.pool().Lane(width_), value);
  }
  Array FilledRows(int64_t rows, double value) {
    const Array array = NewStackArray(ir_, ir_.getFloatTy(), rows * width_);
    nest_.Loop(rows, [&](Expr row) { StoreRow(array, row, Filled(width_, value)); });
    return array;
  }

  // Calls `use` with the f32 values of `count` rows, a vector at a time. Those past the end are
  // zeros.
  void ReadRows(const Instruction& view, Expr first, int64_t count,
                absl::FunctionRef<void(Expr row, Expr column, Value)> use) {
    const int64_t rows = view.dims()[1];
    ForEachVector(nest_, {count, view.dims()[2]}, 2 * register_lanes_, [&](const Index& at) {
      const Expr row = first + at[0];
      Value value = math_.formats().Widen(
          view.type(), task_.values().Emit(view, {task_.item(), task_.Clamped(row, rows), at[1]}));
      if (row.facts().max >= rows) {
        value = ir_.CreateSelect(nest_.Holds({row, 0, rows - 1}), value, Filled(LanesOf(value), 0));
      }
      use(at[0], at[1], value);
    });
  }

  // As [depth, held].
  Array PackHeld(const Instruction& view) {
    const Array packed = NewStackArray(ir_, ir_.getFloatTy(), view.dims()[2] * width_);
    ReadRows(view, task_.first_held(), width_, [&](Expr row, Expr column, Value value) {
      arrays_.Store(packed, column * width_ + row, value);
    });
    return packed;
  }

  // out[i] = start(i) + the sum over k of number(i, k) * right[k], for rows of `out` and `right`.
  void Multiply(const Array& out, const Array& right, absl::FunctionRef<Value(Expr, Expr)> number,
                absl::FunctionRef<Value(Expr position, Expr lanes)> start) {
    const int64_t rows = out.count / width_;
    nest_.Loop(width_ / tile_lanes_, [&](Expr part) {
      const Expr lanes = part * tile_lanes_ + nest_.pool().Lane(tile_lanes_);
      const auto tile = [&](Expr first, int64_t count) {
        std::vector<llvm::AllocaInst*> totals;
        for (int64_t i = 0; i < count; ++i) {
          Value initial = start((first + i) * width_ + lanes, lanes);
          ir_.CreateStore(initial, totals.emplace_back(ir_.NewSlot(initial->getType())));
        }
        nest_.Loop(count > 0 ? right.count / width_ : 0, [&](Expr k) {
          Value vector = arrays_.Load(right, k * width_ + lanes);
          for (int64_t i = 0; i < count; ++i) {
            ir_.CreateStore(
                Compute(Opcode::kMultiplyAdd, {number(first + i, k), vector, ir_.Get(totals[i])}),
                totals[i]);
          }
        });
        for (int64_t i = 0; i < count; ++i)
          arrays_.Store(out, (first + i) * width_ + lanes, ir_.Get(totals[i]));
      };
      nest_.Loop(rows / kRegisterRows,
                 [&](Expr block) { tile(block * kRegisterRows, kRegisterRows); });
      tile(nest_.pool().Constant(rows / kRegisterRows * kRegisterRows), rows % kRegisterRows);
    });
  }

  void VisitTile(Value entry) {
    const Expr first_row = task_.FirstStreamed(entry);
    for (int64_t i = 0; i < 2; ++i) {
      ReadRows(task_.streamed(i), first_row, spec_.streamed_tile,
               [&](Expr row, Expr column, Value value) {
                 arrays_.Store(streamed_[i], row * sizes_.depths[i] + column, value);
               });
    }
    const auto element = [&](int64_t array, Expr row, Expr column) {
      return arrays_.Load(streamed_[array], row * sizes_.depths[array] + column);
    };
    for (int64_t i = 0; i < spec_.products; ++i) {
      Multiply(
          scores_[i], held_[i], [&](Expr row, Expr column) { return element(i, row, column); },
          [&](Expr, Expr) { return Filled(tile_lanes_, 0); });
    }
    Value before = LoadRow(largest_, Zero());
    task_.ForFunctionOf(entry, [&](const hlo::Computation& function, bool has_tail) {
      nest_.Loop(spec_.streamed_tile, [&](Expr row) { Weigh(function, first_row, row, has_tail); });
    });
    if (spec_.softmax) Exponentiate(before);
    for (size_t i = 0; i < sums_.size(); ++i) {
      Multiply(
          sums_[i], scores_[i],
          [&](Expr column, Expr row) { return element(spec_.weighed[i], row, column); },
          [&](Expr position, Expr lanes) {
            Value sum = arrays_.Load(sums_[i], position);
            return spec_.softmax ? ir_.CreateFMul(sum, arrays_.Load(scales_, lanes)) : sum;
          });
    }
  }

  // The weights of one streamed row take the place of its products.
  void Weigh(const hlo::Computation& function, Expr first_row, Expr row, bool has_tail) {
    const Index index = {task_.item(),
                         task_.Clamped(task_.first_held() + nest_.pool().Lane(width_), sizes_.held),
                         task_.Clamped(first_row + row, sizes_.streamed)};
    Values arguments = {LoadRow(scores_[0], row), LoadRow(scores_[spec_.products - 1], row)};
    for (const Instruction* view : task_.further())
      arguments.push_back(task_.values().Emit(*view, index));
    const Values results = math_.Apply(function, arguments);
    for (size_t i = 0; i < results.size(); ++i) {
      Value weights = ir_.Spread(results[i], width_);
      if (has_tail) {
        weights = ir_.CreateSelect(nest_.Holds({first_row + row, 0, sizes_.streamed - 1}), weights,
                                   Filled(width_, spec_.softmax && i == 0 ? kLowest : 0));
      }
      StoreRow(scores_[i], row, weights);
      if (!spec_.softmax || i > 0) continue;
      // A NaN need not win here: it reaches the sums by itself.
      Value largest = LoadRow(largest_, Zero());
      StoreRow(largest_, Zero(),
               ir_.CreateSelect(ir_.CreateFCmpOGT(weights, largest), weights, largest));
    }
  }

  // One step of a running softmax: all that was summed so far is scaled to the new largest logit.
  void Exponentiate(Value largest_before) {
    Value largest = LoadRow(largest_, Zero());
    Value shift = ir_.CreateSelect(ir_.CreateFCmpOEQ(largest, Filled(width_, kLowest)),
                                   Filled(width_, 0), largest);
    Value scale = Compute(Opcode::kExp, {ir_.CreateFSub(largest_before, shift)});
    StoreRow(scales_, Zero(), scale);
    StoreRow(totals_, Zero(), ir_.CreateFMul(LoadRow(totals_, Zero()), scale));
    nest_.Loop(spec_.streamed_tile, [&](Expr row) {
      Value weights = Compute(Opcode::kExp, {ir_.CreateFSub(LoadRow(scores_[0], row), shift)});
      StoreRow(totals_, Zero(), ir_.CreateFAdd(LoadRow(totals_, Zero()), weights));
      if (spec_.dropout) weights = ir_.CreateFMul(weights, LoadRow(scores_[1], row));
      StoreRow(scores_[0], row, weights);
    });
  }

  void StoreResults() {
    nest_.Loop(width_, [&](Expr lane) {
      nest_.IfBelow(task_.first_held() + lane, sizes_.held, [&](Expr row) {
        Value total = arrays_.Load(totals_, lane);
        if (spec_.softmax) task_.StoreStatistics(row, arrays_.Load(largest_, lane), total);
        for (int64_t i = 0; i < std::ssize(sums_); ++i) {
          ForEachVector(
              nest_, {sums_[i].count / width_}, register_lanes_, [&](const Index& column) {
                Value sum = arrays_.Load(sums_[i], column[0] * width_ + lane);
                task_.StoreSum(i, row, column[0],
                               spec_.softmax ? Compute(Opcode::kDivide, {sum, total}) : sum);
              });
        }
      });
    });
  }

  Nest& nest_;
  Ir& ir_;
  AttentionTask& task_;
  const hlo::AttentionSpec& spec_;
  const AttentionSizes& sizes_;
  const Elementwise& math_;
  ArrayAccess& arrays_;
  int width_;  // The held rows.
  int tile_lanes_;
  int register_lanes_;

  std::vector<Array> held_;      // [depth, held].
  std::vector<Array> streamed_;  // [streamed, depth].
  std::vector<Array> scores_;    // [streamed, held]: products, and then weights.
  std::vector<Array> sums_;      // [depth, held].
  Array largest_;
  Array totals_;
  Array scales_;
};

}  // namespace

void EmitCpuAttention(KernelFunction& function, const Machine& machine, AttentionTask& task) {
  CpuAttention(function, machine, task).Emit();
}

}  // namespace tensord::compiler
