#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/index_map.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/lowering.h"
#include "compiler/schedule/schedule.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

constexpr int64_t kMinUpdatesInPart = 8192;
constexpr int64_t kMaxCopiedBytes = int64_t{8} << 20;

// How many private copies of the destination are worth having.
int64_t PartsFor(const hlo::Instruction& scatter, const Target& target) {
  const auto& spec = scatter.get<hlo::Indexing>();
  if (!scatter.shape.is_array() || SimpleCombiner(*scatter.called[0]) != Opcode::kAdd ||
      IsParallelScatter(scatter, target) || !spec.operand_batching_dims.empty() ||
      ByteWidth(scatter.type()) < 4 || Product(ScatterWindow(scatter)) >= kMinSharedWindow ||
      scatter.operand(2)->rank() == 0 || Contains(spec.window_dims, 0) ||
      spec.index_vector_dim == 0) {
    return 1;
  }
  const hlo::Instruction& updates = *scatter.operand(2);
  return std::min(
      {int64_t{target.compute_units}, updates.dims()[0], ElementCount(updates) / kMinUpdatesInPart,
       ElementCount(updates) / ElementCount(scatter), kMaxCopiedBytes / scatter.shape.byte_size()});
}

Op InParts(Builder& b, Op op, int64_t parts) {
  const int64_t count = op->operand(2)->dims()[0];
  const int64_t even = count / parts * parts;
  const auto split = [&](Op x) {
    Dims dims = Join({parts}, x->dims());
    dims[1] = count / parts;
    return b.Reshape(b.SliceInDim(x, 0, 0, even), dims);
  };
  hlo::Indexing spec = op->get<hlo::Indexing>();
  for (Dims* axes : {&spec.window_dims, &spec.collapsed_dims, &spec.index_map}) {
    for (int64_t& axis : *axes) ++axis;
  }
  ++spec.index_vector_dim;
  spec.operand_batching_dims = spec.indices_batching_dims = {0};
  Op zero = b.Splat(op->type(), -0.0);
  Op copies = b.Make(Opcode::kScatter,
                     {b.Broadcast(zero, Join({parts}, op->dims()), {}), split(op->operand(1)),
                      split(op->operand(2))},
                     spec, op->called);
  Op sum = b.Add(op->operand(0), b.Reduce(copies, zero, {0}, Opcode::kAdd));
  if (even == count) return sum;
  return b.Make(Opcode::kScatter,
                {sum, b.SliceInDim(op->operand(1), 0, even, count),
                 b.SliceInDim(op->operand(2), 0, even, count)},
                op->attributes, op->called);
}

}  // namespace

absl::StatusOr<bool> SplitScatters(hlo::Module& module, const Job& job) {
  return RewriteSteps(module, [&](Builder& b, Op op) -> Op {
    const int64_t parts = op->opcode == Opcode::kScatter ? PartsFor(*op, job.target) : 1;
    return parts > 1 ? InParts(b, op, parts) : nullptr;
  });
}

}  // namespace tensord::compiler
