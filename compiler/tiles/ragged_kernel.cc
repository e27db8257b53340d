// A ragged product on a GPU's tensor cores. A block computes one tile of the result.
// The operands are 16-bit floats with aligned rows, and their ragged axis is not the minor one.
#include <algorithm>
#include <array>
#include <vector>

#include "compiler/codegen/kernels.h"
#include "compiler/index/dims.h"
#include "compiler/tiles/product_tile.h"
#include "compiler/tiles/ragged_rows.h"

namespace tensord::compiler {
namespace {

constexpr int kThreads = ProductTiling::kThreads;
constexpr int64_t kTileRows = ProductTiling::kRows;

// The sizes, and how they are cut.
struct RaggedTiling {
  explicit RaggedTiling(const TileKernel& source)
      : spec(source.op->get<hlo::RaggedGemmSpec>()),
        groups(source.op->operand(2)->dims()[0]),
        m(source.op->dims().end()[-2]),
        n(source.op->dims().back()),
        k(spec.product.depth),
        tile{source.op->operand(0)->type(), source.op->type(), n, source.use_wgmma},
        row_tiles(spec.over_rows ? RaggedRowTiles(m, kTileRows, groups)
                                 : groups * CeilDivide(m, kTileRows)),
        column_tiles(CeilDivide(n, tile.columns())) {}

  const hlo::RaggedGemmSpec& spec;
  int64_t groups;
  int64_t m;
  int64_t n;
  int64_t k;
  ProductTiling tile;
  int64_t row_tiles;
  int64_t column_tiles;
};

class RaggedBlock {
 public:
  RaggedBlock(KernelFunction& function, const TileKernel& source, const RaggedTiling& tiling,
              Expr worker)
      : nest_(function.nest()),
        ir_(nest_.ir()),
        formats_(ir_, *function.gpu()),
        op_(*source.op),
        tiling_(tiling),
        thread_(worker % kThreads),
        row_tile_(worker / kThreads / tiling.column_tiles),
        first_column_(worker / kThreads % tiling.column_tiles * tiling.tile.columns()),
        tile_(function, tiling.tile, thread_) {
    for (int i = 0; i <= std::ssize(op_.operands); ++i) {
      const Shape& shape = i < std::ssize(op_.operands) ? op_.operand(i)->shape : op_.shape;
      buffers_.push_back(
          {function.Buffer(i), formats_.MemoryType(shape.element_type()), shape.element_count()});
    }
  }

  void Emit() { tiling_.spec.over_rows ? EmitOverRows() : EmitOverDepth(); }

 private:
  enum Buffer : uint8_t { kLeft, kRight, kStarts, kEnds, kPicks };  // The result is last.

  // The rows of the left operand or the columns of the right one that the block reads.
  struct Lines {
    Expr first;
    Value end;  // An i32.
  };

  Value Int(Expr x) { return nest_.Materialize(x, ir_.getInt32Ty()); }

  GroupBounds BoundsWithin(int64_t length) {
    return {nest_, buffers_[kStarts], buffers_[kEnds], length};
  }

  void EmitOverRows() {
    GroupBounds bounds = BoundsWithin(tiling_.m);
    const RowTile tile = FindRowTile(nest_, bounds, row_tile_, kTileRows, thread_ % 32);
    nest_.If(ir_.CreateICmpSLT(tile.begin, tile.end), [&] {
      const Lines rows = {nest_.Bind(tile.begin, tiling_.m - 1), tile.end};
      nest_.If(ir_.CreateICmpSLT(tile.first_group, tile.end_group), [&] {
        nest_.Loop(tile.first_group, tile.end_group, tiling_.groups, [&](Expr group) {
          nest_.If(bounds.Covers(group, tile.begin),
                   [&] { AddProduct(group, rows, ir_.getInt32(0), ir_.getInt32(tiling_.k)); });
        });
      });
      StoreSums(nest_.pool().Constant(0), rows);
    });
  }

  void EmitOverDepth() {
    const int64_t tiles_per_group = tiling_.row_tiles / tiling_.groups;
    const Expr group = row_tile_ / tiles_per_group;
    const Lines rows = {row_tile_ % tiles_per_group * kTileRows, ir_.getInt32(tiling_.m)};
    GroupBounds bounds = BoundsWithin(tiling_.k);
    Value begin = bounds.Start(group);
    Value end = bounds.End(group);
    nest_.If(ir_.CreateICmpSLT(begin, end), [&] { AddProduct(group, rows, begin, end); });
    StoreSums(group * (tiling_.m * tiling_.n), rows);
  }

  // The strides of an operand along the groups, its lines and the depth.
  std::array<int64_t, 3> StridesOf(Buffer side) const {
    const Dims& strides = LayoutOf(side).strides;
    return {strides[0], strides[side == kLeft ? 1 : 2], strides[side == kLeft ? 2 : 1]};
  }

  const hlo::MatrixLayout& LayoutOf(Buffer side) const {
    return side == kLeft ? tiling_.spec.product.lhs : tiling_.spec.product.rhs;
  }

  // Which row of the left operand a row of the product takes. It is clamped, as in a gather.
  Expr PickedRow(Expr row) {
    const int64_t last = op_.operand(0)->dims()[0] - 1;
    Value place = nest_.Materialize(nest_.AtMost(row, tiling_.m - 1));
    Value pick = ir_.CreateLoad(ir_.getInt32Ty(),
                                ir_.CreateGEP(ir_.getInt32Ty(), buffers_[kPicks].base, place));
    pick = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, pick, ir_.getInt32(0));
    return nest_.Bind(ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, pick, ir_.getInt32(last)),
                      last);
  }

  // Adds the depth from `begin` to `end`, which is not empty. What lies beyond the lines or the
  // depth is zeros.
  void AddProduct(Expr group, const Lines& rows, Value begin, Value end) {
    // A thread copies the same few rows of every slice, the first of them ahead of the loop.
    std::vector<std::pair<Expr, Expr>> picked;
    const auto source_of = [&](Expr row) {
      const auto known = std::ranges::find(picked, row, &std::pair<Expr, Expr>::first);
      return known != picked.end() ? known->second
                                   : picked.emplace_back(row, PickedRow(row)).second;
    };
    const auto locate = [&](int number, Expr line, Expr depth) -> TensorCores::Source {
      const auto side = static_cast<Buffer>(number);
      const Lines lines = side == kLeft ? rows : Lines{first_column_, ir_.getInt32(tiling_.n)};
      const std::array<int64_t, 3> strides = StridesOf(side);
      line = lines.first + line;
      Value exists = ir_.CreateAnd(ir_.CreateICmpULT(Int(line), lines.end),
                                   ir_.CreateICmpULT(Int(depth), end));
      if (side == kLeft && op_.operands.size() > kPicks) line = source_of(line);
      Value position = nest_.Materialize(group * strides[0] + line * strides[1] +
                                         depth * strides[2] + LayoutOf(side).offset);
      position = ir_.CreateSelect(exists, position, IntLike(position, 0));
      return {ir_.CreateGEP(buffers_[side].element, buffers_[side].base, position), exists};
    };
    tile_.Add(begin, end, tiling_.k, {StridesOf(kLeft)[2] == 1, StridesOf(kRight)[2] == 1}, locate);
  }

  void StoreSums(Expr offset, const Lines& rows) {
    const Array& result = buffers_.back();
    tile_.Store(
        result.element, [&](Value sums, Expr, Expr) { return formats_.ToMemory(op_.type(), sums); },
        [&](Expr row, Expr column) -> TensorCores::Source {
          row = rows.first + row;
          column = first_column_ + column;
          Value position = nest_.Materialize(offset + row * tiling_.n + column);
          return {ir_.CreateGEP(result.element, result.base, position),
                  ir_.CreateAnd(ir_.CreateICmpULT(Int(row), rows.end),
                                ir_.CreateICmpULT(Int(column), ir_.getInt32(tiling_.n)))};
        });
  }

  Nest& nest_;
  Ir& ir_;
  Formats formats_;
  const hlo::Instruction& op_;
  const RaggedTiling& tiling_;
  Expr thread_;
  Expr row_tile_;
  Expr first_column_;
  ProductTile tile_;
  std::vector<Array> buffers_;
};

// On one compute unit. Groups that overlap can make a product cost as much as one for each group.
// Even then it takes at most kMostExcess times the estimate, and so still takes turns.
double RaggedNanoseconds(const RaggedTiling& tiling, const Target& target) {
  constexpr double kMostExcess = 32;
  const auto groups = static_cast<double>(tiling.groups);
  const double tile =
      2.0 * kTileRows * static_cast<double>(tiling.tile.columns()) / target.rates.f16_flops;
  const double depth = static_cast<double>(tiling.k) / (tiling.spec.over_rows ? 1 : groups);
  return static_cast<double>(tiling.row_tiles * tiling.column_tiles) * tile *
         (depth + static_cast<double>(tiling.tile.slice_depth())) *
         std::max(1.0, groups / kMostExcess);
}

}  // namespace

Kernel EmitRaggedGemm(llvm::Module& module, const Machine& machine, const std::string& symbol,
                      const TileKernel& source) {
  const RaggedTiling tiling(source);
  KernelFunction function(module, machine, symbol, static_cast<int>(source.op->operands.size()) + 1,
                          kThreads);
  function.ForEachWorker(tiling.row_tiles * tiling.column_tiles * kThreads, [&](Expr worker) {
    RaggedBlock(function, source, tiling, worker).Emit();
  });
  Kernel kernel = function.Finish(RaggedNanoseconds(tiling, machine.target()));
  kernel.shared_bytes = static_cast<int32_t>(tiling.tile.shared_bytes());
  return kernel;
}

}  // namespace tensord::compiler
