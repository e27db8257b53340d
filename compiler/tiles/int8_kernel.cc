// A product of s8 whose sums go through their epilogue before they are stored. The depth and the
// result's rows are multiples of 16 bytes.
#include "compiler/codegen/kernels.h"
#include "compiler/tiles/product_tile.h"

namespace tensord::compiler {

Kernel EmitInt8Product(llvm::Module& module, const Machine& machine, const std::string& symbol,
                       const TileKernel& source) {
  constexpr int kThreads = ProductTiling::kThreads;
  const hlo::Instruction& op = *source.op;
  const std::span<hlo::Instruction* const> views = op.called[0]->root->operands;
  const Dims& sizes = op.dims();
  const int64_t depth = views[0]->dims()[1];
  const ProductTiling tiling = {ElementType::kS8, op.type(), sizes[1], source.use_wgmma};
  const Dims tiles = {CeilDivide(sizes[0], ProductTiling::kRows),
                      CeilDivide(sizes[1], tiling.columns())};
  const int operands = static_cast<int>(op.operands.size());
  KernelFunction function(module, machine, symbol, operands + 1, kThreads);
  Nest& nest = function.nest();
  Ir& ir = nest.ir();
  const KernelAnalysis no_analysis;
  const Schedule no_schedule;
  ValueEmitter values(nest, machine, *op.called[0], no_analysis, no_schedule,
                      function.ConstantBuffers(operands));
  const Formats& formats = values.elementwise().formats();
  const Array result = {function.Buffer(operands), formats.MemoryType(op.type()), Product(sizes)};

  function.ForEachWorker(Product(tiles) * kThreads, [&](Expr worker) {
    const auto [row_tile, column_tile] = TileInCacheOrder(worker / kThreads, tiles[0], tiles[1]);
    const Index first = {row_tile * ProductTiling::kRows, column_tile * tiling.columns()};
    // Lines past the end repeat the last one, and are not stored.
    const auto line_at = [&](int side, Expr line) {
      return nest.AtMost(first[side] + line, sizes[side] - 1);
    };
    ProductTile tile(function, tiling, worker % kThreads);
    tile.Add(ir.getInt32(0), ir.getInt32(depth), depth, {true, true},
             [&](int side, Expr line, Expr k) -> TensorCores::Source {
               const Index index = {line_at(side, line), nest.AtMost(k / 16, depth / 16 - 1) * 16};
               return {values.Locate(*views[side], index), nest.Holds({k, 0, depth - 1})};
             });
    const auto finish = [&](Value sums, Expr row, Expr column) {
      const Expr pair = nest.AtMost((first[1] + column) / 2, sizes[1] / 2 - 1);
      Values arguments = {sums};
      for (const hlo::Instruction* view : views.subspan(2)) {
        arguments.push_back(values.Emit(*view, {line_at(0, row), pair * 2 + nest.pool().Lane(2)}));
      }
      return formats.ToMemory(op.type(), values.elementwise().Apply(*op.called[1], arguments)[0]);
    };
    tile.Store(result.element, finish, [&](Expr row, Expr column) -> TensorCores::Source {
      return {values.arrays().Address(result, (first[0] + row) * sizes[1] + first[1] + column),
              ir.CreateAnd(nest.Holds({first[0] + row, 0, sizes[0] - 1}),
                           nest.Holds({first[1] + column, 0, sizes[1] - 1}))};
    });
  });
  const double sums = static_cast<double>(Product(tiles) * ProductTiling::kRows * tiling.columns());
  Kernel kernel =
      function.Finish(sums * static_cast<double>(depth) / machine.target().rates.f16_flops);
  kernel.shared_bytes = static_cast<int32_t>(tiling.shared_bytes());
  return kernel;
}

}  // namespace tensord::compiler
