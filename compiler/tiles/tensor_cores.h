// Matrix products on NVIDIA's tensor cores: with wgmma on Hopper, and with mma.sync on other GPUs
// from Ampere on. Both see the same tiles in shared memory, and the same fragments in registers.
//
// A fragment is a thread's part of a matrix of which each warp has 16 rows, the block's first warp
// the first. It is a vector: its lane 4j + 2h + e is row Row(h) and column Column(j) + e.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <span>
#include <utility>

#include "compiler/codegen/tasks.h"
#include "compiler/index/dims.h"
#include "compiler/schedule/shared_tile.h"
#include "tensord/element_type.h"

namespace tensord::compiler {

// A matrix in shared memory. It is stored in blocks whose rows have 128 bytes, in each of which the
// 16-byte pieces are permuted so that neither rows nor columns meet in a bank.
struct SharedTile {
  Value address = nullptr;  // An i32, and a multiple of 1024.
  int64_t rows = 0;         // A multiple of 32.
  int64_t columns = 0;      // Whole pieces.
};

// The lanes of a vector, and the 32-bit registers that hold it.
Values ScalarsOf(Ir& ir, Value vector);
Values WordsOf(Ir& ir, Value vector);
// Each hexadecimal digit of `selector` picks one of the eight bytes of two words.
Value Permuted(Ir& ir, Value low, Value high, int selector);

// The row and column of tile `number`, in an order in which the blocks that run together cover a
// patch, and so share both operands in the cache.
std::pair<Expr, Expr> TileInCacheOrder(Expr number, int64_t row_tiles, int64_t column_tiles);

class TensorCores {
 public:
  // `thread` is the number within a block of `threads`, which is a multiple of 128. `type` is f16,
  // bf16, f32 (which is multiplied as TF32) or s8.
  TensorCores(KernelFunction& function, Expr thread, int threads, ElementType type, bool use_wgmma);

  // Makes the assembler use so few registers that this many blocks fit a multiprocessor.
  void ExpectBlocksPerUnit(int blocks);
  // The start of the block's dynamic shared memory, as a pointer and as a tile's address.
  Value shared_memory() const { return shared_; }
  Value SharedAddress(int64_t offset) const;

  llvm::Type* SumType() const;
  Expr Row(int half) const { return thread_ / 32 * 16 + thread_ % 32 / 4 + 8 * half; }
  Expr Column(int64_t group) const { return thread_ % 4 * 2 + 8 * group; }

  // Where the elements of one piece are in global memory, and an i1 that is false if zeros should
  // take their place. The address must be valid and 16-byte aligned in either case.
  struct Source {
    Value address;
    Value exists;
  };
  // All threads start to fill the tile.
  void StartCopy(const SharedTile& tile, absl::FunctionRef<Source(Expr row, Expr column)> source);
  // Waits until all threads' copies have arrived, and until none reads a tile any more.
  void FinishCopies();

  // For loops that copy several tiles ahead. The copies started since the last call become a group.
  void EndCopyGroup();
  // As FinishCopies, except that the latest `pending` groups may still be on their way.
  void FinishCopyGroups(int pending);
  // The same without the block's barrier.
  void AwaitOwnCopies(int pending);

  // A tile whose columns run along the depth of a product, or else whose rows do. The second is not
  // for s8, nor for f32 with wgmma.
  struct Operand {
    SharedTile tile;
    bool rows_are_depth = false;
  };
  // sum + left right. The left operand has 16 rows of the result for each warp, and is either in
  // shared memory or in `left_words`: four for each 32 bytes of the depth. The sum is a fragment of
  // f32 or s32, or null for zeros. Its columns are rounded up to a multiple of 16.
  struct Product {
    Value sum = nullptr;
    Operand left;
    Values left_words;
    Operand right;
    int64_t first_step = 0;  // Of the right operand, if the words are for only part of the depth.
  };
  // Gives the sums. Until Finish has given them back, they may go only to the next Start.
  Values Start(std::span<const Product> products);
  // Waits until only the latest Start may still read its tiles. With mma.sync, none does.
  void FinishEarlier();
  Values Finish(const Values& sums);

  // The left words of a fragment in the operands' type.
  Values WordsOfFragment(Value fragment) const;

  // One mma.sync, from registers: adds a product of one step to a group of eight columns.
  void MultiplyInWarp(Values& sums, int64_t group, const Values& left, Value right0, Value right1);

 private:
  int64_t StepsOf(const Product& product) const;
  // The address of a 16-byte piece.
  Value Piece(const SharedTile& tile, Expr row, Expr piece);
  Value Descriptor(const Operand& x, Value address);
  Value Rounded(Value word) const;
  Values LoadSquare(const Operand& x, Expr square, int64_t step, bool is_left);
  Value MultiplyInWarps(const Product& product);

  Nest& nest_;
  Ir& ir_;
  const GpuMachine& machine_;
  Expr thread_;
  int threads_;
  ElementType type_;
  bool use_wgmma_;
  Value shared_;
  Value warp_group_ = nullptr;  // Which 128 threads of the block these are.
};

}  // namespace tensord::compiler
