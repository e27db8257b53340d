#include "compiler/tiles/product_tile.h"

namespace tensord::compiler {

ProductTile::ProductTile(KernelFunction& function, const ProductTiling& tiling, Expr thread)
    : nest_(function.nest()),
      ir_(nest_.ir()),
      machine_(*function.gpu()),
      tiling_(tiling),
      thread_(thread),
      cores_(function, thread, ProductTiling::kThreads, tiling.type, tiling.use_wgmma),
      sums_(ir_.NewSlot(WithLanes(cores_.SumType(), static_cast<int>(tiling.columns() / 2)))) {
  ir_.CreateStore(llvm::Constant::getNullValue(sums_->getAllocatedType()), sums_);
}

// A slice lies in shared memory as it does in its operand. `slice` counts from the first.
TensorCores::Operand ProductTile::Staged(int side, bool along_depth, Value slice) {
  const int64_t lines = side == 0 ? ProductTiling::kRows : tiling_.columns();
  Value stage = ir_.CreateURem(slice, ir_.getInt32(tiling_.stages()));
  Value address = ir_.CreateAdd(cores_.SharedAddress(side * ProductTiling::kRows * kSharedRowBytes),
                                ir_.CreateMul(stage, ir_.getInt32(tiling_.stage_bytes())));
  if (along_depth) return {{address, lines, tiling_.slice_depth()}, false};
  return {{address, tiling_.slice_depth(), lines}, true};
}

void ProductTile::Add(Value begin, Value end, int64_t max_depth, std::array<bool, 2> along_depth,
                      Locator locate) {
  constexpr int kAhead = ProductTiling::kSlicesAhead;
  const int64_t slice_depth = tiling_.slice_depth();
  const auto start_copies = [&](Value slice) {
    const Expr first =
        nest_.Bind(ir_.CreateAdd(begin, ir_.CreateMul(slice, ir_.getInt32(slice_depth))),
                   max_depth + kAhead * slice_depth);
    for (const int side : {0, 1}) {
      cores_.StartCopy(Staged(side, along_depth[side], slice).tile, [&](Expr row, Expr column) {
        return along_depth[side] ? locate(side, row, first + column)
                                 : locate(side, column, first + row);
      });
    }
    cores_.EndCopyGroup();
  };
  for (int slice = 0; slice < kAhead; ++slice) start_copies(ir_.getInt32(slice));
  Value slices =
      ir_.CreateUDiv(ir_.CreateAdd(ir_.CreateSub(end, begin), ir_.getInt32(slice_depth - 1)),
                     ir_.getInt32(slice_depth));
  nest_.Loop(ir_.getInt32(0), slices, CeilDivide(max_depth, slice_depth), [&](Expr counter) {
    Value slice = nest_.Materialize(counter, ir_.getInt32Ty());
    cores_.FinishCopyGroups(kAhead - 1);
    const TensorCores::Product product = {.sum = ir_.Get(sums_),
                                          .left = Staged(0, along_depth[0], slice),
                                          .right = Staged(1, along_depth[1], slice)};
    ir_.CreateStore(cores_.Start({&product, 1})[0], sums_);
    start_copies(ir_.CreateAdd(slice, ir_.getInt32(kAhead)));
    cores_.FinishEarlier();
  });
  ir_.CreateStore(cores_.Finish({ir_.Get(sums_)})[0], sums_);
  cores_.FinishCopies();  // The stages are free again.
}

// Each warp passes its rows through shared memory, so that it writes whole lines of the cache.
void ProductTile::Store(llvm::Type* element, absl::FunctionRef<Value(Value, Expr, Expr)> finish,
                        absl::FunctionRef<TensorCores::Source(Expr, Expr)> place) {
  constexpr int kPieceBytes = 16;
  ArrayAccess arrays(nest_, /*on_gpu=*/true);
  const int64_t stride = tiling_.result_stride();
  const Array staged = {cores_.shared_memory(), element, ProductTiling::kRows * stride};
  Value sums = ir_.Get(sums_);
  for (int pair = 0; 2 * pair < LanesOf(sums); ++pair) {
    const Expr row = cores_.Row(pair % 2);
    const Expr column = cores_.Column(pair / 2);
    arrays.Store(staged, row * stride + column + nest_.pool().Lane(2),
                 finish(ir_.Lanes(sums, 2 * pair, 2), row, column));
  }
  machine_.WarpBarrier(ir_);
  const int lanes = kPieceBytes / ByteWidth(tiling_.result_type);
  const int64_t pieces_per_row = tiling_.columns() / lanes;
  for (int64_t first = 0; first < 16 * pieces_per_row; first += 32) {
    const Expr piece = thread_ % 32 + first;
    const Expr row = thread_ / 32 * 16 + piece / pieces_per_row;
    const Expr column = piece % pieces_per_row * lanes;
    Value values = arrays.Load(staged, row * stride + column + nest_.pool().Lane(lanes));
    const TensorCores::Source target = place(row, column);
    nest_.If(target.exists, [&] {
      ir_.CreateAlignedStore(
          ir_.CreateBitCast(values, WithLanes(ir_.getInt32Ty(), kPieceBytes / 4)), target.address,
          llvm::Align(kPieceBytes));
    });
  }
}

}  // namespace tensord::compiler
