#include "client/cli/file_arrays.h"

#include <absl/strings/str_cat.h>

#include <filesystem>

#include "core/base/status_macros.h"
#include "core/formats/checkpoint.h"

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

absl::StatusOr<std::vector<FileArrays>> FileOpener::OpenAll(const std::string& name) {
  const auto in_checkpoint = [&](const absl::Status& error) {
    return absl::Status(error.code(), absl::StrCat("'", name, "': ", error.message()));
  };
  const auto checkpoint =
      Checkpoint::Find(name, [](const std::filesystem::path& path) { return path; });
  if (!checkpoint.ok()) return in_checkpoint(checkpoint.status());
  std::vector<FileArrays> files;
  std::vector<std::string> keys;
  for (const std::filesystem::path& path : checkpoint->files) {
    TD_ASSIGN_OR_RETURN(FileArrays arrays, Open(path));
    std::erase_if(arrays.keys,
                  [&](const std::string& key) { return !checkpoint->Takes(path, key); });
    keys.insert(keys.end(), arrays.keys.begin(), arrays.keys.end());
    files.push_back(std::move(arrays));
  }
  if (const absl::Status whole = checkpoint->CheckKeys(std::move(keys)); !whole.ok())
    return in_checkpoint(whole);
  return files;
}

}  // namespace tensord::cli
