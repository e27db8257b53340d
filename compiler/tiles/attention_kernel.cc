#include "compiler/tiles/attention_kernel.h"

#include "compiler/codegen/kernels.h"
#include "compiler/index/dims.h"

namespace tensord::compiler {
namespace {

// Rough rates of one compute unit, which only decide where turns may end.
constexpr double kGpuFlopsPerNanosecond = 3000;
constexpr double kCpuFlopsPerVectorByte = 1.5;

}  // namespace

AttentionSizes AttentionTask::SizesOf(const hlo::Instruction& op) {
  const std::vector<hlo::Instruction*>& views = op.called[0]->root->operands;
  return {.batch = views[1]->dims()[0],
          .held = views[3]->dims()[1],
          .streamed = views[1]->dims()[1],
          .depths = {views[1]->dims()[2], views[2]->dims()[2]},
          .element_bytes = ByteWidth(views[1]->type())};
}

int64_t AttentionTask::CountOf(const hlo::Instruction& op) {
  const auto& spec = op.get<hlo::AttentionSpec>();
  const AttentionSizes sizes = SizesOf(op);
  return sizes.batch * spec.splits * CeilDivide(sizes.held, spec.held_tile);
}

AttentionTask::AttentionTask(Nest& nest, const Machine& machine, const hlo::Instruction& op,
                             const Values& buffers, Expr task)
    : op_(op),
      spec_(op.get<hlo::AttentionSpec>()),
      views_(op.called[0]->root->operands),
      sizes_(SizesOf(op)),
      tiles_(CeilDivide(sizes_.streamed, spec_.streamed_tile)),
      nest_(nest),
      ir_(nest_.ir()),
      values_(nest_, machine, *op.called[0], no_analysis_, no_schedule_, buffers) {
  for (const Shape& shape : op.shape.elements()) {
    results_.push_back({buffers[op.operands.size() + results_.size()],
                        values_.elementwise().formats().MemoryType(shape.element_type()),
                        shape.element_count()});
  }
  const int64_t held_tiles = CeilDivide(sizes_.held, spec_.held_tile);
  const Index digits = Delinearize(task, {sizes_.batch, spec_.splits, held_tiles});
  item_ = digits[0];
  split_ = digits[1];
  // Under a causal mask the last queries have the most to do, and long tasks should start first.
  const bool holds_queries = spec_.softmax || spec_.weighed == Dims{0};
  held_tile_ = holds_queries ? digits[2] * -1 + (held_tiles - 1) : digits[2];
}

Value AttentionTask::Entry(Expr tile) {
  return values_.Emit(*views_[0], {item_, held_tile_, tile});
}

Value AttentionTask::FirstEntry() { return Entry(split_ * CeilDivide(tiles_, spec_.splits)); }

Value AttentionTask::NextEntry(Value entry) {
  Value next = ir_.CreateAdd(ir_.CreateLShr(entry, 1), ir_.getInt32(1));
  next = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, next, ir_.getInt32(tiles_));
  return Entry(nest_.Bind(next, tiles_));
}

Value AttentionTask::IsVisited(Value entry) {
  Value end = nest_.Materialize((split_ + 1) * CeilDivide(tiles_, spec_.splits), ir_.getInt32Ty());
  end = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, end, ir_.getInt32(tiles_));
  return ir_.CreateICmpULT(ir_.CreateLShr(entry, 1), end);
}

Expr AttentionTask::FirstStreamed(Value entry) {
  Value tile = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, ir_.CreateLShr(entry, 1),
                                         ir_.getInt32(tiles_ - 1));
  return nest_.Bind(tile, tiles_ - 1) * spec_.streamed_tile;
}

void AttentionTask::ForEachEntry(absl::FunctionRef<void(Value)> visit) {
  llvm::AllocaInst* current = ir_.NewSlot(ir_.getInt32Ty());
  ir_.CreateStore(FirstEntry(), current);
  nest_.If(IsVisited(ir_.Get(current)), [&] {
    nest_.Until([&] {
      Value entry = ir_.Get(current);
      visit(entry);
      Value next = NextEntry(entry);
      ir_.CreateStore(next, current);
      return ir_.CreateNot(IsVisited(next));
    });
  });
}

void AttentionTask::ForFunctionOf(Value entry,
                                  absl::FunctionRef<void(const hlo::Computation&, bool)> weigh) {
  const bool has_tail = sizes_.streamed % spec_.streamed_tile != 0;
  if (op_.called[1] == op_.called[2] && !has_tail) return weigh(*op_.called[1], false);
  nest_.If(
      ir_.CreateTrunc(entry, ir_.getInt1Ty()), [&] { weigh(*op_.called[1], has_tail); },
      [&] { weigh(*op_.called[2], false); });
}

void AttentionTask::StoreSum(int64_t sum, Expr row, Expr column, Value value) {
  const Index index = Reindex(nest_.pool(), {split_, item_, row},
                              {spec_.splits, sizes_.batch, sizes_.held}, spec_.row_axes);
  Expr position = column;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    position = position + index[axis] * spec_.row_strides[sum * index.size() + axis];
  }
  const ElementType type = op_.shape.elements()[sum].element_type();
  values_.arrays().Store(results_[sum], position,
                         values_.elementwise().formats().ToMemory(type, value));
}

void AttentionTask::StoreStatistics(Expr row, Value largest, Value total) {
  const Expr position = (split_ * sizes_.batch + item_) * sizes_.held + row;
  values_.arrays().Store(results_[1], position, largest);
  values_.arrays().Store(results_[2], position, total);
}

double AttentionFlops(const hlo::Instruction& op) {
  const auto& spec = op.get<hlo::AttentionSpec>();
  const AttentionSizes sizes = AttentionTask::SizesOf(op);
  int64_t depth = 0;
  for (const int64_t array : Join(Sequence(spec.products), spec.weighed))
    depth += sizes.depths[array];
  return 2.0 * static_cast<double>(sizes.batch * depth) *
         static_cast<double>(sizes.held * sizes.streamed);
}

Kernel EmitAttention(llvm::Module& module, const Machine& machine, const std::string& symbol,
                     const TileKernel& source) {
  const hlo::Instruction& op = *source.op;
  const Target& target = machine.target();
  const int64_t held_tile = op.get<hlo::AttentionSpec>().held_tile;
  const int threads = target.is_gpu() ? static_cast<int>(2 * held_tile) : 1;
  KernelFunction function(module, machine, symbol,
                          static_cast<int>(op.operands.size() + op.shape.elements().size()),
                          threads);
  Values buffers = function.ConstantBuffers(static_cast<int>(op.operands.size()));
  for (size_t i = 0; i < op.shape.elements().size(); ++i)
    buffers.push_back(function.Buffer(static_cast<int>(buffers.size())));
  int64_t shared_bytes = 0;
  function.ForEachWorker(AttentionTask::CountOf(op) * threads, [&](Expr worker) {
    AttentionTask task(function.nest(), machine, op, buffers, worker / threads);
    if (target.is_gpu()) {
      shared_bytes = EmitGpuAttention(function, task, worker % threads, source.use_wgmma);
    } else if (task.spec().softmax && task.sizes().held < kMinQueriesForLanes) {
      EmitCpuDecoding(function, machine, task);
    } else {
      EmitCpuAttention(function, machine, task);
    }
  });
  const int64_t held = AttentionTask::SizesOf(op).held;
  const double padded_flops = AttentionFlops(op) * static_cast<double>(RoundUp(held, held_tile)) /
                              static_cast<double>(held);
  Kernel kernel = function.Finish(
      padded_flops /
      (target.is_gpu() ? kGpuFlopsPerNanosecond : kCpuFlopsPerVectorByte * target.vector_bytes));
  kernel.shared_bytes = static_cast<int32_t>(shared_bytes);
  return kernel;
}

}  // namespace tensord::compiler
