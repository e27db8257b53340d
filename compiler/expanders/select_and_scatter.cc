// select-and-scatter: a reduce-window finds the position that each window selects, and a scatter
// sends the source there.
#include "compiler/expanders/arrays.h"
#include "compiler/expanders/rare_ops.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kNoPosition = -1;  // Of padding. A scatter drops what is sent there.

// Picks one of two (value, position) pairs. `select` favours one side on ties, and a reduce-window
// may combine in any order, so it is always asked about the earlier element first.
hlo::Computation* Chooser(Builder& outer, const hlo::Computation& select, ElementType position) {
  Builder b(outer.module(), "choose");
  const Shape& value = select.parameters[0]->shape;
  const Expr x{&b, b.Parameter(value)};
  const Expr i{&b, b.Parameter(Shape(position, {}))};
  const Expr y{&b, b.Parameter(value)};
  const Expr j{&b, b.Parameter(Shape(position, {}))};
  const Expr in_order = i < j;
  const Expr keeps_earlier{
      &b, b.Inline(select, {Select(in_order, x, y).op, Select(in_order, y, x).op})};
  const Expr keeps_x =
      Equal(j, kNoPosition) | (~Equal(i, kNoPosition) & Equal(keeps_earlier, in_order));
  const Op root = b.Tuple({Select(keeps_x, x, y).op, Select(keeps_x, i, j).op});
  outer.Update(b.status());
  return b.Finish(root);
}

}  // namespace

Op ExpandSelectAndScatter(Builder& b, Op op) {
  const Expr x{&b, op->operand(0)};
  const Expr source{&b, op->operand(1)};
  const Expr blank = Broadcast({&b, op->operand(2)}, {x.count()}, {});
  if (x.count() == 0 || source.count() == 0) return Reshape(blank, x.dims()).op;

  const ElementType position = x.count() > kMaxIndex ? ElementType::kS64 : kIndexType;
  const Op chosen = b.Make(Opcode::kReduceWindow,
                           {x.op, LinearIndex(b, position, x.dims()).op, b.Splat(x.type(), 0),
                            b.IntegerSplat(position, kNoPosition)},
                           op->attributes, {Chooser(b, *op->called[0], position)});
  const hlo::Indexing indexing{
      .collapsed_dims = {0}, .index_map = {0}, .index_vector_dim = source.rank()};
  const Op scattered = b.Make(Opcode::kScatter, {blank.op, b.Element(chosen, 1), source.op},
                              indexing, {op->called[1]});
  return b.Reshape(scattered, x.dims());
}

}  // namespace tensord::compiler::expanders
