#include "core/plan/gpu_toolkits.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <functional>

namespace tensord {
namespace {

using Patterns = std::vector<std::string>;

// The numbers in a path: {12, 10} for "cuda-12.10".
std::vector<uint64_t> NumbersIn(const std::string& path) {
  std::vector<uint64_t> numbers;
  for (size_t i = 0; i < path.size(); ++i) {
    if (!absl::ascii_isdigit(path[i])) continue;
    if (i == 0 || !absl::ascii_isdigit(path[i - 1])) numbers.push_back(0);
    numbers.back() = 10 * numbers.back() + (path[i] - '0');
  }
  return numbers;
}

// A pattern that matches only this path.
std::string Escaped(absl::string_view path) {
  return absl::StrReplaceAll(path, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
}

// Relative ones are left out, so that no code is loaded from the working directory.
Patterns FoldersInVariable(const char* variable) {
  Patterns folders;
  const absl::string_view value = absl::NullSafeStringView(std::getenv(variable));
  for (const absl::string_view folder : absl::StrSplit(value, ':', absl::SkipEmpty())) {
    if (folder.front() == '/') folders.push_back(Escaped(folder));
  }
  return folders;
}

Patterns Joined(const std::vector<Patterns>& lists) {
  Patterns joined;
  for (const Patterns& list : lists) joined.insert(joined.end(), list.begin(), list.end());
  return joined;
}

Patterns Under(const Patterns& folders, const Patterns& paths) {
  Patterns patterns;
  for (const std::string& folder : folders) {
    for (const std::string& path : paths) patterns.push_back(absl::StrCat(folder, "/", path));
  }
  return patterns;
}

// Each wheel is laid out like a part of the toolkit, in site-packages/nvidia/NAME.
Patterns NvidiaWheels() {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  Patterns bin_folders = FoldersInVariable("PATH");
  if (!error) bin_folders.insert(bin_folders.begin(), Escaped(program.parent_path().string()));
  return Under(bin_folders, {"../lib/python3*/*-packages/nvidia/*"});
}

Patterns CudaRoots() {
  return Joined({FoldersInVariable("CUDA_HOME"),
                 FoldersInVariable("CUDA_PATH"),
                 {"/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"},
                 NvidiaWheels()});
}

Patterns RocmRoots() {
  return Joined({FoldersInVariable("ROCM_PATH"), {"/opt/rocm", "/opt/rocm-*"}});
}

}  // namespace

std::vector<std::string> FindFiles(const std::vector<std::string>& patterns) {
  std::vector<std::string> paths;
  for (const std::string& pattern : patterns) {
    glob_t found{};
    if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
      const auto first = paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
      std::ranges::sort(first, paths.end(), std::greater{}, NumbersIn);
    }
    globfree(&found);
  }
  return paths;
}

std::vector<std::string> FindCudaLibraries(const std::string& name) {
  return FindFiles(Under(CudaRoots(), {"lib64/" + name, "lib/" + name}));
}

std::vector<std::string> FindLibdevice() {
  return FindFiles(Joined({Under(CudaRoots(), {"nvvm/libdevice/libdevice.10.bc"}),
                           {"/usr/lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"}}));
}

std::vector<std::string> FindRocmLibraries(const std::string& name) {
  return FindFiles(Under(RocmRoots(), {"lib/" + name}));
}

std::vector<std::string> FindOcml() {
  const Patterns folders = Joined({RocmRoots(), {"/usr/lib/*", "/usr/lib/llvm-*/lib/clang/*"}});
  return FindFiles(Under(folders, {"amdgcn/bitcode/ocml.bc"}));
}

std::vector<std::string> FindRocmLinkers() {
  return FindFiles(Joined(
      {{"/usr/bin/ld.lld-19"}, Under(RocmRoots(), {"llvm/bin/ld.lld"}), {"/usr/bin/ld.lld"}}));
}

}  // namespace tensord
