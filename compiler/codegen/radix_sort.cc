// A GPU's sort of long rows, by one digit after another. For each digit, every tile of keys counts
// its values; running sums of those counts say where each tile's keys go; and the tiles move them.
#include <algorithm>
#include <bit>

#include "compiler/codegen/kernels.h"
#include "compiler/index/dims.h"

namespace tensord::compiler {
namespace {

constexpr int kDigits = 1 << kRadixBits;
constexpr int kRadixThreads = kDigits;  // Each thread looks after one value of the digit.
constexpr int kTileKeysPerThread = 16;
constexpr int kTileKeys = kRadixThreads * kTileKeysPerThread;
constexpr int64_t kSegmentCounts = 4096;

// A row's counts are u32[digit, tile]. One block sums a segment of them, and stores its total after
// the counts of all rows.
struct CountLayout {
  explicit CountLayout(const RadixPass& pass)
      : tiles(CeilDivide(pass.length, kTileKeys)),
        segment_digits(static_cast<int64_t>(
            std::bit_floor(std::clamp<uint64_t>(kSegmentCounts / tiles, 1, kDigits)))),
        segments(kDigits / segment_digits),
        first_total(pass.rows * kDigits * tiles) {}

  int64_t tiles;
  int64_t segment_digits;
  int64_t segments;
  int64_t first_total;
};

class RadixEmitter {
 public:
  RadixEmitter(KernelFunction& function, const RadixPass& pass)
      : function_(function),
        gpu_(*function.gpu()),
        nest_(function.nest()),
        ir_(nest_.ir()),
        pass_(pass),
        layout_(pass),
        warp_size_(gpu_.target().warp_size),
        warps_(kRadixThreads / warp_size_) {}

  void Count() {
    Value counts = ir_.NewSharedArray(ir_.getInt32Ty(), kDigits);
    ForEachTile([&] {
      ir_.CreateStore(ir_.getInt32(0), Word(counts, thread_));
      const Values keys = LoadKeys();
      gpu_.Barrier(ir_);
      // Absent keys are counted too. They come after all others, and so move none.
      for (Value key : keys) gpu_.AtomicAdd(ir_, Word(counts, DigitOf(key)), ir_.getInt32(1));
      gpu_.Barrier(ir_);
      ir_.CreateStore(Load(Word(counts, thread_)), OwnCount());
    });
  }

  void Sum() {
    const int64_t length = layout_.segment_digits * layout_.tiles;
    const int64_t share = CeilDivide(length, kRadixThreads);
    function_.ForEachWorker(pass_.rows * layout_.segments * kRadixThreads, [&](Expr worker) {
      const Expr segment = worker / kRadixThreads;
      thread_ = worker % kRadixThreads;
      llvm::AllocaInst* sum = ir_.NewSlot(ir_.getInt32Ty());
      const auto add_share = [&](Value start, bool stores) {
        ir_.CreateStore(start, sum);
        nest_.Loop(share, [&](Expr i) {
          nest_.IfBelow(thread_ * share + i, length, [&](Expr within) {
            Value address = Word(Counts(), segment * length + within);
            Value count = Load(address);
            if (stores) ir_.CreateStore(ir_.Get(sum), address);
            ir_.CreateStore(ir_.CreateAdd(ir_.Get(sum), count), sum);
          });
        });
      };
      add_share(ir_.getInt32(0), false);
      add_share(SumOfEarlierThreads(ir_.Get(sum)), true);
      nest_.If(nest_.Holds({thread_, kRadixThreads - 1, kRadixThreads - 1}), [&] {
        ir_.CreateStore(ir_.Get(sum), Word(Counts(), segment + layout_.first_total));
      });
    });
  }

  // The tile is first sorted in shared memory, so that neighbouring threads write neighbouring
  // keys.
  void Move() {
    Value sorted = ir_.NewSharedArray(ir_.getInt64Ty(), kTileKeys);
    Value warp_counts = ir_.NewSharedArray(ir_.getInt32Ty(), int64_t{warps_} * kDigits);
    Value distances = ir_.NewSharedArray(ir_.getInt32Ty(), kDigits);
    ForEachTile([&] {
      for (int64_t warp = 0; warp < warps_; ++warp) {
        ir_.CreateStore(ir_.getInt32(0), Word(warp_counts, thread_ + warp * kDigits));
      }
      const Values keys = LoadKeys();
      Value start_in_row = StartInRow();  // Its barrier also covers the zeros.
      Value own = Word(warp_counts, thread_ / warp_size_ * kDigits);
      Values ranks;
      for (Value key : keys) ranks.push_back(RankInWarp(DigitOf(key), own));
      gpu_.Barrier(ir_);
      ir_.CreateStore(ir_.CreateSub(start_in_row, CountsToStarts(warp_counts)),
                      Word(distances, thread_));
      gpu_.Barrier(ir_);
      for (size_t i = 0; i < keys.size(); ++i) {
        Value place = ir_.CreateAdd(Load(Word(own, DigitOf(keys[i]))), ranks[i]);
        ir_.CreateStore(keys[i], Key(sorted, place));
      }
      gpu_.Barrier(ir_);
      StoreKeys(sorted, distances);
    });
  }

 private:
  void ForEachTile(Nest::Body body) {
    function_.MarkConstant(kSource);
    shift_ = ir_.CreateLoad(ir_.getInt64Ty(), function_.Buffer(kShift));
    const Dims counts = {pass_.rows, layout_.tiles, kRadixThreads};
    function_.ForEachWorker(Product(counts), [&](Expr worker) {
      const Index at = Delinearize(worker, counts);
      row_ = at[0];
      tile_ = at[1];
      thread_ = at[2];
      body();
    });
  }

  // A warp has a run of the tile's keys. Those past the row's end are the highest possible.
  Values LoadKeys() {
    const Expr first =
        tile_ * kTileKeys + thread_ / warp_size_ * (kTileKeys / warps_) + thread_ % warp_size_;
    Value row = Row(kSource);
    Value last = ir_.getInt32(pass_.length - 1);
    Values keys;
    for (int64_t i = 0; i < kTileKeysPerThread; ++i) {
      Value column = Number(first + i * warp_size_);
      Value present = ir_.CreateICmpULE(column, last);
      Value key =
          ir_.CreateLoad(ir_.getInt64Ty(), Key(row, ir_.CreateSelect(present, column, last)));
      keys.push_back(ir_.CreateSelect(present, key, ir_.getInt64(~uint64_t{0})));
    }
    return keys;
  }

  void StoreKeys(Value sorted, Value distances) {
    Value row = Row(kDestination);
    for (int64_t i = 0; i < kTileKeysPerThread; ++i) {
      const Expr place = thread_ + i * kRadixThreads;
      Value key = ir_.CreateLoad(ir_.getInt64Ty(), Key(sorted, Number(place)));
      Value column = ir_.CreateAdd(Number(place), Load(Word(distances, DigitOf(key))));
      nest_.If(nest_.Holds({tile_ * kTileKeys + place, 0, pass_.length - 1}),
               [&] { ir_.CreateStore(key, Key(row, column)); });
    }
  }

  // Where the tile's first key with the thread's digit goes.
  Value StartInRow() {
    if (!HasSumStage(pass_)) {
      Value in_earlier_tiles = ir_.getInt32(0);
      Value total = ir_.getInt32(0);
      for (int64_t tile = 0; tile < layout_.tiles; ++tile) {
        Value count = Load(Word(Counts(), (row_ * kDigits + thread_) * layout_.tiles + tile));
        in_earlier_tiles =
            ir_.CreateSelect(nest_.Holds({tile_, tile, tile}), total, in_earlier_tiles);
        total = ir_.CreateAdd(total, count);
      }
      return ir_.CreateAdd(in_earlier_tiles, SumOfEarlierThreads(total));
    }
    const int64_t digits = layout_.segment_digits;
    const Expr segment = row_ * layout_.segments + thread_ / digits;
    Value in_segment = Load(OwnCount());
    Value total = Load(Word(Counts(), segment + layout_.first_total));
    Value ends_segment = nest_.Holds({thread_ % digits, digits - 1, digits - 1});
    return ir_.CreateAdd(
        in_segment, SumOfEarlierThreads(ir_.CreateSelect(ends_segment, total, ir_.getInt32(0))));
  }

  // Counts the key, and gives the number of the warp's earlier keys with the same digit.
  Value RankInWarp(Value digit, Value counts) {
    llvm::IntegerType* lanes = ir_.getIntNTy(warp_size_);
    Value peers = llvm::Constant::getAllOnesValue(lanes);
    for (int bit = 0; bit < kRadixBits; ++bit) {
      Value is_set = ir_.CreateIsNotNull(ir_.CreateAnd(digit, 1 << bit));
      Value where_set = gpu_.Ballot(ir_, is_set);
      peers = ir_.CreateAnd(peers, ir_.CreateSelect(is_set, where_set, ir_.CreateNot(where_set)));
    }
    const auto count_of = [&](Value mask) {
      return ir_.CreateTrunc(ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, mask),
                             ir_.getInt32Ty());
    };
    Value this_and_later = ir_.CreateShl(llvm::Constant::getAllOnesValue(lanes),
                                         nest_.Materialize(thread_ % warp_size_, lanes));
    Value before = Load(Word(counts, digit));
    gpu_.WarpBarrier(ir_);
    // All peers store the same number.
    ir_.CreateStore(ir_.CreateAdd(before, count_of(peers)), Word(counts, digit));
    gpu_.WarpBarrier(ir_);
    return ir_.CreateAdd(before, count_of(ir_.CreateAnd(peers, ir_.CreateNot(this_and_later))));
  }

  // Replaces each warp's count of the thread's digit with where those keys start in the tile, and
  // gives the first such start.
  Value CountsToStarts(Value warp_counts) {
    Values earlier = {ir_.getInt32(0)};
    const auto of = [&](int64_t warp) { return Word(warp_counts, thread_ + warp * kDigits); };
    for (int warp = 0; warp < warps_; ++warp) {
      earlier.push_back(ir_.CreateAdd(Load(of(warp)), earlier.back()));
    }
    Value start = SumOfEarlierThreads(earlier.back());
    for (int warp = 0; warp < warps_; ++warp) {
      ir_.CreateStore(ir_.CreateAdd(start, earlier[warp]), of(warp));
    }
    return start;
  }

  Value SumOfEarlierThreads(Value value) {
    Value of_warp = ir_.getInt32(0);
    Value sum = RowTeam(nest_, 1, gpu_, warp_size_, thread_ % warp_size_)
                    .Scan(value, of_warp, [&](const Values& a, const Values& b) {
                      return Values{ir_.CreateAdd(a[0], b[0])};
                    });
    Value totals = ir_.NewSharedArray(ir_.getInt32Ty(), warps_);
    ir_.CreateStore(of_warp, Word(totals, thread_ / warp_size_));
    gpu_.Barrier(ir_);
    for (int warp = 0; warp + 1 < warps_; ++warp) {
      Value is_earlier = nest_.Holds({thread_ / warp_size_, warp + 1, warps_});
      Value total = Load(Word(totals, ir_.getInt32(warp)));
      sum = ir_.CreateAdd(sum, ir_.CreateSelect(is_earlier, total, ir_.getInt32(0)));
    }
    return sum;
  }

  Value DigitOf(Value key) {
    return ir_.CreateAnd(ir_.CreateTrunc(ir_.CreateLShr(key, shift_), ir_.getInt32Ty()),
                         kDigits - 1);
  }

  Value Counts() { return function_.Buffer(kCounts); }
  Value OwnCount() { return Word(Counts(), (row_ * kDigits + thread_) * layout_.tiles + tile_); }
  Value Row(int buffer) {
    return Key(function_.Buffer(buffer), nest_.Materialize(row_ * pass_.length));
  }
  Value Number(Expr value) { return nest_.Materialize(value, ir_.getInt32Ty()); }
  Value Key(Value keys, Value place) { return ir_.CreateGEP(ir_.getInt64Ty(), keys, place); }
  Value Word(Value words, Value place) { return ir_.CreateGEP(ir_.getInt32Ty(), words, place); }
  Value Word(Value words, Expr place) { return Word(words, nest_.Materialize(place)); }
  Value Load(Value word) { return ir_.CreateLoad(ir_.getInt32Ty(), word); }

  // The buffers, as RadixPass lists them.
  static constexpr int kSource = 0;
  static constexpr int kDestination = 1;
  static constexpr int kCounts = 2;
  static constexpr int kShift = 3;

  KernelFunction& function_;
  const GpuMachine& gpu_;
  Nest& nest_;
  Ir& ir_;
  const RadixPass& pass_;
  const CountLayout layout_;
  const int warp_size_;
  const int warps_;
  Value shift_ = nullptr;
  Expr row_;
  Expr tile_;
  Expr thread_;
};

}  // namespace

bool HasSumStage(const RadixPass& pass) { return CountLayout(pass).tiles > 16; }

int64_t RadixCountBytes(const RadixPass& pass) {
  const CountLayout layout(pass);
  return (layout.first_total + pass.rows * layout.segments) * int64_t{sizeof(uint32_t)};
}

Kernel EmitRadixPass(llvm::Module& module, const Machine& machine, const std::string& symbol,
                     const RadixPass& pass) {
  KernelFunction function(module, machine, symbol, 4, kRadixThreads);
  RadixEmitter emitter(function, pass);
  double nanoseconds_per_key = 1;
  if (pass.stage == RadixPass::Stage::kCount) {
    emitter.Count();
    nanoseconds_per_key = 0.4;
  } else if (pass.stage == RadixPass::Stage::kSum) {
    emitter.Sum();
    nanoseconds_per_key = 0.1;
  } else {
    emitter.Move();
  }
  return function.Finish(nanoseconds_per_key * static_cast<double>(pass.rows * pass.length));
}

}  // namespace tensord::compiler
