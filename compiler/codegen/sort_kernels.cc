// A GPU's bitonic sort, in the form where every comparison puts the lower key first: a stage's
// first step pairs each position with its mirror image. So a row needs no padding to a power of
// two.
#include <algorithm>
#include <bit>

#include "compiler/codegen/kernels.h"
#include "compiler/index/dims.h"

namespace tensord::compiler {
namespace {

// A thread holds eight keys, and so does three steps between two barriers.
constexpr int kHeldBits = 3;
constexpr int kHeld = 1 << kHeldBits;
constexpr int kTileBits = 12;
constexpr int kMinTileBits = 8;
constexpr int kGlobalStepThreads = 256;

int RowBits(int64_t length) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(length - 1)));
}

void Order(Ir& ir, Value& low, Value& high) {
  Value swap = ir.CreateICmpUGT(low, high);
  std::tie(low, high) =
      std::pair(ir.CreateSelect(swap, high, low), ir.CreateSelect(swap, low, high));
}

class SortEmitter {
 public:
  SortEmitter(KernelFunction& function, const SortPass& pass)
      : function_(function),
        nest_(function.nest()),
        ir_(nest_.ir()),
        pass_(pass),
        row_bits_(RowBits(pass.length)),
        keys_(function.Buffer(0)) {}

  void GlobalStep() {
    function_.ForEachWorker(pass_.rows << (row_bits_ - 1), [&](Expr pair) {
      const int64_t distance = int64_t{1} << pass_.bit;
      const Expr base = pair / distance * (2 * distance);
      const Expr high = pass_.kind == SortPass::Kind::kMirror
                            ? base - pair % distance + (2 * distance - 1)
                            : base + pair % distance + distance;
      IfPresent(high, [&](Value high_address) {
        Value low_address = AddressOf(base + pair % distance);
        Value low_key = ir_.CreateLoad(ir_.getInt64Ty(), low_address);
        Value high_key = ir_.CreateLoad(ir_.getInt64Ty(), high_address);
        Order(ir_, low_key, high_key);
        ir_.CreateStore(low_key, low_address);
        ir_.CreateStore(high_key, high_address);
      });
    });
  }

  void Tile(int tile_bits) {
    const int64_t size = int64_t{1} << tile_bits;
    const int64_t threads = size / kHeld;
    shared_ = ir_.NewSharedArray(ir_.getInt64Ty(), size + size / 16);
    function_.ForEachWorker(CeilDivide(pass_.rows << row_bits_, size) * threads, [&](Expr worker) {
      thread_ = nest_.Materialize(worker % threads, ir_.getInt32Ty());
      const auto each_key = [&](absl::FunctionRef<void(Value, Expr)> move) {
        for (int64_t i = 0; i < kHeld; ++i) {
          const Expr within = worker % threads + i * threads;
          move(Slot(nest_.Materialize(within, ir_.getInt32Ty())), worker / threads * size + within);
        }
      };
      each_key([&](Value slot, Expr position) {
        llvm::AllocaInst* key = ir_.NewSlot(ir_.getInt64Ty());
        ir_.CreateStore(ir_.getInt64(~uint64_t{0}), key);
        IfPresent(position, [&](Value address) {
          ir_.CreateStore(ir_.CreateLoad(ir_.getInt64Ty(), address), key);
        });
        ir_.CreateStore(ir_.Get(key), slot);
      });
      function_.gpu()->Barrier(ir_);
      if (pass_.kind == SortPass::Kind::kSortTiles) {
        SortTile(std::min(row_bits_, tile_bits));
      } else {
        CleanBelow(ir_.getInt32(tile_bits));
      }
      each_key([&](Value slot, Expr position) {
        IfPresent(position, [&](Value address) {
          ir_.CreateStore(ir_.CreateLoad(ir_.getInt64Ty(), slot), address);
        });
      });
    });
  }

 private:
  // Positions count as if each row were a power of two long.
  Value AddressOf(Expr position) {
    const int64_t padded = int64_t{1} << row_bits_;
    return ir_.CreateGEP(ir_.getInt64Ty(), keys_,
                         nest_.Materialize(position / padded * pass_.length + position % padded));
  }

  void IfPresent(Expr position, absl::FunctionRef<void(Value)> body) {
    const int64_t padded = int64_t{1} << row_bits_;
    Value present = ir_.getTrue();
    for (const Bound bound : {Bound{position / padded, 0, pass_.rows - 1},
                              Bound{position % padded, 0, pass_.length - 1}}) {
      if (!bound.value.IsWithin(0, bound.high))
        present = ir_.CreateAnd(nest_.Holds(bound), present);
    }
    nest_.If(present, [&] { body(AddressOf(position)); });
  }

  // One spare slot in sixteen spreads neighbouring threads over the banks.
  Value Slot(Value within) {
    return ir_.CreateGEP(ir_.getInt64Ty(), shared_,
                         ir_.CreateAdd(within, ir_.CreateLShr(within, 4)));
  }

  // Loads the eight keys that differ in bits [shift, shift + 3), lets `order` at them, and stores
  // them.
  void WithKeys(Value shift, bool mirrored, absl::FunctionRef<void(Values&)> order) {
    Value low_bits = ir_.CreateSub(ir_.CreateShl(ir_.getInt32(1), shift), ir_.getInt32(1));
    Value low = ir_.CreateAnd(thread_, low_bits);
    Value first = ir_.CreateOr(ir_.CreateShl(ir_.CreateXor(thread_, low), kHeldBits), low);
    Values slots;
    Values keys;
    for (int i = 0; i < kHeld; ++i) {
      Value base = mirrored && i >= kHeld / 2 ? ir_.CreateXor(first, low_bits) : first;
      slots.push_back(Slot(ir_.CreateOr(base, ir_.CreateShl(ir_.getInt32(i), shift))));
      keys.push_back(ir_.CreateLoad(ir_.getInt64Ty(), slots.back()));
    }
    order(keys);
    for (int i = 0; i < kHeld; ++i) ir_.CreateStore(keys[i], slots[i]);
    function_.gpu()->Barrier(ir_);
  }

  // The steps on the low `bits` bits of the held keys' numbers, from the top down.
  void Merge(Values& keys, int bits, bool mirrored) {
    for (int bit = bits - 1; bit >= 0; --bit) {
      const int partner = mirrored && bit == bits - 1 ? (2 << bit) - 1 : 1 << bit;
      for (int i = 0; i < kHeld; ++i) {
        if ((i ^ partner) > i) Order(ir_, keys[i], keys[i ^ partner]);
      }
    }
  }

  // The plain steps on all bits below `top`. The last round may repeat a step, which changes
  // nothing.
  void CleanBelow(Value top) {
    Value rounds =
        ir_.CreateUDiv(ir_.CreateAdd(top, IntLike(top, kHeldBits - 1)), IntLike(top, kHeldBits));
    nest_.Loop(ir_.getInt32(0), rounds, kTileBits, [&](Expr round) {
      Value done = nest_.Materialize((round + 1) * kHeldBits, ir_.getInt32Ty());
      WithKeys(ir_.CreateBinaryIntrinsic(llvm::Intrinsic::usub_sat, top, done), false,
               [&](Values& keys) { Merge(keys, kHeldBits, false); });
    });
  }

  void SortTile(int stages) {
    WithKeys(ir_.getInt32(0), false, [&](Values& keys) {
      for (int bits = 1; bits <= std::min(stages, kHeldBits); ++bits) Merge(keys, bits, true);
    });
    nest_.Loop(std::max(stages - kHeldBits, 0), [&](Expr stage) {
      Value shift = nest_.Materialize(stage + 1, ir_.getInt32Ty());
      WithKeys(shift, true, [&](Values& keys) { Merge(keys, kHeldBits, true); });
      CleanBelow(shift);
    });
  }

  KernelFunction& function_;
  Nest& nest_;
  Ir& ir_;
  const SortPass& pass_;
  int row_bits_;
  Value keys_;
  Value shared_ = nullptr;
  Value thread_ = nullptr;
};

}  // namespace

std::vector<SortPass> SortPasses(int64_t rows, int64_t length) {
  using Kind = SortPass::Kind;
  std::vector<SortPass> passes = {{Kind::kSortTiles, rows, length}};
  for (int stage = kTileBits; stage < RowBits(length); ++stage) {
    passes.push_back({Kind::kMirror, rows, length, stage});
    for (int bit = stage - 1; bit >= kTileBits; --bit)
      passes.push_back({Kind::kStep, rows, length, bit});
    passes.push_back({Kind::kFinishTiles, rows, length});
  }
  return passes;
}

Kernel EmitSortPass(llvm::Module& module, const Machine& machine, const std::string& symbol,
                    const SortPass& pass) {
  const bool global = pass.kind == SortPass::Kind::kMirror || pass.kind == SortPass::Kind::kStep;
  const int tile_bits = std::clamp(RowBits(pass.length), kMinTileBits, kTileBits);
  KernelFunction function(module, machine, symbol, 1,
                          global ? kGlobalStepThreads : (1 << tile_bits) / kHeld);
  SortEmitter emitter(function, pass);
  if (global) {
    emitter.GlobalStep();
  } else {
    emitter.Tile(tile_bits);
  }
  const double nanoseconds_per_key = global ? 1 : 4;
  return function.Finish(nanoseconds_per_key * static_cast<double>(pass.rows * pass.length));
}

}  // namespace tensord::compiler
