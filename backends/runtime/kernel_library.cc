#include "backends/runtime/kernel_library.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <elf.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <system_error>

#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

TargetKind KindOfLibrary(const std::string& contents) {
  if (absl::StartsWith(contents, ELFMAG) && contents.size() >= sizeof(Elf64_Ehdr)) {
    Elf64_Ehdr header;
    std::memcpy(&header, contents.data(), sizeof header);
    if (header.e_machine == EM_CUDA) return TargetKind::kCuda;
    return header.e_machine == EM_AMDGPU ? TargetKind::kRocm : TargetKind::kCpu;
  }
  const bool is_hip_bundle =
      absl::StartsWith(contents, "__CLANG_OFFLOAD_BUNDLE__") || absl::StartsWith(contents, "CCOB");
  return is_hip_bundle ? TargetKind::kRocm : TargetKind::kCuda;  // PTX or a fat binary.
}

std::string FieldText(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

}  // namespace

absl::StatusOr<KernelLibraryFile> ReadKernelLibrary(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) {
    return InKernelLibrary(path, absl::NotFoundError(std::generic_category().message(errno)));
  }
  std::ostringstream contents;
  if (!(contents << file.rdbuf())) {
    return InKernelLibrary(path, absl::InvalidArgumentError("it is empty, or not a file"));
  }
  KernelLibraryFile library{.path = path, .contents = std::move(contents).str()};
  library.kind = KindOfLibrary(library.contents);
  return library;
}

absl::Status InKernelLibrary(const std::string& path, const absl::Status& error) {
  return {error.code(), absl::StrCat("kernel library '", path, "': ", error.message())};
}

absl::Status AddCustomKernel(const TensordKernelInfo& entry, Target& target) {
  CustomKernelSpec spec{.name = FieldText(entry.name),
                        .signature = FieldText(entry.signature),
                        .scalars = FieldText(entry.scalars),
                        .conditions = FieldText(entry.conditions),
                        .workspace_bytes = FieldText(entry.workspace_bytes),
                        .grid = FieldText(entry.grid),
                        .block = FieldText(entry.block),
                        .shared_bytes = FieldText(entry.shared_bytes)};
  TD_RETURN_IF_ERROR(ValidateCustomKernel(spec));
  if (std::ranges::count(target.custom_kernels, spec.name, &CustomKernelSpec::name) > 0) {
    return absl::AlreadyExistsError(absl::StrCat("kernel '", spec.name, "' is defined twice"));
  }
  target.custom_kernels.push_back(std::move(spec));
  return absl::OkStatus();
}

absl::StatusOr<CustomArguments> CustomArguments::Of(const CustomKernelStep& step) {
  if (step.call.arguments.size() != sizeof(TensordKernelArguments) ||
      step.tensors.size() > TENSORD_MAX_TENSORS || step.call.grid.size() != 3 ||
      step.call.block.size() != 3) {
    return absl::InternalError(absl::StrCat("the call of custom kernel '",
                                            absl::CHexEscape(step.call.name), "' is malformed"));
  }
  return CustomArguments(step);
}

TensordKernelArguments CustomArguments::Bind(const Bindings& bindings) const {
  TensordKernelArguments arguments;
  std::memcpy(&arguments, step_->call.arguments.data(), sizeof arguments);
  for (size_t i = 0; i < step_->tensors.size(); ++i) {
    arguments.tensors[i].data = bindings.At(step_->tensors[i]);
  }
  if (step_->call.workspace_bytes > 0) arguments.workspace = bindings.At(step_->workspace);
  return arguments;
}

absl::Status UnknownCustomKernel(const std::string& name) {
  return absl::NotFoundError(
      absl::StrCat("no kernel library of this device defines '", absl::CHexEscape(name), "'"));
}

}  // namespace tensord::backends
