// What differs between LLVM's targets: kernel entry points, threads, math calls and object formats.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "compiler/codegen/ir.h"
#include "core/plan/target.h"
#include "hlo/ir/opcode.h"

namespace llvm {
class TargetMachine;
}

namespace tensord::compiler {

// Marks a function into which kernels were inlined, and which so has more to simplify.
inline constexpr char kInlinedAttribute[] = "tensord-inlined";

// Not thread-safe; each thread makes its own.
class Machine {
 public:
  static absl::StatusOr<std::unique_ptr<Machine>> Create(const Target& target,
                                                         int optimization_level);
  virtual ~Machine();

  const Target& target() const { return target_; }
  std::unique_ptr<llvm::Module> NewModule(llvm::LLVMContext& context) const;
  // Optimises the module and gives an entry of Plan::code.
  absl::StatusOr<std::string> Finish(llvm::Module& module);

  // With the signature that Kernel in core/plan/plan.h describes.
  virtual llvm::Function* DeclareKernel(llvm::Module& module, const std::string& symbol,
                                        int buffers, int block_threads) const = 0;

  // A function of the C library, by its name for doubles, on aligned f32 or f64 values. A
  // lane's result does not depend on how many lanes there are.
  virtual Value CallMath(Ir& ir, const std::string& name, const Values& arguments) const = 0;
  // The target's own instructions for an op whose result will be rounded to `type`, or null.
  virtual Value Accelerate(Ir& ir, hlo::Opcode opcode, ElementType type,
                           const Values& arguments) const = 0;
  // The same for an op that takes and gives the bits of 16-bit floats, and rounds correctly.
  virtual Value AccelerateOnBits(Ir& /*ir*/, hlo::Opcode /*opcode*/, ElementType /*type*/,
                                 absl::FunctionRef<Values()> /*arguments*/) const {
    return nullptr;
  }
  // a * b + c. Nothing else fuses a product into a sum: no instruction has a fast-math flag.
  virtual Value MultiplyAdd(Ir& ir, Value a, Value b, Value c) const {
    return ir.CreateIntrinsic(llvm::Intrinsic::fma, {a->getType()}, {a, b, c});
  }
  // Correctly rounded. It may end the current block.
  virtual Value Divide(Ir& ir, Value a, Value b) const { return ir.CreateFDiv(a, b); }
  // Within 2 ulp, for use inside functions that are approximate anyway.
  virtual Value DivideApproximately(Ir& ir, Value a, Value b) const { return ir.CreateFDiv(a, b); }
  virtual bool ConvertsF16() const { return true; }
  // The bf16 bits of f32 values if the target has an instruction for it, or null.
  virtual Value RoundToBf16(Ir& /*ir*/, Value /*value*/) const { return nullptr; }

 protected:
  Machine(Target target, int optimization_level);

  llvm::TargetMachine& llvm_machine() const { return *llvm_machine_; }
  // The bitcode file that defines what CallMath calls, or empty if the loader resolves those.
  virtual absl::StatusOr<std::string> FindMathLibrary() const { return ""; }
  virtual void AfterLinking(llvm::Module& /*module*/) const {}
  virtual void AfterOptimizing(llvm::Module& /*module*/) const {}
  // Turns what LLVM wrote into what the driver loads.
  virtual absl::StatusOr<std::string> Package(std::string code) const { return code; }

 private:
  absl::Status LinkMathLibrary(llvm::Module& module) const;
  absl::Status Optimize(llvm::Module& module, bool linked) const;

  Target target_;
  int optimization_level_;
  std::unique_ptr<llvm::TargetMachine> llvm_machine_;
};

class GpuMachine : public Machine {
 public:
  // All i32.
  virtual Value ThreadId(Ir& ir) const = 0;
  virtual Value BlockId(Ir& ir) const = 0;
  // The `word` of the thread whose id differs by `distance`, in aligned groups of `group` threads.
  virtual Value ShuffleXor(Ir& ir, Value word, int distance, int group) const = 0;
  virtual void Barrier(Ir& ir) const = 0;
  // A bit for each thread of the warp, all of which must take part.
  virtual Value Ballot(Ir& ir, Value predicate) const = 0;
  virtual void WarpBarrier(Ir& ir) const = 0;
  // Of atomic operations that the whole device sees.
  virtual llvm::SyncScope::ID DeviceScope(Ir& ir) const = 0;
  // Of 32 or 64 bits; or of an aligned vector of floats, where the schedule asks for that.
  virtual void AtomicAdd(Ir& ir, Value address, Value value) const;

 protected:
  using Machine::Machine;

  static llvm::Function* DeclareWithBuffers(llvm::Module& module, const std::string& symbol,
                                            int buffers);
};

std::unique_ptr<Machine> NewCpuMachine(const Target& target, int optimization_level);
std::unique_ptr<Machine> NewNvptxMachine(const Target& target, int optimization_level);
std::unique_ptr<Machine> NewAmdgpuMachine(const Target& target, int optimization_level);

// Calls a function without side effects whose result has the type of its first argument.
Value CallPure(Ir& ir, const std::string& symbol, const Values& arguments);

}  // namespace tensord::compiler
