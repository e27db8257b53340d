// A block holds its rows in shared memory, 16 for each warp. The streamed tiles pass through two
// stages: while one is used, the next is on its way. Scores and sums never leave the registers.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <vector>

#include "compiler/index/dims.h"
#include "compiler/tiles/attention_kernel.h"
#include "compiler/tiles/tensor_cores.h"

namespace tensord::compiler {
namespace {

using hlo::Instruction;
using hlo::Opcode;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr int64_t kRegistersPerUnit = 65536;
constexpr int64_t kMaxStagedValues = 4;

// Whether a view [batch, held, streamed] differs along this axis.
bool VariesAlong(const Instruction& view, int64_t axis) {
  ExprPool pool;
  Index index;
  for (int64_t i = 0; i < view.rank(); ++i) {
    index.push_back(pool.Variable({.max = view.dims()[i] - 1, .levels = i == axis ? 1U : 0U}));
  }
  const auto read = [&](const Instruction& /*array*/, const Index& at, int64_t max) {
    return pool.Variable({.max = max, .levels = CombinedFacts(at).levels});
  };
  for (const Instruction* op = &view; IsView(*op); op = op->operand(0)) {
    index = ViewedIndex(pool, *op, index, read);
  }
  return CombinedFacts(index).levels != 0;
}

class GpuAttention {
 public:
  GpuAttention(KernelFunction& function, AttentionTask& task, Expr thread, bool use_wgmma)
      : nest_(function.nest()),
        ir_(nest_.ir()),
        machine_(*function.gpu()),
        task_(task),
        spec_(task.spec()),
        sizes_(task.sizes()),
        math_(ir_, machine_,
              sizes_.element_bytes == 2 ? Elementwise::Accuracy::kForWeights
                                        : Elementwise::Accuracy::kFull),
        type_(task.held(0).type()),
        thread_(thread),
        // wgmma cannot take the values of f32, whose rows run along the product's depth.
        use_wgmma_(use_wgmma && sizes_.element_bytes == 2),
        cores_(function, thread, static_cast<int>(2 * spec_.held_tile), type_, use_wgmma_) {}

  int64_t Emit() {
    LayOutSharedMemory();
    for (const int64_t array : spec_.weighed) {
      sums_.push_back(Variable(Filled(RoundUp(sizes_.depths[array], 16) / 2, 0)));
    }
    largest_ = Variable(Filled(2, kMinusInfinity));
    totals_ = Variable(Filled(2, 0));
    Value first = task_.FirstEntry();
    nest_.If(task_.IsVisited(first), [&] { VisitTiles(first); });
    StoreResults();

    const int64_t by_registers =
        kRegistersPerUnit / (2 * spec_.held_tile * AttentionRegisters(sizes_, spec_));
    const int64_t by_memory = machine_.target().shared_bytes / shared_bytes_;
    cores_.ExpectBlocksPerUnit(
        static_cast<int>(std::clamp<int64_t>(std::min(by_registers, by_memory), 1, 4)));
    return shared_bytes_;
  }

 private:
  llvm::AllocaInst* Variable(Value initial) {
    llvm::AllocaInst* slot = ir_.NewSlot(initial->getType());
    ir_.CreateStore(initial, slot);
    return slot;
  }

  Value Filled(int64_t lanes, double value) {
    return llvm::ConstantFP::get(WithLanes(ir_.getFloatTy(), static_cast<int>(lanes)), value);
  }

  Value Compute(Opcode opcode, const Values& operands) const {
    return math_.Unrounded(opcode, ElementType::kF32, operands);
  }

  // The held tiles, the stages of streamed tiles, and the stages of staged values.
  void LayOutSharedMemory() {
    for (int64_t i = 0; i < spec_.products; ++i) {
      held_.push_back({cores_.SharedAddress(shared_bytes_), spec_.held_tile, sizes_.depths[i]});
      shared_bytes_ += SharedTileBytes(spec_.held_tile, sizes_.depths[i], sizes_.element_bytes);
    }
    for (const int64_t depth : sizes_.depths) {
      first_stage_.push_back(
          {cores_.SharedAddress(shared_bytes_ + stage_bytes_), spec_.streamed_tile, depth});
      stage_bytes_ += SharedTileBytes(spec_.streamed_tile, depth, sizes_.element_bytes);
    }
    shared_bytes_ += 2 * stage_bytes_;
    for (const Instruction* view : task_.further()) {
      const int64_t bytes = 2 * spec_.streamed_tile * ByteWidth(view->type());
      if (VariesAlong(*view, 1) || !VariesAlong(*view, 2) ||
          std::ssize(staged_) == kMaxStagedValues ||
          shared_bytes_ + bytes > machine_.target().shared_bytes) {
        continue;
      }
      Value base = ir_.CreateConstGEP1_64(ir_.getInt8Ty(), cores_.shared_memory(), shared_bytes_);
      staged_.emplace_back(
          view, Array{base, math_.formats().MemoryType(view->type()), 2 * spec_.streamed_tile});
      shared_bytes_ += bytes;
    }
  }

  SharedTile Streamed(int64_t array, Value stage) {
    SharedTile tile = first_stage_[array];
    tile.address = ir_.CreateAdd(tile.address, ir_.CreateMul(stage, ir_.getInt32(stage_bytes_)));
    return tile;
  }

  void StartCopy(const SharedTile& tile, const Instruction& view, Expr first_row, Value is_wanted) {
    const int64_t rows = view.dims()[1];
    cores_.StartCopy(tile, [&](Expr row, Expr column) -> TensorCores::Source {
      row = row + first_row;
      return {task_.values().Locate(view, {task_.item(), task_.Clamped(row, rows), column}),
              row.facts().max < rows ? is_wanted
                                     : ir_.CreateAnd(nest_.Holds({row, 0, rows - 1}), is_wanted)};
    });
  }

  void StartStreaming(Expr first_row, Value stage, Value is_wanted) {
    for (int64_t i = 0; i < 2; ++i) {
      StartCopy(Streamed(i, stage), task_.streamed(i), first_row, is_wanted);
    }
  }

  // Values that differ only by streamed row come through shared memory too. A thread loads one of
  // each early, and stores it once the tile's other work is done.
  Values LoadStaged(Expr first_row) {
    const Expr row = task_.Clamped(first_row + thread_ % spec_.streamed_tile, sizes_.streamed);
    Values loaded;
    for (const auto& [view, array] : staged_) {
      Value value = task_.values().Emit(*view, {task_.item(), nest_.pool().Constant(0), row});
      loaded.push_back(math_.formats().ToMemory(view->type(), value));
    }
    return loaded;
  }

  void StoreStaged(const Values& loaded, Expr stage) {
    nest_.IfBelow(thread_, spec_.streamed_tile, [&](Expr row) {
      for (size_t i = 0; i < loaded.size(); ++i) {
        task_.values().arrays().Store(staged_[i].second, stage * spec_.streamed_tile + row,
                                      loaded[i]);
      }
    });
  }

  void VisitTiles(Value first) {
    for (int64_t i = 0; i < spec_.products; ++i) {
      StartCopy(held_[i], task_.held(i), task_.first_held(), ir_.getTrue());
    }
    const Expr first_row = task_.FirstStreamed(first);
    StartStreaming(first_row, ir_.getInt32(0), ir_.getTrue());
    StoreStaged(LoadStaged(first_row), nest_.pool().Constant(0));
    llvm::AllocaInst* current = Variable(first);
    llvm::AllocaInst* following = Variable(task_.NextEntry(first));
    llvm::AllocaInst* current_stage = Variable(ir_.getInt32(0));
    cores_.FinishCopies();
    std::vector<TensorCores::Product> products;
    for (const SharedTile& tile : held_) products.push_back({.left = {tile}});
    nest_.Until([&] {
      Value entry = ir_.Get(current);
      Value next = ir_.Get(following);
      Value stage = ir_.Get(current_stage);
      Value next_stage = ir_.CreateXor(stage, 1);
      Value goes_on = task_.IsVisited(next);
      const Expr next_row = task_.FirstStreamed(next);
      for (int64_t i = 0; i < spec_.products; ++i) products[i].right = {Streamed(i, stage)};

      // wgmma works on while the copies are started.
      if (!use_wgmma_) StartStreaming(next_row, next_stage, goes_on);
      const Values running = cores_.Start(products);
      if (use_wgmma_) StartStreaming(next_row, next_stage, goes_on);
      const Values staged = LoadStaged(next_row);
      ir_.CreateStore(task_.NextEntry(next), following);
      const Values weights = WeightsOf(cores_.Finish(running), entry, stage);
      StoreStaged(staged, nest_.Bind(next_stage, 1));
      AddAllWeighted(weights, stage);
      cores_.FinishCopies();

      ir_.CreateStore(next, current);
      ir_.CreateStore(next_stage, current_stage);
      return ir_.CreateNot(goes_on);
    });
  }

  Values WeightsOf(Values products, Value entry, Value stage) {
    products.resize(2, products[0]);
    std::vector<llvm::AllocaInst*> slots(sums_.size() + (spec_.dropout ? 1 : 0));
    for (llvm::AllocaInst*& slot : slots) slot = ir_.NewSlot(products[0]->getType());
    const Expr first_row = task_.FirstStreamed(entry);
    const Expr stage_number = nest_.Bind(stage, 1);
    task_.ForFunctionOf(entry, [&](const hlo::Computation& function, bool has_tail) {
      const Values weights = Weigh(function, products, first_row, stage_number, has_tail);
      for (size_t i = 0; i < slots.size(); ++i) ir_.CreateStore(weights[i], slots[i]);
    });
    Values weights;
    for (llvm::AllocaInst* slot : slots) weights.push_back(ir_.Get(slot));
    if (spec_.softmax) weights[0] = Exponentiate(weights[0]);
    if (spec_.dropout) weights = {ir_.CreateFMul(weights[0], weights[1])};
    return weights;
  }

  void AddAllWeighted(Values weights, Value stage) {
    AddWeighted(weights, stage);
    if (!spec_.wide_weights) return;
    // What rounding took from each weight follows as a second one.
    for (Value& weight : weights) {
      weight = ir_.CreateFSub(weight,
                              math_.formats().Widen(type_, math_.formats().Round(type_, weight)));
    }
    AddWeighted(weights, stage);
  }

  // The function's results, as fragments.
  Values Weigh(const hlo::Computation& function, const Values& products, Expr first_row, Expr stage,
               bool has_tail) {
    std::vector<Values> fragments(function.root->operands.size());
    for (int pair = 0; 2 * pair < LanesOf(products[0]); ++pair) {
      const Expr column = cores_.Column(pair / 2) + nest_.pool().Lane(2);
      const Index index = {task_.item(),
                           task_.Clamped(task_.first_held() + cores_.Row(pair % 2), sizes_.held),
                           task_.Clamped(first_row + column, sizes_.streamed)};
      Values arguments = {ir_.Lanes(products[0], 2 * pair, 2), ir_.Lanes(products[1], 2 * pair, 2)};
      for (const Instruction* view : task_.further()) {
        const auto staged = std::ranges::find(staged_, view, &Staged::first);
        arguments.push_back(
            staged == staged_.end()
                ? task_.values().Emit(*view, index)
                : math_.formats().FromMemory(
                      view->type(), task_.values().arrays().Load(
                                        staged->second, stage * spec_.streamed_tile + column)));
      }
      const Values results = math_.Apply(function, arguments);
      for (size_t i = 0; i < fragments.size(); ++i) {
        Value result = ir_.Spread(results[i], 2);
        if (has_tail) {
          result =
              ir_.CreateSelect(nest_.Holds({first_row + column, 0, sizes_.streamed - 1}), result,
                               Filled(2, spec_.softmax && i == 0 ? kMinusInfinity : 0));
        }
        fragments[i].append({ir_.Lane(result, 0), ir_.Lane(result, 1)});
      }
    }
    Values weights;
    for (const Values& fragment : fragments) weights.push_back(ir_.Pack(fragment));
    return weights;
  }

  // A fragment with the two rows' values in all their columns.
  Value AlongRows(Value rows, int lanes) {
    llvm::SmallVector<int, 64> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) picks[lane] = lane / 2 % 2;
    return ir_.Shuffle(rows, picks);
  }

  // Combines this thread's part of each of its two rows.
  Value Fold(Opcode opcode, Value fragment) {
    for (int half = LanesOf(fragment) / 2; half >= 4; half /= 2) {
      fragment = Compute(opcode, {ir_.Lanes(fragment, 0, half), ir_.Lanes(fragment, half, half)});
    }
    return Compute(opcode, {ir_.Shuffle(fragment, {0, 2}), ir_.Shuffle(fragment, {1, 3})});
  }

  // Combines the parts of the four threads that share those rows.
  Value FoldThreads(Opcode opcode, Value rows) {
    for (const int distance : {1, 2}) {
      Value others = ir_.EachLane({rows}, [&](const Values& row) {
        return ir_.CreateBitCast(machine_.ShuffleXor(ir_, ir_.Bits(row[0]), distance, 32),
                                 ir_.getFloatTy());
      });
      rows = Compute(opcode, {rows, others});
    }
    return rows;
  }

  Value ShiftOf(Value largest) {
    return ir_.CreateSelect(ir_.CreateFCmpOEQ(largest, Filled(2, kMinusInfinity)), Filled(2, 0),
                            largest);
  }

  // Scales all that was summed so far to these new largest logits.
  void Rescale(Value largest) {
    Value scale = Compute(Opcode::kExp, {ir_.CreateFSub(ir_.Get(largest_), ShiftOf(largest))});
    ir_.CreateStore(largest, largest_);
    ir_.CreateStore(ir_.CreateFMul(ir_.Get(totals_), scale), totals_);
    Value sum = ir_.Get(sums_[0]);
    ir_.CreateStore(ir_.CreateFMul(sum, AlongRows(scale, LanesOf(sum))), sums_[0]);
  }

  // One step of a running softmax. Any shift gives the same result, so the old one stays until a
  // logit of the warp lies well above it.
  Value Exponentiate(Value logits) {
    constexpr double kMostExcess = 4;
    Value own = Fold(Opcode::kMaximum, logits);
    Value exceeds =
        ir_.CreateFCmpOGT(own, ir_.CreateFAdd(ir_.Get(largest_), Filled(2, kMostExcess)));
    Value any = machine_.Ballot(ir_, ir_.CreateOr(ir_.Lane(exceeds, 0), ir_.Lane(exceeds, 1)));
    nest_.If(ir_.CreateIsNotNull(any), [&] {
      Rescale(Compute(Opcode::kMaximum, {ir_.Get(largest_), FoldThreads(Opcode::kMaximum, own)}));
    });
    Value shift = ShiftOf(ir_.Get(largest_));
    Value weights =
        Compute(Opcode::kExp, {ir_.CreateFSub(logits, AlongRows(shift, LanesOf(logits)))});
    ir_.CreateStore(ir_.CreateFAdd(ir_.Get(totals_), Fold(Opcode::kAdd, weights)), totals_);
    return weights;
  }

  void AddWeighted(const Values& weights, Value stage) {
    std::vector<TensorCores::Product> additions;
    for (size_t i = 0; i < sums_.size(); ++i) {
      additions.push_back(
          {.sum = ir_.Get(sums_[i]),
           .left_words = cores_.WordsOfFragment(math_.formats().Round(type_, weights[i])),
           .right = {Streamed(spec_.weighed[i], stage), /*rows_are_depth=*/true}});
    }
    const Values sums = cores_.Finish(cores_.Start(additions));
    for (size_t i = 0; i < sums_.size(); ++i) ir_.CreateStore(sums[i], sums_[i]);
  }

  void StoreResults() {
    Values sums;
    for (llvm::AllocaInst* sum : sums_) sums.push_back(ir_.Get(sum));
    Value totals = spec_.softmax ? FoldThreads(Opcode::kAdd, ir_.Get(totals_)) : nullptr;
    if (spec_.softmax && spec_.splits == 1) {
      sums[0] = ir_.CreateFMul(sums[0],
                               AlongRows(ir_.CreateFDiv(Filled(2, 1), totals), LanesOf(sums[0])));
    }
    for (const int half : {0, 1}) {
      nest_.IfBelow(task_.first_held() + cores_.Row(half), sizes_.held, [&](Expr row) {
        for (int64_t i = 0; i < std::ssize(sums); ++i) {
          for (int group = 0; group < sizes_.depths[spec_.weighed[i]] / 8; ++group) {
            task_.StoreSum(i, row, cores_.Column(group) + nest_.pool().Lane(2),
                           ir_.Lanes(sums[i], 4 * group + 2 * half, 2));
          }
        }
        if (!spec_.softmax) return;
        nest_.If(nest_.Holds({thread_ % 4, 0, 0}), [&] {
          task_.StoreStatistics(row, ir_.Lane(ir_.Get(largest_), half), ir_.Lane(totals, half));
        });
      });
    }
  }

  using Staged = std::pair<const Instruction*, Array>;

  Nest& nest_;
  Ir& ir_;
  const GpuMachine& machine_;
  AttentionTask& task_;
  const hlo::AttentionSpec& spec_;
  const AttentionSizes& sizes_;
  Elementwise math_;
  ElementType type_;
  Expr thread_;
  bool use_wgmma_;
  TensorCores cores_;

  int64_t shared_bytes_ = 0;
  int64_t stage_bytes_ = 0;
  std::vector<SharedTile> held_;
  std::vector<SharedTile> first_stage_;
  std::vector<Staged> staged_;

  std::vector<llvm::AllocaInst*> sums_;
  // For the thread's two rows. Until the end, each thread has the total of its own columns.
  llvm::AllocaInst* largest_ = nullptr;
  llvm::AllocaInst* totals_ = nullptr;
};

}  // namespace

int64_t EmitGpuAttention(KernelFunction& function, AttentionTask& task, Expr thread,
                         bool use_wgmma) {
  return GpuAttention(function, task, thread, use_wgmma).Emit();
}

}  // namespace tensord::compiler
