// A GPU's sort of rows that fit in shared memory: a bitonic network. Every comparison puts the
// lower key first, since a stage's first step pairs each position with its mirror image.
#include <algorithm>
#include <bit>

#include "compiler/codegen/kernels.h"
#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"

namespace tensord::compiler {
namespace {

// A thread holds eight keys, and so does three steps between two barriers.
constexpr int kHeldBits = 3;
constexpr int kHeld = 1 << kHeldBits;
static_assert(kHeld == kKeysPerThread);

int RowBits(int64_t length) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(length - 1)));
}

void Order(Ir& ir, Value& low, Value& high) {
  Value swap = ir.CreateICmpUGT(low, high);
  std::tie(low, high) =
      std::pair(ir.CreateSelect(swap, high, low), ir.CreateSelect(swap, low, high));
}

// Sorts tiles in shared memory. Each row is padded to a power of two.
class TileSorter {
 public:
  // Both take an index into [rows, length].
  using Loader = absl::FunctionRef<Value(const Index&)>;
  using Storer = absl::FunctionRef<void(const Index&, Value)>;

  TileSorter(KernelFunction& function, int64_t rows, int64_t length)
      : function_(function),
        nest_(function.nest()),
        ir_(nest_.ir()),
        rows_(rows),
        length_(length) {}

  // Stores the first `stored` keys of each row.
  void Sort(int64_t stored, Loader load, Storer store) {
    const int64_t threads = SortThreads(length_);
    const int64_t size = threads * kHeld;
    const int64_t padded = int64_t{1} << RowBits(length_);
    shared_ = ir_.NewSharedArray(ir_.getInt64Ty(), size + size / 16);
    function_.ForEachWorker(CeilDivide(rows_ * padded, size) * threads, [&](Expr worker) {
      thread_ = nest_.Materialize(worker % threads, ir_.getInt32Ty());
      const auto within = [&](int64_t i) { return worker % threads + i * threads; };
      const auto slot = [&](int64_t i) {
        return Slot(nest_.Materialize(within(i), ir_.getInt32Ty()));
      };
      const auto if_present = [&](int64_t i, int64_t length, IndexBody body) {
        const Expr position = worker / threads * size + within(i);
        nest_.IfBelow(position / padded, rows_, [&](Expr row) {
          nest_.IfBelow(position % padded, length, [&](Expr column) { body({row, column}); });
        });
      };
      for (int64_t i = 0; i < kHeld; ++i) {
        llvm::AllocaInst* key = ir_.NewSlot(ir_.getInt64Ty());
        ir_.CreateStore(ir_.getInt64(~uint64_t{0}), key);
        if_present(i, length_, [&](const Index& at) { ir_.CreateStore(load(at), key); });
        ir_.CreateStore(ir_.Get(key), slot(i));
      }
      function_.gpu()->Barrier(ir_);
      SortTile(RowBits(length_));
      for (int64_t i = 0; i < kHeld; ++i) {
        if_present(i, stored,
                   [&](const Index& at) { store(at, ir_.CreateLoad(ir_.getInt64Ty(), slot(i))); });
      }
    });
  }

 private:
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
    nest_.Loop(ir_.getInt32(0), rounds, kSortTileBits, [&](Expr round) {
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
  int64_t rows_;
  int64_t length_;
  Value shared_ = nullptr;
  Value thread_ = nullptr;
};

}  // namespace

void EmitShortSort(KernelFunction& function, ValueEmitter& values, const KernelAnalysis& kernel) {
  const hlo::Instruction& sort = *kernel.sweep;
  const Dims whole = SweptDims(sort);
  const int64_t stored = SweptDims(sort, Product(kernel.dims))[1];
  TileSorter(function, whole[0], whole[1])
      .Sort(
          stored,
          [&](const Index& at) {
            return values.Emit(*sort.operand(0), Reindex(function.nest().pool(), at,
                                                         {whole[0], whole[1]}, sort.dims()));
          },
          [&](const Index& at, Value key) { values.StoreSwept(key, at, {whole[0], stored}); });
}

}  // namespace tensord::compiler
