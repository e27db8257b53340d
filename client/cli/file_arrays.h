// The arrays that a command line names as FILE or FILE:KEY.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <vector>

#include "tensord/array_file.h"

namespace tensord::cli {

struct FileArrays {
  ArrayFile file;
  // The one that was named, or else all of the file's.
  std::vector<std::string> keys;
};

// Opens each file once, however often it is named.
class FileOpener {
 public:
  // Both a path and a key may have colons: the longest path that exists is taken.
  absl::StatusOr<FileArrays> Open(const std::string& name);
  // The same, but the name may also be a checkpoint's index or folder.
  absl::StatusOr<std::vector<FileArrays>> OpenAll(const std::string& name);

 private:
  std::map<std::string, ArrayFile> files_;
};

}  // namespace tensord::cli
