// Checkpoints as Hugging Face publishes them: safetensors files, with an index if there are
// several.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace tensord {

// Gives the path to open in place of one that is about to be read, or refuses it.
using PathGuard =
    absl::FunctionRef<absl::StatusOr<std::filesystem::path>(const std::filesystem::path&)>;

struct Checkpoint {
  // `path` is an index, a folder that has an index or a single safetensors file, or a model's
  // folder in a Hugging Face cache. Any other file stands for itself.
  static absl::StatusOr<Checkpoint> Find(const std::filesystem::path& path, PathGuard guard);

  // False for a tensor that the index takes from another file.
  bool Takes(const std::filesystem::path& file, const std::string& key) const;
  // Fails unless the keys that were taken include all of the index's, and none twice.
  absl::Status CheckKeys(std::vector<std::string> taken) const;

  std::vector<std::filesystem::path> files;  // The guard has not seen them yet.
  std::map<std::string, std::filesystem::path> index;
};

}  // namespace tensord
