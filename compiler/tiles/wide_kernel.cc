// Many rows times quantised weights, at the speed of the tensor cores. Those take the weights from
// registers, as their left operand, and the rows from a ring of stages in shared memory. While they
// work on half a slice of the depth, the threads compute the weights of the next half, from what
// they loaded a slice earlier.
#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "compiler/index/dims.h"
#include "compiler/tiles/assembly.h"
#include "compiler/tiles/tensor_cores.h"
#include "compiler/tiles/weight_words.h"

namespace tensord::compiler {
namespace {

constexpr int kWideThreads = 32 * kWideWarps;
// Half of the block may still read the slice before the current one.
constexpr int kRowSlicesAhead = kWideStages - 2;
constexpr int64_t kWeightSlicesAhead = 4;  // Into the second-level cache.

struct WidePart : WeightsPart {
  WarpTile tile;

  int64_t slices() const { return depth() / tile.depth(); }
  int64_t block_channels() const { return tile.channels * kWideWarps; }
  int64_t stage_bytes() const { return tile.rows * kWideSliceBytes; }
  Dims tasks() const {
    return {spec().splits, CeilDivide(rows(), tile.rows), CeilDivide(channels(), block_channels())};
  }
};

class WideProduct {
 public:
  WideProduct(KernelFunction& function, const WidePart& part, const Values& parameters,
              bool use_wgmma, Expr worker)
      : function_(function),
        nest_(function.nest()),
        ir_(nest_.ir()),
        part_(part),
        tile_(part.tile),
        thread_(worker % kWideThreads),
        words_(function, part, tile_, parameters),
        cores_(function, thread_, kWideThreads, part.input().type(), use_wgmma) {
    const Dims tasks = part.tasks();
    const Index task = Delinearize(worker / kWideThreads, {tasks[0], tasks[1] * tasks[2]});
    const auto [row_tile, channel_tile] = TileInCacheOrder(task[1], tasks[1], tasks[2]);
    split_ = task[0];
    first_row_ = row_tile * tile_.rows;
    first_channel_ = channel_tile * part.block_channels();
    own_channel_ = first_channel_ + thread_ / 4 * (tile_.channels / 8);
  }

  void Emit() {
    for (int slice = 0; slice < kRowSlicesAhead; ++slice) StartCopy(nest_.pool().Constant(slice));
    for (int64_t i = 0; i < tile_.channels / 16; ++i) {
      llvm::Type* type = WithLanes(ir_.getFloatTy(), static_cast<int>(tile_.rows / 2));
      ir_.CreateStore(llvm::Constant::getNullValue(type), sums_.emplace_back(ir_.NewSlot(type)));
    }
    // In a scope of its own, so that the same loads count as a slice's as do in the loop.
    nest_.If(ir_.getTrue(), [&] {
      for (int64_t run = 0; run < tile_.runs; ++run) LoadAhead(ir_.getInt32(0), run);
    });
    cores_.AwaitOwnCopies(kRowSlicesAhead - 1);
    MeetIfInHalf(1);
    nest_.Loop(part_.slices(), [&](Expr slice) { AddSlice(slice); });
    MeetIfInHalf(0);
    for (llvm::AllocaInst* sum : sums_) ir_.CreateStore(cores_.Finish({ir_.Get(sum)})[0], sum);
    cores_.FinishCopies();
    StoreSums();
  }

 private:
  // Past the end, the last slice again.
  Expr FirstDepth(Expr slice) {
    return split_ * part_.depth() + nest_.AtMost(slice, part_.slices() - 1) * tile_.depth();
  }

  SharedTile Stage(Expr slice) {
    Value offset = nest_.Materialize(slice % kWideStages * part_.stage_bytes(), ir_.getInt32Ty());
    return {ir_.CreateAdd(cores_.SharedAddress(0), offset), tile_.rows, tile_.depth()};
  }

  void StartCopy(Expr slice) {
    cores_.StartCopy(Stage(slice), [&](Expr row, Expr column) -> TensorCores::Source {
      const Index index = {nest_.AtMost(first_row_ + row, part_.rows() - 1),
                           FirstDepth(slice) + column};
      return {words_.values().Locate(part_.input(), index), ir_.getTrue()};
    });
    cores_.EndCopyGroup();
  }

  struct Run {
    std::vector<Values> words;  // For each of the thread's channels.
    // Those that do not depend on the slice are elsewhere, and none counts if there is a branch.
    std::vector<llvm::LoadInst*> loads;
  };

  Run Compute(Value slice, int64_t run) {
    // Nothing may be known of the number, so that every slice takes the same loads.
    auto* opaque = llvm::cast<llvm::Instruction>(ir_.CreateFreeze(slice));
    const Expr depth = FirstDepth(nest_.Bind(opaque, part_.slices()));
    const Expr quarter = thread_ % 4;
    Run result;
    result.words =
        part_.spec().phases > 0
            ? words_.OfChannels(own_channel_, 1, depth + (quarter * tile_.runs + run) * tile_.run)
            : words_.OfNeighbours(own_channel_,
                                  depth + run * 4 * tile_.run + quarter * (tile_.run / 4), 4);
    if (opaque->getParent() != ir_.GetInsertBlock()) return result;
    for (llvm::Instruction* next = opaque; next != nullptr; next = next->getNextNode()) {
      if (auto* load = llvm::dyn_cast<llvm::LoadInst>(next)) result.loads.push_back(load);
    }
    return result;
  }

  // Keeps what a run loads. The rest of its computation is dead code.
  void LoadAhead(Value slice, int64_t run) {
    const std::vector<llvm::LoadInst*> loads = Compute(slice, run).loads;
    for (size_t i = 0; i < loads.size(); ++i) {
      if (i == loaded_[run].size()) loaded_[run].push_back(ir_.NewSlot(loads[i]->getType()));
      ir_.CreateStore(loads[i], loaded_[run][i]);
    }
  }

  // Computes a run from what was kept.
  std::vector<Values> Weights(Value slice, int64_t run) {
    const auto [words, loads] = Compute(slice, run);
    for (size_t i = 0; i < loads.size() && loads.size() == loaded_[run].size(); ++i) {
      loads[i]->setOperand(0, loaded_[run][i]);
      loads[i]->setAlignment(loaded_[run][i]->getAlign());
    }
    return words;
  }

  void PrefetchWeights(Expr slice) {
    const int64_t across = tile_.layout.along_depth ? kWideThreads : kWideThreads / tile_.depth();
    words_.Prefetch(first_channel_ + thread_ % across * part_.block_channels() / across,
                    FirstDepth(slice) + thread_ / across, ir_.getTrue());
  }

  // The block's barrier. One half comes to it as it ends a slice, and the other as it is about to
  // start the next, so that they never both compute weights while the tensor cores have nothing.
  void MeetIfInHalf(int64_t half) {
    Assembly barrier(ir_);
    barrier.Operand(nest_.Materialize(thread_ / (kWideThreads / 2), ir_.getInt32Ty()));
    barrier.Emit(absl::StrCat("{\n.reg .pred own;\nsetp.eq.u32 own, $0, ", half,
                              ";\n@own barrier.sync 0;\n}"));
  }

  void AddSlice(Expr counter) {
    Value number = nest_.Materialize(counter, ir_.getInt32Ty());
    const SharedTile rows = Stage(counter);
    for (int64_t run = 0; run < tile_.runs; ++run) {
      const std::vector<Values> weights = Weights(number, run);
      std::vector<TensorCores::Product> products;
      for (size_t i = 0; i < sums_.size(); ++i) {
        Values words;
        for (size_t k = 0; k < weights[0].size(); ++k) {
          words.append({weights[2 * i][k], weights[2 * i + 1][k]});
        }
        products.push_back({.sum = ir_.Get(sums_[i]),
                            .left_words = words,
                            .right = {rows},
                            .first_step = run * std::ssize(words) / 4});
      }
      if (run == 0) MeetIfInHalf(0);
      const Values sums = cores_.Start(products);
      for (size_t i = 0; i < sums_.size(); ++i) ir_.CreateStore(sums[i], sums_[i]);
      if (run == 0) {
        // For the next slice. It also waits for all loads, so it comes ahead of the new ones.
        cores_.AwaitOwnCopies(kRowSlicesAhead - 2);
        StartCopy(counter + kRowSlicesAhead);
        PrefetchWeights(counter + kWeightSlicesAhead);
      } else {
        MeetIfInHalf(1);
      }
      LoadAhead(ir_.CreateAdd(number, ir_.getInt32(1)), run);
      cores_.FinishEarlier();
    }
  }

  void StoreSums() {
    const Formats& formats = words_.values().elementwise().formats();
    const Array result = part_.ResultArray(function_, formats);
    const int64_t count = tile_.channels / 8;
    const int lanes = static_cast<int>(std::gcd(count, part_.channels()));
    std::vector<Values> sums;
    for (llvm::AllocaInst* slot : sums_) sums.push_back(ScalarsOf(ir_, ir_.Get(slot)));
    for (int64_t first = 0; first < count; first += lanes) {
      nest_.IfBelow((own_channel_ + first) / lanes, part_.channels() / lanes, [&](Expr vector) {
        for (int64_t i = 0; i < tile_.rows / 4; ++i) {
          Values values;
          for (int64_t own = first; own < first + lanes; ++own) {
            values.push_back(sums[own / 2][i / 2 * 4 + own % 2 * 2 + i % 2]);
          }
          nest_.IfBelow(first_row_ + cores_.Column(i / 2) + i % 2, part_.rows(), [&](Expr row) {
            const Index index = {split_, row, vector * lanes + nest_.pool().Lane(lanes)};
            words_.values().arrays().Store(
                result, Linearize(nest_.pool(), index, part_.result().dims()),
                formats.ToMemory(part_.result().element_type(), ir_.Pack(values)));
          });
        }
      });
    }
  }

  KernelFunction& function_;
  Nest& nest_;
  Ir& ir_;
  const WidePart& part_;
  const WarpTile& tile_;
  Expr thread_;
  WeightWords words_;
  TensorCores cores_;
  Expr split_;
  Expr first_row_;
  Expr first_channel_;
  Expr own_channel_;                     // The thread has this one and its next neighbours.
  std::vector<llvm::AllocaInst*> sums_;  // A fragment [channels, rows] for each 16 channels.
  // What each run of the next slice is computed from.
  std::array<std::vector<llvm::AllocaInst*>, 2> loaded_;
};

}  // namespace

Kernel EmitWideProduct(llvm::Module& module, const Machine& machine, const std::string& symbol,
                       const TileKernel& source) {
  const hlo::Instruction& op = *source.op;
  const auto& spec = op.get<hlo::WeightsProductSpec>();
  KernelFunction function(module, machine, symbol,
                          static_cast<int>(std::ssize(op.operands) + spec.products), kWideThreads);
  const Values parameters = function.ConstantBuffers(static_cast<int>(op.operands.size()));
  if (spec.products > 1) function.ExpectSeveralBodies();
  int64_t shared_bytes = 0;
  double nanoseconds = 0;
  for (int64_t i = 0; i < spec.products; ++i) {
    WidePart part = {{op, i}, {}};
    part.tile =
        WarpTileFor(spec.kernel, part.weights(), part.rows(), part.depth(), machine.target());
    // The order of the rows is settled, whatever has become of the weights since.
    const WeightLayout& layout = part.tile.layout;
    if ((layout.along_depth ? layout.phases : 0) != spec.phases) {
      part.tile.layout = {.along_depth = spec.phases > 0,
                          .phases = std::max<int64_t>(spec.phases, 1)};
    }
    const int64_t tasks = Product(part.tasks());
    function.ForEachWorker(tasks * kWideThreads, [&](Expr worker) {
      WideProduct(function, part, parameters, source.use_wgmma, worker).Emit();
    });
    shared_bytes = std::max(shared_bytes, kWideStages * part.stage_bytes());
    nanoseconds += 2.0 * static_cast<double>(tasks * part.tile.rows * part.block_channels()) *
                   static_cast<double>(part.depth()) /
                   machine.target().rates.ProductFlops(part.input().type(), /*allow_tf32=*/true);
  }
  Kernel kernel = function.Finish(nanoseconds);
  kernel.shared_bytes = static_cast<int32_t>(shared_bytes);
  return kernel;
}

}  // namespace tensord::compiler
