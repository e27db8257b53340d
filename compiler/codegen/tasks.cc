#include "compiler/codegen/tasks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "compiler/index/dims.h"

namespace tensord::compiler {

KernelFunction::KernelFunction(llvm::Module& module, const Machine& machine,
                               const std::string& symbol, int buffers, int block_threads)
    : gpu_(machine.target().is_gpu() ? static_cast<const GpuMachine*>(&machine) : nullptr),
      function_(machine.DeclareKernel(module, symbol, buffers, block_threads)),
      ir_(llvm::BasicBlock::Create(module.getContext(), "", function_)),
      nest_(ir_, gpu_ != nullptr),
      kernel_{.symbol = symbol, .block_threads = block_threads} {}

Value KernelFunction::Buffer(int number) {
  if (gpu_ != nullptr) return function_->getArg(number);
  return ir_.CreateLoad(ir_.getPtrTy(),
                        ir_.CreateConstGEP1_64(ir_.getPtrTy(), function_->getArg(0), number));
}

void KernelFunction::MarkConstant(int number) {
  if (gpu_ == nullptr) return;
  function_->addParamAttr(number, llvm::Attribute::NoAlias);
  function_->addParamAttr(number, llvm::Attribute::ReadOnly);
}

Values KernelFunction::ConstantBuffers(int count) {
  Values buffers;
  for (int i = 0; i < count; ++i) {
    buffers.push_back(Buffer(i));
    MarkConstant(i);
  }
  return buffers;
}

Kernel KernelFunction::Finish(double nanoseconds) {
  ir_.CreateRetVoid();
  kernel_.task_nanoseconds = nanoseconds / static_cast<double>(kernel_.task_count);
  return kernel_;
}

Value KernelFunction::TaskNumber() {
  Value first = function_->getArg(function_->arg_size() - 1);
  return ir_.CreateAdd(first, ir_.CreateZExt(gpu_->BlockId(ir_), first->getType()));
}

void KernelFunction::ForEachWorker(int64_t count, Nest::LoopBody body) {
  const int threads = kernel_.block_threads;
  const int64_t tasks = CeilDivide(count, threads);
  const int64_t earlier_tasks = std::exchange(kernel_.task_count, kernel_.task_count + tasks);
  if (gpu_ == nullptr) {
    if (count == 1) return body(nest_.pool().Constant(0));
    return nest_.Loop(function_->getArg(1), function_->getArg(2), count, body);
  }
  Value task = TaskNumber();
  task = ir_.CreateSub(task, IntLike(task, earlier_tasks));
  const auto emit = [&] {
    nest_.Seal();  // No other body may find its values.
    const Expr block = nest_.Bind(task, tasks - 1);
    nest_.IfBelow(block * threads + nest_.Bind(gpu_->ThreadId(ir_), threads - 1), count, body);
  };
  if (!has_several_bodies_) return emit();
  nest_.If(ir_.CreateICmpULT(task, IntLike(task, tasks)), emit);
}

void KernelFunction::ForEachTile(const Dims& dims, const Schedule& schedule, TileBody body) {
  if (dims.empty()) return ForEachWorker(1, [&](Expr) { body(std::array{Index()}); });
  Dims blocks = dims;
  blocks.back() = CeilDivide(dims.back(), schedule.lanes);
  if (schedule.tile_axis >= 0) {
    blocks[schedule.tile_axis] = CeilDivide(dims[schedule.tile_axis], schedule.tile);
  }
  if (gpu_ != nullptr) return GpuTiles(dims, blocks, schedule, body);
  CpuTiles(dims, blocks, schedule, body);
}

// A task is a chunk of the innermost loop. Neighbouring tasks differ in the other tiled loop, and
// so find the chunk's data in the cache.
void KernelFunction::CpuTiles(const Dims& dims, const Dims& blocks, const Schedule& schedule,
                              TileBody body) {
  const int64_t last = std::ssize(dims) - 1;
  const int64_t inner = schedule.tile_axis >= 0 ? schedule.tile_axis : last;
  const int64_t chunks = CeilDivide(blocks[inner], schedule.chunk);
  const int64_t chunk = CeilDivide(blocks[inner], chunks);
  Dims tiled = {inner};
  if (schedule.tile_axis >= 0) tiled.push_back(last);
  const Dims order = Join(Complement(tiled, last + 1), tiled);
  Dims counts = blocks;
  counts[inner] = CeilDivide(blocks[inner], chunk);

  ForEachWorker(Product(counts), [&](Expr task) {
    const Index digits = Delinearize(task, Pick(counts, order));
    Index at(dims.size());
    for (size_t i = 0; i < order.size(); ++i) at[order[i]] = digits[i];
    const Expr first = at[inner] * chunk;
    const auto tile = [&](Expr block) {
      at[inner] = block;
      EmitTile(dims, at, schedule, body);
    };
    if (blocks[inner] % chunk == 0) return nest_.Loop(chunk, [&](Expr i) { tile(first + i); });
    Value end = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, nest_.Materialize(first + chunk),
                                          ir_.getInt64(blocks[inner]));
    nest_.Loop(nest_.Materialize(first), end, blocks[inner], tile);
  });
}

// Where a block's threads form a rectangle, both loops see whole cache lines.
void KernelFunction::GpuTiles(const Dims& dims, const Dims& blocks, const Schedule& schedule,
                              TileBody body) {
  const int64_t axis = schedule.tile_axis;
  if (!schedule.square_blocks) {
    return ForEachWorker(Product(blocks), [&](Expr thread) {
      EmitTile(dims, Delinearize(thread, blocks), schedule, body);
    });
  }
  const auto side = [](int64_t count, int64_t most) {
    return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count))), most);
  };
  const int64_t width = side(blocks.back(), schedule.jammed || schedule.lanes == 1 ? 16 : 8);
  const int64_t height = side(blocks[axis], kernel_.block_threads / width);
  Dims counts = Join(blocks, Dims{height, width});
  counts[axis] = CeilDivide(blocks[axis], height);
  counts[dims.size() - 1] = CeilDivide(blocks.back(), width);
  ForEachWorker(Product(counts), [&](Expr thread) {
    const Index digits = Delinearize(thread, counts);
    Index at(digits.begin(), digits.end() - 2);
    nest_.IfBelow(at[axis] * height + digits[dims.size()], blocks[axis], [&](Expr row) {
      nest_.IfBelow(at.back() * width + digits.back(), blocks.back(), [&](Expr column) {
        at[axis] = row;
        at.back() = column;
        EmitTile(dims, at, schedule, body);
      });
    });
  });
}

// Gives `body` the first index and the size of a block. A last block that is short gets its own
// code.
void KernelFunction::WithTail(Expr block, int64_t size, int step,
                              absl::FunctionRef<void(Expr, int)> body) {
  const int64_t whole = size / step;
  const int rest = static_cast<int>(size % step);
  if (rest == 0) return body(block * step, step);
  if (whole == 0) return body(nest_.pool().Constant(0), rest);
  nest_.If(
      nest_.Holds({block, 0, whole - 1}),
      [&] {
        if (whole == 1) nest_.Seal();
        body(nest_.Bind(nest_.Materialize(block), whole - 1) * step, step);
      },
      [&] {
        nest_.Seal();
        body(nest_.pool().Constant(whole * step), rest);
      });
}

void KernelFunction::EmitTile(const Dims& dims, Index blocks, const Schedule& schedule,
                              TileBody body) {
  ExprPool& pool = nest_.pool();
  const int axis = schedule.tile_axis;
  Index index = blocks;
  WithTail(blocks.back(), dims.back(), schedule.lanes, [&](Expr column, int lanes) {
    index.back() = column + pool.Lane(lanes);
    if (axis < 0) return body({&index, 1});
    WithTail(blocks[axis], dims[axis], schedule.tile, [&](Expr row, int rows) {
      if (!schedule.jammed) {
        index[axis] = row + pool.Lane(rows * lanes) / lanes;
        index.back() = column + pool.Lane(rows * lanes) % lanes;
        return body({&index, 1});
      }
      std::vector<Index> indices(rows, index);
      for (int i = 0; i < rows; ++i) indices[i][axis] = row + i;
      body(indices);
    });
  });
}

}  // namespace tensord::compiler
