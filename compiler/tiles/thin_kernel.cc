// A few rows times large matrices of weights, at the speed of the memory. Each thread computes its
// weights from what is stored, in registers, and hands them straight to the tensor cores. Those do
// not mind in which order the depth comes, so a thread takes neighbours, and takes the same of the
// rows. The warps of a block share channels, take turns along the depth, and add up at the end.
#include <algorithm>
#include <vector>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/tiles/tensor_cores.h"
#include "compiler/tiles/weight_words.h"

namespace tensord::compiler {
namespace {

constexpr double kBytesPerNanosecond = 15;  // Of one multiprocessor.
constexpr int64_t kBankPadding = 4;

struct ThinPart : WeightsPart {
  WarpTile tile;

  int64_t steps() const { return depth() / tile.depth(); }
  Dims tasks() const {
    return {spec().splits, CeilDivide(channels(), tile.channels), CeilDivide(rows(), tile.rows)};
  }
  // A lone row may be computed in the kernel too.
  bool computes_row() const { return input().opcode != hlo::Opcode::kParameter; }
  int64_t SharedSums(int64_t warps) const {
    return warps * tile.rows * (tile.channels + kBankPadding);
  }
  int64_t SharedBytes(int64_t warps) const {
    return 4 * SharedSums(warps) + (computes_row() ? depth() * ByteWidth(input().type()) : 0);
  }
};

// Weights do not depend on the kernel before, so they can be on their way while that one ends.
void PrefetchBlock(KernelFunction& function, const ThinPart& part, const Values& parameters,
                   int threads, int64_t earlier_tasks) {
  constexpr int64_t kMostBytes = 64 << 10;
  constexpr int64_t kLineBytes = 128;
  Nest& nest = function.nest();
  Ir& ir = nest.ir();
  const int64_t tasks = Product(part.tasks());
  Value number = ir.CreateSub(function.TaskNumber(), ir.getInt64(earlier_tasks));
  Value is_own = ir.CreateICmpULT(number, ir.getInt64(tasks));
  const Index task = Delinearize(
      nest.Bind(ir.CreateSelect(is_own, number, ir.getInt64(0)), tasks - 1), part.tasks());
  const Expr thread = nest.Bind(function.gpu()->ThreadId(ir), threads - 1);

  const WeightLayout& layout = part.tile.layout;
  const int64_t in_line = std::max<int64_t>(8 * kLineBytes / layout.bits, 1);
  const int64_t channel_step = layout.along_depth ? 1 : in_line;
  const int64_t depth_step = layout.along_depth ? in_line : 1;
  const int64_t across = CeilDivide(part.tile.channels, channel_step);
  const int64_t lines =
      std::min(across * CeilDivide(part.depth(), depth_step), kMostBytes / kLineBytes);
  WeightWords words(function, part, part.tile, parameters);
  for (int64_t first = 0; first < lines; first += threads) {
    const Expr line = thread + first;
    words.Prefetch(task[1] * part.tile.channels + line % across * channel_step,
                   task[0] * part.depth() + line / across * depth_step,
                   ir.CreateAnd(nest.Holds({line, 0, lines - 1}), is_own));
  }
}

class ThinProduct {
 public:
  ThinProduct(KernelFunction& function, const ThinPart& part, const Values& parameters, int warps,
              Expr worker)
      : function_(function),
        nest_(function.nest()),
        ir_(nest_.ir()),
        part_(part),
        tile_(part.tile),
        warps_(warps),
        thread_(worker % (32 * warps)),
        words_(function, part, tile_, parameters),
        values_(words_.values()),
        formats_(values_.elementwise().formats()),
        cores_(function, thread_, 32 * warps, part.input().type(), false),
        team_(nest_, 8, *function.gpu(), 32 * warps, thread_) {
    const Index task = Delinearize(worker / (32 * warps), part.tasks());
    split_ = task[0];
    first_channel_ = task[1] * tile_.channels;
    first_row_ = task[2] * tile_.rows;
  }

  void Emit() {
    if (part_.computes_row()) ComputeRow();
    for (int64_t i = 0; i < tile_.channels / 16; ++i) {
      llvm::Type* type = WithLanes(ir_.getFloatTy(), static_cast<int>(tile_.rows / 2));
      ir_.CreateStore(llvm::Constant::getNullValue(type), sums_.emplace_back(ir_.NewSlot(type)));
    }
    nest_.Loop(CeilDivide(part_.steps(), warps_), [&](Expr turn) {
      nest_.IfBelow(turn * warps_ + thread_ / 32, part_.steps(), [&](Expr step) { Step(step); });
    });
    AddUpAndStore();
    // Left to itself, the assembler saves registers by keeping fewer loads under way.
    cores_.ExpectBlocksPerUnit(warps_ > 4 ? 2 : 3);
  }

 private:
  Expr Group() const { return thread_ % 32 / 4; }
  // A thread has two channels of each tile of 16.
  int64_t ChannelStride() const { return tile_.layout.along_depth ? 8 : 1; }
  Expr OwnChannel(int64_t i) const { return Group() * (8 / ChannelStride()) + i * ChannelStride(); }

  // Every block computes its split's range of the row into shared memory. One of them also stores
  // the values on the way that later steps need.
  void ComputeRow() {
    const ElementType type = part_.input().type();
    const Expr zero = nest_.pool().Constant(0);
    values_.EnterRow(zero, team_);
    row_ = {
        ir_.CreateConstGEP1_64(ir_.getFloatTy(), cores_.shared_memory(), part_.SharedSums(warps_)),
        formats_.MemoryType(type), part_.depth()};
    team_.ForEach({part_.depth()}, [&](const Index& at) {
      const Expr depth = split_ * part_.depth() + at[0];
      values_.arrays().Store(row_, at[0],
                             formats_.ToMemory(type, values_.Emit(part_.input(), {zero, depth})));
      for (int64_t i = part_.spec().products;
           part_.number == 0 && i < std::ssize(part_.op.shape.elements()); ++i) {
        const WeightsPart further = {part_.op, i};
        Value value = formats_.ToMemory(further.result().element_type(),
                                        values_.Emit(further.weights(), {zero, depth}));
        nest_.If(nest_.Holds({first_channel_, 0, 0}), [&] {
          values_.arrays().Store(further.ResultArray(function_, formats_), depth, value);
        });
      }
    });
    function_.gpu()->Barrier(ir_);
  }

  Value ReadRow(Expr row, Expr depths) {
    if (!part_.computes_row()) return values_.Emit(part_.input(), {row, depths});
    return values_.arrays().Load(row_, depths - split_ * part_.depth());
  }

  void Step(Expr step) {
    std::vector<Values> weights(tile_.channels / 8);
    std::vector<Values> rows(tile_.rows / 8);
    for (int64_t run = 0; run < tile_.runs; ++run) {
      const Expr depth =
          split_ * part_.depth() + step * tile_.depth() + (thread_ % 4 + 4 * run) * tile_.run;
      const std::vector<Values> more =
          words_.OfChannels(first_channel_ + OwnChannel(0), ChannelStride(), depth);
      for (size_t i = 0; i < more.size(); ++i) weights[i].append(more[i]);
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        const Expr row = nest_.AtMost(first_row_ + Group() + 8 * i, part_.rows() - 1);
        rows[i].append(words_.OfRow([&](Expr depths) { return ReadRow(row, depths); }, depth));
      }
    }
    std::vector<Values> sums;
    for (llvm::AllocaInst* slot : sums_) sums.push_back(ScalarsOf(ir_, ir_.Get(slot)));
    for (size_t k = 0; k < rows[0].size(); k += 2) {
      for (size_t tile = 0; tile < sums.size(); ++tile) {
        const Values& upper = weights[2 * tile];
        const Values& lower = weights[2 * tile + 1];
        for (int64_t i = 0; i < std::ssize(rows); ++i) {
          cores_.MultiplyInWarp(sums[tile], i, {upper[k], lower[k], upper[k + 1], lower[k + 1]},
                                rows[i][k], rows[i][k + 1]);
        }
      }
    }
    for (size_t tile = 0; tile < sums.size(); ++tile)
      ir_.CreateStore(ir_.Pack(sums[tile]), sums_[tile]);
  }

  void AddUpAndStore() {
    ArrayAccess& arrays = values_.arrays();
    const Array shared = {cores_.shared_memory(), ir_.getFloatTy(), part_.SharedSums(warps_)};
    const auto place = [&](Expr warp, Expr row, Expr channel) {
      return (warp * tile_.rows + row) * (tile_.channels + kBankPadding) + channel;
    };
    for (int64_t tile = 0; tile < std::ssize(sums_); ++tile) {
      const Values sums = ScalarsOf(ir_, ir_.Get(sums_[tile]));
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        arrays.Store(
            shared,
            place(thread_ / 32, cores_.Column(i / 4) + i % 2, OwnChannel(2 * tile + i / 2 % 2)),
            sums[i]);
      }
    }
    function_.gpu()->Barrier(ir_);

    const Shape& shape = part_.result();
    const Array result = part_.ResultArray(function_, formats_);
    const int64_t count = std::min(part_.rows(), tile_.rows) * tile_.channels;
    for (int64_t first = 0; first < count; first += int64_t{32} * warps_) {
      nest_.IfBelow(thread_ + first, count, [&](Expr element) {
        const Index at = Delinearize(element, {count / tile_.channels, tile_.channels});
        Value sum = arrays.Load(shared, place(nest_.pool().Constant(0), at[0], at[1]));
        for (int warp = 1; warp < warps_; ++warp) {
          sum = ir_.CreateFAdd(
              sum, arrays.Load(shared, place(nest_.pool().Constant(warp), at[0], at[1])));
        }
        nest_.IfBelow(first_row_ + at[0], part_.rows(), [&](Expr row) {
          nest_.IfBelow(first_channel_ + at[1], part_.channels(), [&](Expr channel) {
            arrays.Store(result, Linearize(nest_.pool(), {split_, row, channel}, shape.dims()),
                         formats_.ToMemory(shape.element_type(), sum));
          });
        });
      });
    }
  }

  KernelFunction& function_;
  Nest& nest_;
  Ir& ir_;
  const ThinPart& part_;
  const WarpTile& tile_;
  int warps_;
  Expr thread_;
  WeightWords words_;
  ValueEmitter& values_;
  const Formats& formats_;
  TensorCores cores_;
  RowTeam team_;
  Expr split_;
  Expr first_channel_;
  Expr first_row_;
  Array row_;                            // If it is computed.
  std::vector<llvm::AllocaInst*> sums_;  // A fragment [channels, rows] for each 16 channels.
};

}  // namespace

Kernel EmitThinProduct(llvm::Module& module, const Machine& machine, const std::string& symbol,
                       const hlo::Instruction& op) {
  std::vector<ThinPart> parts;
  int64_t steps = 1;
  for (int64_t i = 0; i < op.get<hlo::WeightsProductSpec>().products; ++i) {
    ThinPart& part = parts.emplace_back(ThinPart{{op, i}, {}});
    part.tile = WarpTileFor(WeightsKernel::kThin, part.weights(), part.rows(), part.depth(),
                            machine.target());
    steps = std::max(steps, part.steps());
  }
  const int most_warps = parts[0].rows() > 16 ? 4 : 8;
  const int warps =
      parts[0].computes_row() ? most_warps : static_cast<int>(std::min<int64_t>(steps, most_warps));
  KernelFunction function(module, machine, symbol,
                          static_cast<int>(op.operands.size() + op.shape.elements().size()),
                          32 * warps);
  const Values parameters = function.ConstantBuffers(static_cast<int>(op.operands.size()));
  int64_t tasks = 0;
  for (const ThinPart& part : parts) {
    if (machine.target().overlaps_kernels || part.computes_row()) {
      PrefetchBlock(function, part, parameters, 32 * warps, tasks);
    }
    tasks += Product(part.tasks());
  }
  if (parts.size() > 1) function.ExpectSeveralBodies();
  int64_t shared_bytes = 0;
  double bytes = 0;
  for (const ThinPart& part : parts) {
    function.ForEachWorker(Product(part.tasks()) * 32 * warps, [&](Expr worker) {
      ThinProduct(function, part, parameters, warps, worker).Emit();
    });
    shared_bytes = std::max(shared_bytes, part.SharedBytes(warps));
    bytes += 2.0 * static_cast<double>(ElementCount(part.weights()) * part.tasks()[2]);
  }
  Kernel kernel = function.Finish(bytes / kBytesPerNanosecond);
  kernel.shared_bytes = static_cast<int32_t>(shared_bytes);
  return kernel;
}

}  // namespace tensord::compiler
