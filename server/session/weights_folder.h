// The files that --weights-dir lets clients read.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <utility>

namespace tensord::server {

// Its errors show no path above the folder.
class WeightsFolder {
 public:
  static absl::StatusOr<WeightsFolder> At(const std::string& folder);

  // The path for a client's name: one that is relative to the folder or, if that is a Hugging Face
  // cache, a model's.
  absl::StatusOr<std::filesystem::path> Locate(const std::string& name) const;
  // Follows the links of a path under the folder. They must stay inside it, or lead from a Hugging
  // Face snapshot to its own model's `blobs`.
  absl::StatusOr<std::filesystem::path> Resolve(const std::filesystem::path& path) const;

 private:
  explicit WeightsFolder(std::filesystem::path root) : root_(std::move(root)) {}

  std::filesystem::path root_;
};

}  // namespace tensord::server
