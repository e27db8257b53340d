#include "client/cli/file_arrays.h"

#include <filesystem>

#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

// All of `name` if no part of it exists.
std::string LongestExistingPath(const std::string& name) {
  std::error_code ignored;
  for (size_t end = name.size(); end != std::string::npos && end > 0;
       end = name.rfind(':', end - 1)) {
    if (std::filesystem::exists(name.substr(0, end), ignored)) return name.substr(0, end);
  }
  return name;
}

}  // namespace

absl::StatusOr<FileArrays> FileOpener::Open(const std::string& name) {
  const std::string path = LongestExistingPath(name);
  if (!files_.contains(path)) {
    TD_ASSIGN_OR_RETURN(ArrayFile file, ArrayFile::Open(path));
    files_.emplace(path, std::move(file));
  }
  const ArrayFile& file = files_.at(path);
  if (path == name) return FileArrays{file, file.keys()};
  return FileArrays{file, {name.substr(path.size() + 1)}};
}

}  // namespace tensord::cli
