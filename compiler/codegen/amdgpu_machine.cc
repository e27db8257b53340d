#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/TargetParser/TargetParser.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "compiler/codegen/machine.h"
#include "core/base/file.h"
#include "core/plan/gpu_toolkits.h"

namespace tensord::compiler {
namespace {

// Version 4 loads in every ROCm from 4.2 on.
constexpr int kCodeObjectVersion = 400;

// Runs the linker on files in memory, because a compile worker may write no others.
absl::StatusOr<std::string> LinkSharedObject(const std::string& linker, const std::string& object) {
  const FileDescriptor input(memfd_create("object", MFD_CLOEXEC));
  const FileDescriptor output(memfd_create("linked", MFD_CLOEXEC));
  if (!input.valid() || !output.valid() ||
      write(input.get(), object.data(), object.size()) != std::ssize(object)) {
    return absl::ResourceExhaustedError("cannot make a file in memory for the linker");
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
  const char* const arguments[] = {
      linker.c_str(), "-shared", "--no-undefined", "--threads=1", "/proc/self/fd/0",
      "-o",           "-",       nullptr};
  pid_t pid = 0;
  errno = posix_spawn(&pid, linker.c_str(), &files, nullptr, const_cast<char* const*>(arguments),
                      environ);
  const absl::Status started = errno == 0 ? absl::OkStatus() : FileError("start", linker);
  posix_spawn_file_actions_destroy(&files);
  if (!started.ok()) return absl::InternalError(started.message());
  int status = -1;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  if (status != 0) {
    return absl::InternalError(
        absl::StrCat(linker, " failed with status ", WIFEXITED(status) ? WEXITSTATUS(status) : -1));
  }
  return ReadWholeFile(absl::StrCat("/proc/self/fd/", output.get()));
}

// Says why the file cannot be used. LLVM reads the bitcode of its own version and of older ones;
// ROCm 7 comes with LLVM 20's.
absl::Status CheckBitcodeVersion(const std::string& path) {
  const auto file = llvm::MemoryBuffer::getFile(path);
  if (!file) return absl::NotFoundError(absl::StrCat(path, ": ", file.getError().message()));
  llvm::Expected<std::string> producer = llvm::getBitcodeProducerString(**file);
  if (!producer) {
    return absl::DataLossError(absl::StrCat(path, ": ", llvm::toString(producer.takeError())));
  }
  llvm::StringRef version = *producer;  // "LLVM20.0.0git".
  int major = 0;
  if (version.consume_front("LLVM") && !version.consumeInteger(10, major) &&
      major > LLVM_VERSION_MAJOR) {
    return absl::FailedPreconditionError(absl::StrCat(path, " was written by LLVM ", major));
  }
  return absl::OkStatus();
}

class AmdgpuMachine final : public GpuMachine {
 public:
  AmdgpuMachine(const Target& target, int optimization_level)
      : GpuMachine(target, optimization_level) {}

  llvm::Function* DeclareKernel(llvm::Module& module, const std::string& symbol, int buffers,
                                int block_threads) const override {
    if (module.getModuleFlag("amdhsa_code_object_version") == nullptr) {
      module.addModuleFlag(llvm::Module::Override, "amdhsa_code_object_version",
                           kCodeObjectVersion);
    }
    llvm::Function* function = DeclareWithBuffers(module, symbol, buffers);
    function->setCallingConv(llvm::CallingConv::AMDGPU_KERNEL);
    function->addFnAttr("amdgpu-flat-work-group-size", absl::StrCat("1,", block_threads));
    return function;
  }

  Value CallMath(Ir& ir, const std::string& name, const Values& arguments) const override {
    const std::string symbol =
        absl::StrCat("__ocml_", name, "_f", arguments[0]->getType()->getScalarSizeInBits());
    return ir.EachLane(arguments, [&](const Values& lane) { return CallPure(ir, symbol, lane); });
  }

  Value Accelerate(Ir& /*ir*/, hlo::Opcode /*opcode*/, ElementType /*type*/,
                   const Values& /*arguments*/) const override {
    return nullptr;
  }

  Value ThreadId(Ir& ir) const override {
    return ir.CreateIntrinsic(llvm::Intrinsic::amdgcn_workitem_id_x, {}, {});
  }

  Value BlockId(Ir& ir) const override {
    return ir.CreateIntrinsic(llvm::Intrinsic::amdgcn_workgroup_id_x, {}, {});
  }

  Value ShuffleXor(Ir& ir, Value word, int distance, int /*group*/) const override {
    // Blocks have one dimension, so the low bits of a thread's id are its place in its wave.
    Value source = ir.CreateAnd(ir.CreateXor(ThreadId(ir), distance), target().warp_size - 1);
    return ir.CreateIntrinsic(llvm::Intrinsic::amdgcn_ds_bpermute, {},
                              {ir.CreateShl(source, 2), word});
  }

  void Barrier(Ir& ir) const override { Meet(ir, "workgroup", llvm::Intrinsic::amdgcn_s_barrier); }

  Value Ballot(Ir& ir, Value predicate) const override {
    return ir.CreateIntrinsic(llvm::Intrinsic::amdgcn_ballot, {ir.getIntNTy(target().warp_size)},
                              {predicate});
  }

  void WarpBarrier(Ir& ir) const override {
    Meet(ir, "wavefront", llvm::Intrinsic::amdgcn_wave_barrier);
  }

  llvm::SyncScope::ID DeviceScope(Ir& ir) const override {
    return ir.getContext().getOrInsertSyncScopeID("agent");
  }

 private:
  static void Meet(Ir& ir, const char* scope_name, llvm::Intrinsic::ID barrier) {
    const llvm::SyncScope::ID scope = ir.getContext().getOrInsertSyncScopeID(scope_name);
    ir.CreateFence(llvm::AtomicOrdering::Release, scope);
    ir.CreateIntrinsic(barrier, {}, {});
    ir.CreateFence(llvm::AtomicOrdering::Acquire, scope);
  }

  absl::StatusOr<std::string> FindMathLibrary() const override {
    const std::string& folder = target().device_library_path;
    std::vector<std::string> problems;
    for (const std::string& path : folder.empty() ? FindOcml() : std::vector{folder + "/ocml.bc"}) {
      const absl::Status status = CheckBitcodeVersion(path);
      if (status.ok()) return path;
      problems.emplace_back(status.message());
    }
    if (problems.empty()) problems = {"there is none under ROCM_PATH, /opt/rocm or /usr/lib"};
    return absl::FailedPreconditionError(absl::StrCat(
        "this program needs an ocml.bc that LLVM ", LLVM_VERSION_MAJOR, " can read (",
        absl::StrJoin(problems, "; "),
        "); install the package rocm-device-libs of Debian 12 or of ROCm 6, or start the daemon "
        "with --device-library and the folder of such a file"));
  }

  // ocml reads its settings from constants. Older ROCm releases lack those of newer GPUs.
  void AfterLinking(llvm::Module& module) const override {
    const llvm::AMDGPU::IsaVersion isa = llvm::AMDGPU::getIsaVersion(target().architecture);
    const std::pair<const char*, unsigned> settings[] = {
        {"__oclc_ISA_version", isa.Major * 1000 + isa.Minor * 100 + isa.Stepping},
        {"__oclc_ABI_version", kCodeObjectVersion},
        {"__oclc_correctly_rounded_sqrt32", 1},
        {"__oclc_daz_opt", 0},
        {"__oclc_finite_only_opt", 0},
        {"__oclc_unsafe_math_opt", 0},
        {"__oclc_wavefrontsize64", target().warp_size == 64 ? 1 : 0},
    };
    for (const auto& [name, value] : settings) {
      llvm::GlobalVariable* setting = module.getNamedGlobal(name);
      if (setting == nullptr) continue;
      setting->setInitializer(llvm::ConstantInt::get(setting->getValueType(), value));
      setting->setConstant(true);
      setting->setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  }

  absl::StatusOr<std::string> Package(std::string code) const override {
    const std::vector<std::string> linkers =
        target().linker_path.empty() ? FindRocmLinkers() : std::vector{target().linker_path};
    if (linkers.empty()) {
      return absl::FailedPreconditionError(
          "ROCm code needs the linker ld.lld (the package lld-19); install it, or give the daemon "
          "its path");
    }
    return LinkSharedObject(linkers.front(), code);
  }
};

}  // namespace

std::unique_ptr<Machine> NewAmdgpuMachine(const Target& target, int optimization_level) {
  return std::make_unique<AmdgpuMachine>(target, optimization_level);
}

}  // namespace tensord::compiler
