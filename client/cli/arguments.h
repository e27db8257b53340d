// Brings a program's arguments from files, or from a random generator, to its device.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/file_arrays.h"

namespace tensord::cli {

struct ArgumentOptions {
  std::vector<std::string> inputs;  // FILE or FILE:KEY for each parameter leaf, or FILE:*.
  bool cast = false;
  bool random = false;  // For the leaves beyond `inputs`.
};

class Arguments {
 public:
  // Finds every fault of the files that shows without the program and the elements.
  static absl::StatusOr<Arguments> Open(const ArgumentOptions& options);

  // Of the files, in order.
  std::vector<Dims> Sizes() const;

  // Checks them all against the parameters, and then uploads each in its parameter's layout.
  absl::StatusOr<std::vector<Tensor>> Upload(const Signature& signature,
                                             const Connection& connection) const;

 private:
  absl::Status Check(size_t index, const Shape& parameter) const;
  absl::StatusOr<Literal> Load(size_t index, const Shape& parameter) const;

  ArgumentOptions options_;
  std::vector<FileArrays> files_;  // With one key each.
};

}  // namespace tensord::cli
