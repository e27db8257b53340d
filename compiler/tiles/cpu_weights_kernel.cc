// Rows times quantised weights on a CPU. The rows are f32, or bf16 where the processor multiplies
// pairs of those. Either way a lane has one word of 32 bits.
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <vector>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/tiles/cpu_vectors.h"
#include "compiler/tiles/unpacking.h"
#include "compiler/tiles/weights_kernels.h"

namespace tensord::compiler {
namespace {

using hlo::Opcode;

constexpr int64_t kPanelWords = 8 << 10;  // It stays in the first-level cache.
constexpr int64_t kMaxTaskSums = 64 << 10;
constexpr int64_t kMaxTaskMultiplyAdds = int64_t{1} << 28;

// The size of the fewest equal tiles of at most `most`.
int64_t EvenTile(int64_t size, int64_t most) { return CeilDivide(size, CeilDivide(size, most)); }

class CpuWeightsProduct {
 public:
  CpuWeightsProduct(KernelFunction& function, const Machine& machine, const hlo::Instruction& op)
      : function_(function),
        nest_(function.nest()),
        ir_(nest_.ir()),
        target_(machine.target()),
        part_{op},
        values_(nest_, machine, *op.called[0], no_analysis_, no_schedule_,
                function.ConstantBuffers(static_cast<int>(op.operands.size()))),
        formats_(values_.elementwise().formats()),
        arrays_(values_.arrays()),
        result_(part_.ResultArray(function, formats_)),
        phases_(part_.spec().phases),
        in_word_(4 / ByteWidth(part_.input().type())),
        lanes_(CpuWeightLanes(part_.input().type(), part_.depth(), phases_, target_) / in_word_),
        register_lanes_(target_.vector_bytes / 4),
        sum_registers_(target_.vector_bytes >= 64 ? 24 : 12) {
    values_.set_shortcut([this](const hlo::Instruction& value, const Index& index) {
      return LookUpIntegers(nest_, target_, values_, value, index);
    });
  }

  // With few rows each weight is used as it is computed, and the lanes are added up at the end.
  void EmitAlongDepth() {
    const int64_t rows = EvenTile(part_.rows(), sum_registers_ / 3);
    const int64_t channels = std::min<int64_t>(sum_registers_ / rows, 4);
    constexpr int64_t kTilesInTask = 8;
    ForEachTask(CeilDivide(part_.channels(), channels * kTilesInTask), [&](Expr task) {
      nest_.Loop(kTilesInTask, [&](Expr i) {
        nest_.IfBelow(
            task * kTilesInTask + i, CeilDivide(part_.channels(), channels), [&](Expr tile) {
              nest_.Loop(CeilDivide(part_.rows(), rows), [&](Expr row_tile) {
                MultiplyAlongDepth(nest_.AtMost(row_tile * rows, part_.rows() - rows), rows,
                                   nest_.AtMost(tile * channels, part_.channels() - channels),
                                   channels);
              });
            });
      });
    });
  }

  // A task computes a panel [depth, channels] of weights on the stack, which all its rows then use.
  // The last tasks overlap those before, and write the same values.
  void EmitPanels() {
    layout_ = LayoutOfWeights(part_.weights());
    if (layout_.depth_phases() != phases_ || (!layout_.along_depth && part_.channels() % 8 != 0)) {
      layout_ = {};
    }
    tile_lanes_ = ContractionLanes(target_, 4);
    width_ = tile_lanes_;
    // Longer runs of memory are read faster.
    while (!layout_.along_depth && part_.rows() <= 16 && width_ < 512 &&
           int64_t{4} * width_ * target_.compute_units <= part_.channels()) {
      width_ *= 2;
    }
    const int64_t unit = layout_.along_depth ? lanes_ * phases_ : 2;
    const int64_t words = part_.depth() / in_word_;
    for (panel_depth_ = kPanelWords / width_ / unit * unit; words % panel_depth_ != 0;) {
      panel_depth_ -= unit;
    }
    const int64_t rows =
        EvenTile(part_.rows(), std::clamp(kMaxTaskMultiplyAdds / width_ / part_.depth(), int64_t{6},
                                          kMaxTaskSums / width_));
    const Dims tasks = {CeilDivide(part_.rows(), rows), CeilDivide(part_.channels(), width_)};
    panel_ = NewStackArray(ir_, ir_.getFloatTy(), panel_depth_ * width_);
    sums_ = NewStackArray(ir_, ir_.getFloatTy(), rows * width_);
    ForEachTask(Product(tasks), [&](Expr task) {
      const Index at = Delinearize(task, tasks);
      const int64_t alignment = layout_.along_depth ? 1 : std::gcd(part_.channels(), width_);
      MultiplyByPanels(
          nest_.AtMost(at[0] * rows, part_.rows() - rows), rows,
          nest_.AtMost(at[1] * (width_ / alignment), (part_.channels() - width_) / alignment) *
              alignment);
    });
  }

 private:
  // So many for each split. Within a task, depths count from the start of its split.
  void ForEachTask(int64_t count, absl::FunctionRef<void(Expr)> body) {
    function_.ForEachWorker(part_.spec().splits * count, [&](Expr task) {
      split_ = task / count;
      body(task % count);
    });
  }
  Expr InSplit(Expr depths) const { return split_ * part_.depth() + depths; }

  Expr Lane(int64_t lanes) { return nest_.pool().Lane(static_cast<int>(lanes)); }
  Value Zeros(int64_t lanes) {
    return llvm::Constant::getNullValue(WithLanes(ir_.getFloatTy(), static_cast<int>(lanes)));
  }

  // In the rows' type.
  Value Weights(Expr channels, Expr depths) {
    const hlo::Instruction& weights = part_.weights();
    Value value = ir_.Spread(values_.Emit(weights, {channels, InSplit(depths)}),
                             CombinedFacts({channels, depths}).lanes);
    return in_word_ == 1 ? formats_.Widen(weights.type(), value)
                         : formats_.Round(weights.type(), value);
  }

  Value AsWords(Value values) {
    return ir_.CreateBitCast(values, WithLanes(ir_.getFloatTy(), LanesOf(values) / in_word_));
  }

  // Vector `phase` of a block of the depth, as the rows have it.
  Value WordsAlongDepth(Expr channel, Expr block, int64_t phase) {
    const int64_t count = int64_t{lanes_} * in_word_;
    return AsWords(Weights(channel, (block * count + Lane(count)) * phases_ + phase));
  }

  Value MultiplyAdd(Value a, Value b, Value sums) {
    if (in_word_ == 1) {
      return values_.elementwise().Unrounded(Opcode::kMultiplyAdd, ElementType::kF32, {a, b, sums});
    }
    const auto pairs = [&](Value words, int first) {
      return ir_.CreateBitCast(ir_.Lanes(ir_.Spread(words, LanesOf(sums)), first, register_lanes_),
                               WithLanes(ir_.getBFloatTy(), 2 * register_lanes_));
    };
    Values parts;
    for (int first = 0; first < LanesOf(sums); first += register_lanes_) {
      parts.push_back(ir_.CreateIntrinsic(
          llvm::Intrinsic::x86_avx512bf16_dpbf16ps_512, {},
          {ir_.Lanes(sums, first, register_lanes_), pairs(a, first), pairs(b, first)}));
    }
    return llvm::concatenateVectors(ir_, parts);
  }

  void StoreResults(Expr row, Expr channels, Value sums) {
    arrays_.Store(result_, (split_ * part_.rows() + row) * part_.channels() + channels,
                  formats_.ToMemory(part_.result().element_type(), sums));
  }

  // The processor does not foresee jumps from one short run of memory to the next.
  void Prefetch(Expr channel, Expr depth) {
    const std::optional<StoredWeight> place =
        PlaceOfWeight(part_.weights(), {nest_.AtMost(channel, part_.channels() - 1),
                                        InSplit(nest_.AtMost(depth, part_.depth() - 1))});
    if (place) PrefetchLine(ir_, values_.Locate(*place->parameter, place->index));
  }

  void MultiplyAlongDepth(Expr first_row, int64_t rows, Expr first_channel, int64_t channels) {
    std::vector<llvm::AllocaInst*> slots(rows * channels);
    for (llvm::AllocaInst*& slot : slots) {
      ir_.CreateStore(Zeros(lanes_), slot = ir_.NewSlot(Zeros(lanes_)->getType()));
    }
    nest_.Loop(part_.depth() / lanes_ / phases_, [&](Expr block) {
      constexpr int64_t kTilesAhead = 2;
      Prefetch(first_channel + kTilesAhead * channels + block % channels,
               block / channels * (channels * lanes_ * phases_));
      for (int64_t phase = 0; phase < phases_; ++phase) {
        Values weights;
        for (int64_t c = 0; c < channels; ++c) {
          weights.push_back(WordsAlongDepth(first_channel + c, block, phase));
        }
        for (int64_t r = 0; r < rows; ++r) {
          Value row = values_.Emit(
              part_.input(),
              {first_row + r, InSplit((block * phases_ + phase) * lanes_ + Lane(lanes_))});
          for (int64_t c = 0; c < channels; ++c) {
            llvm::AllocaInst* slot = slots[r * channels + c];
            ir_.CreateStore(MultiplyAdd(row, weights[c], ir_.Get(slot)), slot);
          }
        }
      }
    });
    Values parts;
    for (llvm::AllocaInst* slot : slots) parts.push_back(ir_.Get(slot));
    Value sums = SumsOfLanes(ir_, parts);
    for (int64_t r = 0; r < rows; ++r) {
      StoreResults(first_row + r, first_channel + Lane(channels),
                   ir_.Lanes(sums, static_cast<int>(r * channels), static_cast<int>(channels)));
    }
  }

  // Weights that lie along the depth are turned in squares.
  void FillByTurning(Expr first_channel, Expr chunk) {
    const int64_t stride = panel_depth_ + register_lanes_;
    const Array lines = NewStackArray(ir_, ir_.getFloatTy(), lanes_ * stride);
    const int64_t blocks = panel_depth_ / lanes_ / phases_;
    nest_.Loop(width_ / lanes_, [&](Expr group) {
      nest_.Loop(lanes_, [&](Expr line) {
        nest_.Loop(blocks, [&](Expr block) {
          for (int64_t phase = 0; phase < phases_; ++phase) {
            arrays_.Store(lines, line * stride + (block * phases_ + phase) * lanes_ + Lane(lanes_),
                          WordsAlongDepth(first_channel + group * lanes_ + line,
                                          chunk * blocks + block, phase));
          }
        });
      });
      nest_.Loop(panel_depth_ / lanes_, [&](Expr square) {
        const Expr lane = Lane(int64_t{lanes_} * lanes_);
        const Expr depth = square * lanes_ + lane / lanes_;
        arrays_.Store(panel_, depth * width_ + group * lanes_ + lane % lanes_,
                      arrays_.Load(lines, lane % lanes_ * stride + depth));
      });
    });
  }

  // Here a tile of the panel has one phase of its channels after another.
  int64_t ChannelPhases() const { return layout_.along_depth ? 1 : layout_.phases; }

  void FillByRows(Expr first_channel, Expr chunk) {
    const int64_t phases = ChannelPhases();
    const int64_t lanes = tile_lanes_ / phases;
    const auto words = [&](Expr channels, Expr word) {
      const Expr depth = (chunk * panel_depth_ + word) * in_word_;
      Value first = Weights(channels, depth);
      if (in_word_ == 1) return first;
      return AsWords(ir_.CreateShuffleVector(first, Weights(channels, depth + 1),
                                             llvm::createInterleaveMask(LanesOf(first), 2)));
    };
    // In twos, for weights that share their bytes along the depth.
    nest_.Loop(panel_depth_ / 2, [&](Expr pair) {
      nest_.Loop(width_ / tile_lanes_, [&](Expr tile) {
        for (int64_t i = 0; i < 2 * phases; ++i) {
          const Expr word = pair * 2 + i / phases;
          const Expr first = tile * tile_lanes_;
          arrays_.Store(panel_, word * width_ + first + i % phases * lanes + Lane(lanes),
                        words(first_channel + first + Lane(lanes) * phases + i % phases, word));
        }
        for (int i = 0; i < 2 * in_word_; ++i) {
          Prefetch(first_channel + tile * tile_lanes_,
                   ((chunk + 1) * panel_depth_ + pair * 2) * in_word_ + i);
        }
      });
    });
  }

  void AddPanel(Expr first_row, Expr row, int64_t rows, Expr chunk) {
    nest_.Loop(rows > 0 ? width_ / tile_lanes_ : 0, [&](Expr tile) {
      const Expr columns = tile * tile_lanes_ + Lane(tile_lanes_);
      std::vector<llvm::AllocaInst*> slots;
      for (int64_t r = 0; r < rows; ++r) {
        Value sums = arrays_.Load(sums_, (row + r) * width_ + columns);
        ir_.CreateStore(sums, slots.emplace_back(ir_.NewSlot(sums->getType())));
      }
      nest_.Loop(panel_depth_, [&](Expr word) {
        Value weights = arrays_.Load(panel_, word * width_ + columns);
        const Expr depths = (chunk * panel_depth_ + word) * in_word_ + Lane(in_word_);
        for (int64_t r = 0; r < rows; ++r) {
          Value number =
              AsWords(values_.Emit(part_.input(), {first_row + row + r, InSplit(depths)}));
          ir_.CreateStore(MultiplyAdd(number, weights, ir_.Get(slots[r])), slots[r]);
        }
      });
      for (int64_t r = 0; r < rows; ++r) {
        arrays_.Store(sums_, (row + r) * width_ + columns, ir_.Get(slots[r]));
      }
    });
  }

  void MultiplyByPanels(Expr first_row, int64_t rows, Expr first_channel) {
    const int64_t tile_rows = EvenTile(rows, sum_registers_ * register_lanes_ / tile_lanes_);
    nest_.Loop(sums_.count / tile_lanes_, [&](Expr i) {
      arrays_.Store(sums_, i * tile_lanes_ + Lane(tile_lanes_), Zeros(tile_lanes_));
    });
    nest_.Loop(part_.depth() / in_word_ / panel_depth_, [&](Expr chunk) {
      layout_.along_depth ? FillByTurning(first_channel, chunk) : FillByRows(first_channel, chunk);
      nest_.Loop(rows / tile_rows,
                 [&](Expr tile) { AddPanel(first_row, tile * tile_rows, tile_rows, chunk); });
      AddPanel(first_row, nest_.pool().Constant(rows - rows % tile_rows), rows % tile_rows, chunk);
    });
    const int64_t phases = ChannelPhases();
    const Expr lane = Lane(tile_lanes_);
    ForEachIndex(nest_, {rows, width_ / tile_lanes_}, [&](const Index& at) {
      const Expr first = at[1] * tile_lanes_;
      const Expr stored = first + lane % phases * (tile_lanes_ / phases) + lane / phases;
      StoreResults(first_row + at[0], first_channel + first + lane,
                   arrays_.Load(sums_, at[0] * width_ + stored));
    });
  }

  KernelFunction& function_;
  Nest& nest_;
  Ir& ir_;
  const Target& target_;
  WeightsPart part_;
  KernelAnalysis no_analysis_;
  Schedule no_schedule_;
  ValueEmitter values_;
  const Formats& formats_;
  ArrayAccess& arrays_;
  Array result_;
  int64_t phases_;  // Along the depth.
  int in_word_;
  int lanes_;  // The words of a vector along the depth.
  int register_lanes_;
  int64_t sum_registers_;
  Expr split_;

  // For panels.
  WeightLayout layout_;
  int64_t tile_lanes_ = 0;   // The channels of a tile of registers.
  int64_t width_ = 0;        // Those of a task.
  int64_t panel_depth_ = 0;  // In words.
  Array panel_;
  Array sums_;  // [rows, channels].
};

}  // namespace

Kernel EmitCpuWeightsProduct(llvm::Module& module, const Machine& machine,
                             const std::string& symbol, const hlo::Instruction& op) {
  const WeightsPart part = {op};
  KernelFunction function(module, machine, symbol, static_cast<int>(op.operands.size()) + 1, 1);
  CpuWeightsProduct product(function, machine, op);
  part.spec().kernel == WeightsKernel::kPanels ? product.EmitPanels() : product.EmitAlongDepth();
  constexpr int64_t kOperationsPerWeight = 4;
  return function.Finish(static_cast<double>(ElementCount(part.weights())) *
                         static_cast<double>(part.rows() + kOperationsPerWeight) /
                         machine.target().vector_bytes);
}

}  // namespace tensord::compiler
