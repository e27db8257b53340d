// Distances or similarities between many points cost little to compute and much to store. Where
// they only go into a reduction, one kernel computes and reduces them tile by tile.
#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/kernel_inputs.h"
#include "compiler/lowering/product_types.h"
#include "compiler/products/products.h"
#include "compiler/products/weights_outliner.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

constexpr int64_t kPieceBytes = 16;
// With more, the products outweigh the stores, and a library is faster at those.
constexpr int64_t kMaxDepthBytes = 1024;
// Fewer sums stay in the cache.
constexpr int64_t kMinReducedSums = int64_t{1} << 21;
constexpr int64_t kMinLines = 32;
constexpr size_t kMaxOpsBeforeReduce = 16;

struct ReducedDot {
  std::vector<Op> region;  // The dot and the elementwise ops after it, in order.
  Op reduce = nullptr;
  bool reduces_right = true;  // The right operand's free axes, or else the left one's.
};

bool IsShallowDot(const hlo::Instruction& op, const Job& job) {
  if (op.opcode != Opcode::kDot || ElementCount(op) < kMinReducedSums) return false;
  const ElementType type = op.operand(0)->type();
  const DotOperand left = LeftOf(op);
  const int64_t depth = left.ContractedSize();
  const bool allows_tf32 =
      op.get<hlo::DotSpec>().precision == hlo::Precision::kDefault &&
      MayLoseDigits(static_cast<double>(ElementCount(op)) * static_cast<double>(depth), job);
  // The sums must outweigh a copy of the operands, which padding may take.
  return left.batch.empty() && type == op.operand(1)->type() && IsFloat(type) &&
         (ByteWidth(type) == 2 || (type == ElementType::kF32 && allows_tf32)) &&
         (op.type() == type || op.type() == ElementType::kF32) && depth > 1 &&
         depth * ByteWidth(type) <= kMaxDepthBytes &&
         std::min(left.FreeSize(), RightOf(op).FreeSize()) >= std::max(kMinLines, depth / 2);
}

bool SuitsTiles(const hlo::Instruction& reduce) {
  // A sum of narrow floats has a wider accumulator than its combiner says.
  const bool picks = SimpleCombiner(*reduce.called[0]) != Opcode::kAdd &&
                     SimpleCombiner(*reduce.called[0]) != Opcode::kMultiply;
  return Commutes(*reduce.called[0]) && std::ranges::all_of(reduce.operands, [&](Op x) {
           return ByteWidth(x->type()) >= 4 || (picks && ByteWidth(x->type()) == 2);
         });
}

std::optional<ReducedDot> MatchReducedDot(Op dot, const Graph& graph) {
  ReducedDot match = {.region = {dot}};
  for (size_t i = 0; i < match.region.size(); ++i) {
    for (Op user : graph.users.at(match.region[i])) {
      if (user->opcode == Opcode::kReduce && (match.reduce == nullptr || match.reduce == user)) {
        match.reduce = user;
      } else if (!Has(user->opcode, hlo::kElementwise) ||
                 match.region.size() > kMaxOpsBeforeReduce) {
        return std::nullopt;
      } else if (std::ranges::count(match.region, user) == 0) {
        match.region.push_back(user);
      }
    }
  }
  if (match.reduce == nullptr || !SuitsTiles(*match.reduce)) return std::nullopt;
  std::ranges::sort(match.region, {}, [&](Op op) { return graph.order.at(op); });
  Dims reduced = match.reduce->dimensions();
  std::ranges::sort(reduced);
  const Dims axes = Sequence(dot->rank());
  const auto middle = axes.begin() + std::ssize(LeftOf(*dot).free);
  match.reduces_right = reduced == Dims(middle, axes.end());
  if (!match.reduces_right && reduced != Dims(axes.begin(), middle)) return std::nullopt;
  return match;
}

// The kernel reads its inputs from memory, so an iota is stored along its own axis only.
Op WithoutRepeats(Builder& b, Op op) {
  if (op->opcode != Opcode::kIota) return op;
  const int64_t axis = op->number();
  return b.Broadcast(b.Iota(op->type(), {op->dims()[axis]}, 0), op->dims(), {axis});
}

Op MakeReducedProduct(Builder& b, const ReducedDot& match) {
  Op dot = match.region[0];
  Op reduce = match.reduce;
  const int64_t count = std::ssize(reduce->operands) / 2;
  const Dims dims = {LeftOf(*dot).FreeSize(), RightOf(*dot).FreeSize()};
  std::array factors = {LeftOf(*dot), RightOf(*dot)};
  if (!match.reduces_right) std::swap(factors[0], factors[1]);
  KernelInputs inputs(b.module());
  const int64_t piece = kPieceBytes / ByteWidth(dot->operand(0)->type());
  for (const DotOperand& factor : factors) {
    inputs.Add(PadToMultiple(b, AsMatrix(b, factor.value, factor), 1, piece), piece);
  }

  Builder epilogue(b.module(), "epilogue");
  absl::flat_hash_map<Op, Op> scalars = {
      {dot, epilogue.Convert(epilogue.Parameter({ElementType::kF32, {}}), dot->type())}};
  const auto scalar_of = [&](Op op) {
    Op& scalar = scalars[op];
    if (scalar != nullptr) return scalar;
    if (const hlo::Instruction* number = SplatConstant(*op)) {
      return scalar = epilogue.Constant(number->get<Literal>());
    }
    Op matrix =
        op->rank() == 0 ? b.Broadcast(op, dims, {}) : b.Reshape(WithoutRepeats(b, op), dims);
    inputs.Add(match.reduces_right ? matrix : b.Transpose(matrix, {1, 0}));
    return scalar = epilogue.Parameter({op->type(), {}});
  };
  for (Op op : std::span(match.region).subspan(1)) {
    std::vector<Op> operands;
    for (Op operand : op->operands) operands.push_back(scalar_of(operand));
    scalars[op] = epilogue.MakeWithShape(op->opcode, {op->type(), {}}, operands, op->attributes);
  }

  const int64_t tile_columns = factors[1].FreeSize() > 64 ? 128 : 64;
  const Dims partial = {CeilDivide(factors[1].FreeSize(), tile_columns), factors[0].FreeSize()};
  std::vector<Op> numbers;
  std::vector<Shape> shapes;
  for (int64_t i = 0; i < count; ++i) {
    numbers.push_back(scalar_of(reduce->operand(i)));
    shapes.emplace_back(numbers.back()->type(), partial);
  }
  hlo::Computation* finish = epilogue.Finish(epilogue.Tuple(numbers));
  b.Update(epilogue.status());
  hlo::Computation* views = inputs.Finish(b);
  Op product = b.MakeWithShape(Opcode::kReducedProduct, Shape::Tuple(shapes), inputs.operands(),
                               hlo::Number{tile_columns}, {views, finish, reduce->called[0]});
  product->name = dot->name;
  std::vector<Op> operands = reduce->operands;
  for (int64_t i = 0; i < count; ++i) {
    operands[i] = b.Reshape(b.Element(product, i), Join({partial[0]}, ResultDims(*reduce)));
  }
  return b.Make(Opcode::kReduce, operands, hlo::Dimensions{{0}}, reduce->called);
}

absl::StatusOr<bool> FuseReducedProductsOf(hlo::Module& module, hlo::Computation& computation,
                                           const Job& job) {
  std::optional<Graph> graph;
  absl::flat_hash_map<Op, ReducedDot> matches;  // By their reduce.
  for (const auto& op : computation.instructions) {
    if (!IsShallowDot(*op, job)) continue;
    if (!graph) graph.emplace(computation);
    if (auto match = MatchReducedDot(op.get(), *graph)) matches.emplace(match->reduce, *match);
  }
  if (matches.empty()) return false;
  return Rewrite(module, computation, [&](Builder& b, Op op) -> Op {
    const auto match = matches.find(op);
    return match == matches.end() ? nullptr : MakeReducedProduct(b, match->second);
  });
}

}  // namespace

absl::StatusOr<bool> FuseReducedProducts(hlo::Module& module, const Job& job) {
  if (!job.options.fusion || job.target.compute_capability() < 80) return false;
  bool changed = false;
  for (hlo::Computation* computation : StepComputations(module)) {
    TD_ASSIGN_OR_RETURN(const bool fused, FuseReducedProductsOf(module, *computation, job));
    changed |= fused;
  }
  return changed;
}

}  // namespace tensord::compiler
