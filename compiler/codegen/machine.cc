#include "compiler/codegen/machine.h"

#include <absl/strings/str_cat.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <mutex>

#include "compiler/codegen/codegen.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

constexpr char kAfterInlining[] =
    "instcombine<no-verify-fixpoint>,simplifycfg,sroa,instcombine<no-verify-fixpoint>";

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
  });
}

std::string TripleOf(const Target& target) {
  if (target.kind == TargetKind::kCuda) return "nvptx64-nvidia-cuda";
  return target.kind == TargetKind::kRocm ? "amdgcn-amd-amdhsa" : llvm::sys::getProcessTriple();
}

std::string FeaturesOf(const Target& target) {
  if (target.kind == TargetKind::kCuda) return absl::StrCat("+ptx", target.ptx_version);
  if (target.kind == TargetKind::kRocm) return absl::StrCat("+wavefrontsize", target.warp_size);
  return target.features;
}

}  // namespace

Machine::Machine(Target target, int optimization_level)
    : target_(std::move(target)), optimization_level_(optimization_level) {}

Machine::~Machine() = default;

absl::StatusOr<std::unique_ptr<Machine>> Machine::Create(const Target& target,
                                                         int optimization_level) {
  InitializeLlvm();
  const std::string triple = TripleOf(target);
  std::string error;
  const llvm::Target* llvm_target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (llvm_target == nullptr) return absl::InternalError(error);
  const std::unique_ptr<llvm::MCSubtargetInfo> known(
      llvm_target->createMCSubtargetInfo(triple, "", ""));
  Target chosen = target;
  if (!known->isCPUStringValid(target.architecture)) {
    if (target.kind != TargetKind::kCuda) {
      return absl::UnimplementedError(
          absl::StrCat("LLVM does not know the architecture '", target.architecture, "'"));
    }
    chosen.architecture = "sm_90";  // A newer GPU's driver compiles older PTX.
  }

  const auto make = target.kind == TargetKind::kCuda   ? NewNvptxMachine
                    : target.kind == TargetKind::kRocm ? NewAmdgpuMachine
                                                       : NewCpuMachine;
  std::unique_ptr<Machine> machine = make(chosen, optimization_level);
  const auto level =
      optimization_level >= 3 ? llvm::CodeGenOptLevel::Aggressive : llvm::CodeGenOptLevel::Less;
  // Only code that says it is for Hopper alone may hold wgmma.
  const std::string processor = HasWgmma(target) ? "sm_90a" : chosen.architecture;
  machine->llvm_machine_.reset(llvm_target->createTargetMachine(
      triple, processor, FeaturesOf(chosen), {}, llvm::Reloc::PIC_, llvm::CodeModel::Small, level));
  return machine;
}

std::unique_ptr<llvm::Module> Machine::NewModule(llvm::LLVMContext& context) const {
  auto module = std::make_unique<llvm::Module>("kernels", context);
  module->setTargetTriple(llvm_machine_->getTargetTriple().str());
  module->setDataLayout(llvm_machine_->createDataLayout());
  return module;
}

absl::Status Machine::LinkMathLibrary(llvm::Module& module) const {
  TD_ASSIGN_OR_RETURN(const std::string path, FindMathLibrary());
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, diagnostic, module.getContext());
  if (library == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot read ", path, ": ", diagnostic.getMessage().str()));
  }
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  const auto internalize = [](llvm::Module& linked, const llvm::StringSet<>& names) {
    for (const auto& name : names) {
      llvm::GlobalValue* value = linked.getNamedValue(name.getKey());
      if (value->isDeclaration()) continue;
      value->setLinkage(llvm::GlobalValue::InternalLinkage);
      if (auto* function = llvm::dyn_cast<llvm::Function>(value)) {
        function->removeFnAttr("target-features");
        function->removeFnAttr("target-cpu");
      }
    }
  };
  if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded,
                                internalize)) {
    return absl::FailedPreconditionError(absl::StrCat("cannot link ", path));
  }
  AfterLinking(module);
  return absl::OkStatus();
}

// The emitter has vectorised, hoisted and shared values already, so few passes are needed.
absl::Status Machine::Optimize(llvm::Module& module, bool linked) const {
  std::string pipeline = "function(sroa,early-cse,simplifycfg)";
  if (target_.is_gpu()) {
    pipeline = "function(sroa,scalarizer,early-cse,instsimplify,simplifycfg,adce)";
  }
  if (linked) {
    const bool reflects = target_.kind == TargetKind::kCuda;
    absl::StrAppend(&pipeline, reflects ? ",function(nvvm-reflect)" : "",
                    ",cgscc(function(instsimplify,simplifycfg),inline),globaldce");
  }
  if (optimization_level_ >= 3) absl::StrAppend(&pipeline, ",default<O2>");

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(llvm_machine_.get());
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  llvm::FunctionPassManager after_inlining;
  if (llvm::Error error =
          llvm::joinErrors(builder.parsePassPipeline(passes, pipeline),
                           builder.parsePassPipeline(after_inlining, kAfterInlining))) {
    return absl::InternalError(llvm::toString(std::move(error)));
  }
  passes.run(module, modules);
  for (llvm::Function& function : module) {
    if (function.hasFnAttribute(kInlinedAttribute)) after_inlining.run(function, functions);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Machine::Finish(llvm::Module& module) {
  std::string problems;
  if (llvm::raw_string_ostream stream(problems); llvm::verifyModule(module, &stream)) {
    return absl::InternalError(absl::StrCat("generated invalid code: ", problems.substr(0, 1000)));
  }
  const bool links = target_.is_gpu() && std::ranges::any_of(module, [](const llvm::Function& f) {
                       return f.isDeclaration() && !f.isIntrinsic();
                     });
  if (links) TD_RETURN_IF_ERROR(LinkMathLibrary(module));
  TD_RETURN_IF_ERROR(Optimize(module, links));
  AfterOptimizing(module);

  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  const auto format = target_.kind == TargetKind::kCuda ? llvm::CodeGenFileType::AssemblyFile
                                                        : llvm::CodeGenFileType::ObjectFile;
  if (llvm_machine_->addPassesToEmitFile(passes, stream, nullptr, format)) {
    return absl::InternalError("LLVM cannot write code for this target");
  }
  passes.run(module);
  return Package(std::string(code));
}

llvm::Function* GpuMachine::DeclareWithBuffers(llvm::Module& module, const std::string& symbol,
                                               int buffers) {
  constexpr unsigned kGlobalAddressSpace = 1;  // On both NVPTX and AMDGPU.
  llvm::LLVMContext& context = module.getContext();
  std::vector<llvm::Type*> types(buffers, llvm::PointerType::get(context, kGlobalAddressSpace));
  types.push_back(llvm::Type::getInt64Ty(context));
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context), types, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module);
  function->setConvergent();
  function->setDoesNotThrow();
  return function;
}

void GpuMachine::AtomicAdd(Ir& ir, Value address, Value value) const {
  const auto operation =
      value->getType()->isIntegerTy() ? llvm::AtomicRMWInst::Add : llvm::AtomicRMWInst::FAdd;
  ir.CreateAtomicRMW(operation, address, value, {}, llvm::AtomicOrdering::Monotonic,
                     DeviceScope(ir));
}

Value CallPure(Ir& ir, const std::string& symbol, const Values& arguments) {
  const std::vector<llvm::Type*> types(arguments.size(), arguments[0]->getType());
  const llvm::FunctionCallee callee =
      ir.module().getOrInsertFunction(symbol, llvm::FunctionType::get(types[0], types, false));
  llvm::CallInst* call = ir.CreateCall(callee, arguments);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::NoBuiltin);
  return call;
}

}  // namespace tensord::compiler
