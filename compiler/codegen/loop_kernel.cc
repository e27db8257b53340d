// Passes of a short loop in one CPU kernel. Its small arrays are copied to the stack, and so stay
// in registers once the steps' kernels are inlined.
#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <algorithm>

#include "compiler/codegen/kernels.h"

namespace tensord::compiler {
namespace {

constexpr int64_t kMaxLocalBytes = 128;
constexpr double kMaxInlinedNanoseconds = 50;  // Beyond it, the call hardly matters.

class LoopEmitter {
 public:
  LoopEmitter(KernelFunction& function, const Machine& machine, const LoopKernel& kernel)
      : function_(function),
        nest_(function.nest()),
        ir_(nest_.ir()),
        machine_(machine),
        kernel_(kernel) {}

  void Emit() {
    const int count = static_cast<int>(kernel_.buffers.size());
    for (int i = 0; i < count; ++i) addresses_.push_back(BringIn(i));
    Value passes = ir_.CreateLoad(ir_.getInt64Ty(), function_.Buffer(count));
    llvm::AllocaInst* done = ir_.NewSlot(ir_.getInt64Ty());
    ir_.CreateStore(ir_.getInt64(0), done);
    nest_.Until([&] {
      EmitSteps(kernel_.loop.body);
      EmitSteps(kernel_.loop.condition);
      ir_.CreateStore(ir_.CreateAdd(ir_.Get(done), ir_.getInt64(1)), done);
      Value ends = ir_.CreateICmpEQ(ir_.Get(done), passes);
      if (kernel_.loop.trip_count) return ends;
      Value goes_on = ir_.CreateLoad(ir_.getInt8Ty(), AddressOf(kernel_.loop.predicate));
      return ir_.CreateOr(ends, ir_.CreateIsNull(goes_on));
    });
    for (int i = 0; i < count; ++i) {
      if (!IsLocal(i) || !written_.contains(addresses_[i])) continue;
      Copy(addresses_[i], function_.Buffer(i), kernel_.buffers[i].size);
    }
  }

  // Comes last, because it splits blocks.
  void Inline() {
    for (llvm::CallInst* call : short_calls_) {
      llvm::InlineFunctionInfo ignored;
      llvm::InlineFunction(*call, ignored);
    }
    for (const auto& [number, callee] : callees_) {
      if (callee.function->use_empty()) callee.function->eraseFromParent();
    }
    ir_.function().addFnAttr(kInlinedAttribute);
  }

 private:
  struct Callee {
    llvm::Function* function = nullptr;
    Kernel kernel;
  };

  bool IsLocal(int buffer) const { return kernel_.buffers[buffer].size <= kMaxLocalBytes; }

  Value BringIn(int buffer) {
    if (!IsLocal(buffer)) return function_.Buffer(buffer);
    const int64_t bytes = kernel_.buffers[buffer].size;
    llvm::AllocaInst* local = ir_.NewSlot(llvm::ArrayType::get(ir_.getInt8Ty(), bytes));
    local->setAlignment(llvm::Align(kKernelBufferAlignment));
    Copy(function_.Buffer(buffer), local, bytes);
    return local;
  }

  void Copy(Value source, Value destination, int64_t bytes) {
    ir_.CreateMemCpy(destination, {}, source, {}, bytes);
  }

  Value AddressOf(const Slice& slice) const {
    return addresses_[std::ranges::find(kernel_.buffers, slice) - kernel_.buffers.begin()];
  }

  void EmitSteps(const Steps& steps) {
    for (const Step& step : steps) {
      if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
        Copy(AddressOf(copy->source), AddressOf(copy->destination), copy->source.size);
        written_.insert(AddressOf(copy->destination));
      } else if (const auto* conditional = std::get_if<ConditionalStep>(&step.action)) {
        EmitBranches(*conditional, 0);
      } else {
        EmitCall(std::get<KernelStep>(step.action));
      }
    }
  }

  void EmitBranches(const ConditionalStep& conditional, size_t first) {
    const Steps& branch = conditional.branches[first];
    if (first + 1 == conditional.branches.size()) return EmitSteps(branch);
    Value selector = ir_.CreateLoad(ir_.getInt32Ty(), AddressOf(conditional.selector));
    nest_.If(
        ir_.CreateICmpEQ(selector, ir_.getInt32(first)), [&] { EmitSteps(branch); },
        [&] { EmitBranches(conditional, first + 1); });
  }

  void EmitCall(const KernelStep& step) {
    const KernelGroup& group = kernel_.kernels.at(step.kernel);
    Callee& callee = callees_[step.kernel];
    if (callee.function == nullptr) {
      const std::string symbol = absl::StrCat(ir_.function().getName().str(), "_", step.kernel);
      callee.kernel = EmitFusions(ir_.module(), machine_, symbol, group);
      callee.function = ir_.module().getFunction(symbol);
      callee.function->setLinkage(llvm::GlobalValue::InternalLinkage);
    }
    const size_t count = step.arguments.size();
    Value arguments = ir_.NewSlot(llvm::ArrayType::get(ir_.getPtrTy(), count));
    for (size_t i = 0; i < count; ++i) {
      Value address = AddressOf(step.arguments[i]);
      ir_.CreateStore(address, ir_.CreateConstGEP1_64(ir_.getPtrTy(), arguments, i));
      if (i >= group[0].computation->parameters.size()) written_.insert(address);
    }
    const int64_t tasks = callee.kernel.task_count;
    llvm::CallInst* call =
        ir_.CreateCall(callee.function, {arguments, ir_.getInt64(0), ir_.getInt64(tasks)});
    if (callee.kernel.task_nanoseconds * static_cast<double>(tasks) <= kMaxInlinedNanoseconds) {
      short_calls_.push_back(call);
    }
  }

  KernelFunction& function_;
  Nest& nest_;
  Ir& ir_;
  const Machine& machine_;
  const LoopKernel& kernel_;
  Values addresses_;
  llvm::SmallPtrSet<Value, 8> written_;
  absl::flat_hash_map<int32_t, Callee> callees_;
  std::vector<llvm::CallInst*> short_calls_;
};

}  // namespace

Kernel EmitLoop(llvm::Module& module, const Machine& machine, const std::string& symbol,
                const LoopKernel& loop) {
  KernelFunction function(module, machine, symbol, static_cast<int>(loop.buffers.size()) + 1, 1);
  LoopEmitter emitter(function, machine, loop);
  function.ForEachWorker(1, [&](Expr) { emitter.Emit(); });
  Kernel kernel = function.Finish(loop.nanoseconds);
  emitter.Inline();
  return kernel;
}

}  // namespace tensord::compiler
