#include "backends/cpu/native_code.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>

#include "backends/cpu/code_memory.h"
#include "backends/cpu/runtime_symbols.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

using ObjectFiles = std::vector<std::unique_ptr<llvm::object::ObjectFile>>;

// LLVM aborts if it is refused memory while it links, so enough for any layout is reserved first.
// Pages that stay unused cost nothing.
absl::StatusOr<std::unique_ptr<CodeMemory>> ReserveFor(const ObjectFiles& objects) {
  constexpr uint64_t kMostRelocationBytes = 64;  // A stub and an entry of the offset table.
  constexpr uint64_t kMostPaddingBytes = 64;     // LLVM's own, after a section.
  uint64_t bytes = kMostPaddingBytes;
  bool has_variables = false;
  for (const auto& object : objects) {
    for (const llvm::object::ELFSectionRef section : object->sections()) {
      bytes += section.getSize() + section.getAlignment().value() + kMostPaddingBytes;
      bytes += kMostRelocationBytes *
               std::distance(section.relocation_begin(), section.relocation_end());
      has_variables |= (section.getFlags() & llvm::ELF::SHF_WRITE) != 0 && section.getSize() > 0;
    }
  }
  const auto reserved = static_cast<int64_t>(bytes);
  return CodeMemory::Reserve(reserved, has_variables ? reserved : 0);
}

class SectionAllocator final : public llvm::RuntimeDyld::MemoryManager {
 public:
  explicit SectionAllocator(std::unique_ptr<CodeMemory> memory) : memory_(std::move(memory)) {}

  CodeMemory& memory() const { return *memory_; }

  uint8_t* allocateCodeSection(uintptr_t bytes, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/) override {
    return Take(CodeMemory::Region::kFixed, bytes, alignment);
  }

  // Without variables there is no writable region. What LLVM then asks for is the offset table,
  // which only the linker writes.
  uint8_t* allocateDataSection(uintptr_t bytes, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/, bool is_read_only) override {
    uint8_t* taken = is_read_only ? nullptr : Take(CodeMemory::Region::kWritable, bytes, alignment);
    return taken != nullptr ? taken : Take(CodeMemory::Region::kFixed, bytes, alignment);
  }

  // Kernels throw nothing.
  void registerEHFrames(uint8_t* /*address*/, uint64_t /*load_address*/, size_t /*size*/) override {
  }
  void deregisterEHFrames() override {}

  // LLVM's callers use this; ours seals the memory itself, to get the error.
  bool finalizeMemory(std::string* /*error*/) override { return !memory_->Seal().ok(); }

 private:
  uint8_t* Take(CodeMemory::Region region, size_t bytes, unsigned alignment) {
    return reinterpret_cast<uint8_t*>(memory_->Take(region, bytes, std::max(alignment, 1U)));
  }

  std::unique_ptr<CodeMemory> memory_;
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

absl::Status LinkError(const std::string& reason) {
  return absl::InternalError(absl::StrCat("cannot load generated code: ", reason));
}

class LinkedObjects final : public NativeCode {
 public:
  explicit LinkedObjects(std::unique_ptr<CodeMemory> memory) : sections_(std::move(memory)) {}

  absl::Status Add(const ObjectFiles& objects) {
    for (const auto& object : objects) {
      linker_.loadObject(*object);
      if (linker_.hasError()) return LinkError(linker_.getErrorString().str());
    }
    linker_.resolveRelocations();
    if (linker_.hasError()) return LinkError(linker_.getErrorString().str());
    return sections_.memory().Seal();
  }

  void* Find(const std::string& symbol) const override {
    return linker_.getSymbolLocalAddress(symbol);
  }

 private:
  SectionAllocator sections_;
  RuntimeResolver resolver_;
  llvm::RuntimeDyld linker_{sections_, resolver_};
};

class NoCode final : public NativeCode {
 public:
  void* Find(const std::string& /*symbol*/) const override { return nullptr; }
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
  if (objects.empty()) return std::make_unique<NoCode>();
  ObjectFiles files;
  for (const std::string& bytes : objects) {
    auto file = llvm::object::ObjectFile::createELFObjectFile({bytes, "generated code"});
    if (!file) return LinkError(llvm::toString(file.takeError()));
    if ((*file)->getArch() != llvm::Triple(LLVM_HOST_TRIPLE).getArch()) {
      return LinkError("it is for another processor");
    }
    files.push_back(std::move(*file));
  }
  TD_ASSIGN_OR_RETURN(std::unique_ptr<CodeMemory> memory, ReserveFor(files));
  auto code = std::make_unique<LinkedObjects>(std::move(memory));
  TD_RETURN_IF_ERROR(code->Add(files));
  return code;
}

}  // namespace tensord::backends
