// A product whose sums go through an epilogue and into a reduction along the rows of their tile, in
// registers. The depth is a multiple of 16 bytes.
#include "compiler/codegen/kernels.h"
#include "compiler/index/op_facts.h"
#include "compiler/tiles/product_tile.h"

namespace tensord::compiler {
namespace {

constexpr int kThreadsOfRow = 4;  // In a fragment.
constexpr double kOperationsPerSum = 16;

// Of some columns of one row. `exists` is an i1 that is false while all are past the end.
struct Partial {
  Values numbers;
  Value exists = nullptr;
};

}  // namespace

Kernel EmitReducedProduct(llvm::Module& module, const Machine& machine, const std::string& symbol,
                          const hlo::Instruction& op) {
  constexpr int kThreads = ProductTiling::kThreads;
  const std::span<hlo::Instruction* const> views = op.called[0]->root->operands;
  const std::vector<Shape>& results = op.shape.elements();
  const Dims sizes = {views[0]->dims()[0], views[1]->dims()[0]};
  const int64_t depth = views[0]->dims()[1];
  const int64_t piece = 16 / ByteWidth(views[0]->type());
  // With mma.sync two blocks fit a multiprocessor, so one reduces while the other loads.
  const ProductTiling tiling = {views[0]->type(), ElementType::kPred, op.number()};
  const Dims tiles = {CeilDivide(sizes[0], ProductTiling::kRows), results[0].dims()[0]};
  const int operands = static_cast<int>(op.operands.size());
  KernelFunction function(module, machine, symbol, operands + static_cast<int>(results.size()),
                          kThreads);
  Nest& nest = function.nest();
  Ir& ir = nest.ir();
  const KernelAnalysis no_analysis;
  const Schedule no_schedule;
  ValueEmitter values(nest, machine, *op.called[0], no_analysis, no_schedule,
                      function.ConstantBuffers(operands));
  const Elementwise& elementwise = values.elementwise();

  const auto combine = [&](const Partial& a, const Partial& b) {
    Values both = a.numbers;
    both.append(b.numbers);
    Partial sum = {elementwise.Apply(*op.called[2], both), ir.CreateOr(a.exists, b.exists)};
    for (size_t i = 0; i < results.size(); ++i) {
      sum.numbers[i] = ir.CreateSelect(
          b.exists, ir.CreateSelect(a.exists, sum.numbers[i], b.numbers[i]), a.numbers[i]);
    }
    return sum;
  };
  const auto combine_threads = [&](Values a, Values b) {
    Value a_exists = a.pop_back_val();
    Value b_exists = b.pop_back_val();
    Partial sum = combine({a, a_exists}, {b, b_exists});
    sum.numbers.push_back(sum.exists);
    return sum.numbers;
  };

  function.ForEachWorker(Product(tiles) * kThreads, [&](Expr worker) {
    const Expr thread = worker % kThreads;
    const auto [row_tile, column_tile] = TileInCacheOrder(worker / kThreads, tiles[0], tiles[1]);
    const Index first = {row_tile * ProductTiling::kRows, column_tile * tiling.columns()};
    // Lines past the end repeat the last one.
    const auto line_at = [&](int side, Expr line) {
      return nest.AtMost(first[side] + line, sizes[side] - 1);
    };
    ProductTile tile(function, tiling, thread);
    tile.Add(ir.getInt32(0), ir.getInt32(depth), depth, {true, true},
             [&](int side, Expr line, Expr k) -> TensorCores::Source {
               const Index index = {line_at(side, line),
                                    nest.AtMost(k / piece, depth / piece - 1) * piece};
               return {values.Locate(*views[side], index), nest.Holds({k, 0, depth - 1})};
             });
    tile.cores().ExpectBlocksPerUnit(2);
    const Values sums = ScalarsOf(ir, tile.Sums());
    const RowTeam team(nest, 1, *function.gpu(), kThreadsOfRow, thread % kThreadsOfRow);
    for (const int half : {0, 1}) {
      const Expr row = tile.cores().Row(half);
      Partial own;
      for (int64_t i = 0; 2 * i < std::ssize(sums); ++i) {
        const Expr column = tile.cores().Column(i / 2) + i % 2;
        Values arguments = {sums[i / 2 * 4 + int64_t{2} * half + i % 2]};
        for (const hlo::Instruction* view : views.subspan(2)) {
          arguments.push_back(values.Emit(*view, {line_at(0, row), line_at(1, column)}));
        }
        const Partial next = {elementwise.Apply(*op.called[1], arguments),
                              nest.Holds({first[1] + column, 0, sizes[1] - 1})};
        // A thread's columns ascend, so if any exists the first does.
        own =
            i == 0 ? next : Partial{combine({own.numbers, ir.getTrue()}, next).numbers, own.exists};
      }
      own.numbers.push_back(own.exists);
      const Values whole = team.AllReduce(own.numbers, combine_threads);
      team.Once([&] {
        nest.IfBelow(first[0] + row, sizes[0], [&](Expr at) {
          for (int i = 0; i < std::ssize(results); ++i) {
            const ElementType type = results[i].element_type();
            const Array result = {function.Buffer(operands + i),
                                  elementwise.formats().MemoryType(type),
                                  results[i].element_count()};
            values.arrays().Store(result, column_tile * sizes[0] + at,
                                  elementwise.formats().ToMemory(type, whole[i]));
          }
        });
      });
    }
  });
  const double sums = static_cast<double>(Product(tiles) * ProductTiling::kRows * tiling.columns());
  const UnitRates& rates = machine.target().rates;
  Kernel kernel = function.Finish(
      sums *
      (static_cast<double>(2 * depth) / rates.ProductFlops(tiling.type, /*allow_tf32=*/true) +
       kOperationsPerSum / rates.ProductFlops(ElementType::kF32, /*allow_tf32=*/false)));
  kernel.shared_bytes = static_cast<int32_t>(tiling.stages() * tiling.stage_bytes());
  return kernel;
}

}  // namespace tensord::compiler
