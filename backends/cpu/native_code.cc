#include "backends/cpu/native_code.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/TargetParser/Host.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "backends/cpu/runtime_symbols.h"
#include "backends/runtime/arithmetic.h"

namespace tensord::backends {
namespace {

// Gives each object one mapping, so that its 32-bit offsets always reach: code and constants, then
// pages that stay writable.
class ObjectMemory final : public llvm::RuntimeDyld::MemoryManager {
 public:
  ~ObjectMemory() override {
    for (const Mapping& mapping : mappings_) munmap(mapping.start, mapping.bytes);
  }

  bool needsToReserveAllocationSpace() override { return true; }

  void reserveAllocationSpace(uintptr_t code_bytes, llvm::Align code_alignment,
                              uintptr_t constant_bytes, llvm::Align constant_alignment,
                              uintptr_t data_bytes, llvm::Align data_alignment) override {
    const auto pages = [](uint64_t bytes) {
      return RoundUp(static_cast<int64_t>(bytes), sysconf(_SC_PAGESIZE));
    };
    const int64_t fixed_bytes =
        pages(code_bytes + code_alignment.value() + constant_bytes + constant_alignment.value());
    const int64_t bytes = fixed_bytes + pages(data_bytes + data_alignment.value());
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // LLVM has no way to fail softly here.
    if (start == MAP_FAILED) llvm::report_bad_alloc_error("no memory for generated code");
    mappings_.push_back({static_cast<char*>(start), bytes, fixed_bytes});
    fixed_ = {start, static_cast<size_t>(fixed_bytes)};
    writable_ = {mappings_.back().start + fixed_bytes, static_cast<size_t>(bytes - fixed_bytes)};
  }

  uint8_t* allocateCodeSection(uintptr_t bytes, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/) override {
    return fixed_.Take(bytes, alignment);
  }

  uint8_t* allocateDataSection(uintptr_t bytes, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/, bool is_read_only) override {
    return (is_read_only ? fixed_ : writable_).Take(bytes, alignment);
  }

  // Kernels throw nothing.
  void registerEHFrames(uint8_t* /*address*/, uint64_t /*load_address*/, size_t /*size*/) override {
  }
  void deregisterEHFrames() override {}

  // Returns true on failure.
  bool finalizeMemory(std::string* /*error*/) override {
    return !std::ranges::all_of(mappings_, [](const Mapping& mapping) {
      __builtin___clear_cache(mapping.start, mapping.start + mapping.fixed_bytes);
      return mprotect(mapping.start, mapping.fixed_bytes, PROT_READ | PROT_EXEC) == 0;
    });
  }

 private:
  struct Mapping {
    char* start;
    int64_t bytes;
    int64_t fixed_bytes;
  };

  struct Region {
    void* next = nullptr;
    size_t room = 0;

    uint8_t* Take(size_t bytes, unsigned alignment) {
      auto* taken = static_cast<uint8_t*>(std::align(std::max(alignment, 1U), bytes, next, room));
      if (taken != nullptr) *this = {taken + bytes, room - bytes};
      return taken;
    }
  };

  std::vector<Mapping> mappings_;
  Region fixed_;
  Region writable_;
};

class RuntimeResolver final : public llvm::JITSymbolResolver {
 public:
  void lookup(const LookupSet& names, OnResolvedFunction on_resolved) override {
    LookupResult found;
    for (const llvm::StringRef name : names) {
      void* address = RuntimeSymbol(name.str());
      if (address == nullptr) {
        on_resolved(llvm::createStringError("it calls " + name + ", which kernels may not"));
        return;
      }
      found[name] = llvm::JITEvaluatedSymbol::fromPointer(address);
    }
    on_resolved(std::move(found));
  }

  llvm::Expected<LookupSet> getResponsibilitySet(const LookupSet& names) override { return names; }
};

class LinkedObjects final : public NativeCode {
 public:
  absl::Status Add(const std::vector<std::string>& objects) {
    for (const std::string& bytes : objects) {
      auto object = llvm::object::ObjectFile::createELFObjectFile({bytes, "generated code"});
      if (!object) return LinkError(llvm::toString(object.takeError()));
      if ((*object)->getArch() != llvm::Triple(LLVM_HOST_TRIPLE).getArch()) {
        return LinkError("it is for another processor");
      }
      linker_.loadObject(**object);
      if (linker_.hasError()) return LinkError(linker_.getErrorString().str());
    }
    if (objects.empty()) return absl::OkStatus();
    linker_.resolveRelocations();
    if (linker_.hasError()) return LinkError(linker_.getErrorString().str());
    if (memory_.finalizeMemory(nullptr)) return LinkError("the system forbids executable memory");
    return absl::OkStatus();
  }

  void* Find(const std::string& symbol) const override {
    return linker_.getSymbolLocalAddress(symbol);
  }

 private:
  static absl::Status LinkError(const std::string& reason) {
    return absl::InternalError(absl::StrCat("cannot load generated code: ", reason));
  }

  ObjectMemory memory_;
  RuntimeResolver resolver_;
  llvm::RuntimeDyld linker_{memory_, resolver_};
};

}  // namespace

Target HostInstructionSet() {
  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  std::vector<std::string> flags;
  for (const auto& feature : features) {
    flags.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  std::ranges::sort(flags);  // The text is part of cache keys.
  return {.architecture = llvm::sys::getHostCPUName().str(),
          .features = absl::StrJoin(flags, ","),
          .vector_bytes = features.lookup("avx512f") ? 64 : (features.lookup("avx") ? 32 : 16)};
}

absl::StatusOr<std::unique_ptr<NativeCode>> NativeCode::Link(
    const std::vector<std::string>& objects) {
  auto code = std::make_unique<LinkedObjects>();
  if (absl::Status status = code->Add(objects); !status.ok()) return status;
  return code;
}

}  // namespace tensord::backends
