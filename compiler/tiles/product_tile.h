// A block's tile of a matrix product on a GPU's tensor cores. Slices of both operands pass through
// a ring of stages in shared memory, and the sums stay in registers.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <array>

#include "compiler/codegen/arrays.h"
#include "compiler/tiles/tensor_cores.h"

namespace tensord::compiler {

struct ProductTiling {
  static constexpr int kThreads = 256;
  static constexpr int64_t kRows = kThreads / 2;  // 16 for each warp.
  static constexpr int kSlicesAhead = 2;          // Enough to cover the latency of memory.

  ElementType type = ElementType::kBF16;  // Of the operands.
  ElementType result_type = ElementType::kBF16;
  int64_t n = 0;
  bool use_wgmma = false;

  // wgmma is fastest on wide tiles. mma.sync needs the registers for its operands.
  int64_t columns() const { return std::min<int64_t>(RoundUp(n, 64), use_wgmma ? 256 : 128); }
  int64_t slice_depth() const { return kSharedRowBytes / ByteWidth(type); }
  // wgmma still reads one stage while the next is begun.
  int stages() const { return kSlicesAhead + (use_wgmma ? 2 : 1); }
  int64_t stage_bytes() const { return (kRows + columns()) * kSharedRowBytes; }
  // The results pass through shared memory. With a longer row, those of a fragment meet in no bank.
  int64_t result_stride() const { return columns() + std::max(16 / ByteWidth(result_type), 8); }
  int64_t shared_bytes() const {
    return std::max(stages() * stage_bytes(), kRows * result_stride() * ByteWidth(result_type));
  }
};

class ProductTile {
 public:
  // `line` is a row of the tile for side 0, the left operand, and a column for side 1. `depth` may
  // be a few slices past the end.
  using Locator = absl::FunctionRef<TensorCores::Source(int side, Expr line, Expr depth)>;

  // The sums start as zeros.
  ProductTile(KernelFunction& function, const ProductTiling& tiling, Expr thread);

  // Adds the depth from `begin` to `end`: i32s up to `max_depth`, and not equal. An operand's
  // pieces run along the depth, or else along its lines.
  void Add(Value begin, Value end, int64_t max_depth, std::array<bool, 2> along_depth,
           Locator locate);

  // This thread's fragment of the sums.
  Value Sums() { return ir_.Get(sums_); }
  TensorCores& cores() { return cores_; }

  // `finish` gives the bits to store for the sums in two neighbouring columns of the tile. `place`
  // says where the 16 bytes from a row and column of the tile on go.
  void Store(llvm::Type* element, absl::FunctionRef<Value(Value, Expr row, Expr column)> finish,
             absl::FunctionRef<TensorCores::Source(Expr row, Expr column)> place);

 private:
  TensorCores::Operand Staged(int side, bool along_depth, Value slice);

  Nest& nest_;
  Ir& ir_;
  const GpuMachine& machine_;
  const ProductTiling& tiling_;
  Expr thread_;
  TensorCores cores_;
  llvm::AllocaInst* sums_;
};

}  // namespace tensord::compiler
