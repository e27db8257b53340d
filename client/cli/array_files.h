// Moves a program's arguments and results between .npy files and a device.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "tensord/client.h"

namespace tensord::cli {

struct InputFile {
  std::string path;
  std::shared_ptr<std::string> contents;
};

absl::StatusOr<std::vector<InputFile>> ReadInputs(const std::vector<std::string>& paths);

// Checks each file against its parameter leaf, and uploads it in that leaf's layout.
absl::StatusOr<std::vector<Tensor>> UploadInputs(std::vector<InputFile> files,
                                                 const Signature& signature, const Client& client,
                                                 const CallOptions& call);

absl::Status MakeOutputDir(const std::string& dir);

// Writes DIR/0.npy, DIR/1.npy, ... in C order. None appears until all have been written.
absl::Status SaveResults(const std::vector<Tensor>& results, const std::string& dir,
                         const CallOptions& call);

}  // namespace tensord::cli
