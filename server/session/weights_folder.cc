#include "server/session/weights_folder.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "proto/wire/protocol.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

// No path here has a link in it.
bool IsUnder(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Whether `target` is in models--NAME/blobs, and `folder` in the same model's `snapshots`.
bool IsOwnBlob(const fs::path& target, const fs::path& folder) {
  const fs::path model = target.parent_path().parent_path();
  return target.parent_path().filename() == "blobs" &&
         model.filename().string().starts_with("models--") && IsUnder(folder, model / "snapshots");
}

}  // namespace

absl::StatusOr<WeightsFolder> WeightsFolder::At(const std::string& folder) {
  if (folder.empty())
    return absl::FailedPreconditionError("the daemon was started without --weights-dir");
  std::error_code error;
  fs::path root = fs::canonical(folder, error);
  if (error) return absl::NotFoundError("--weights-dir: " + error.message());
  return WeightsFolder(std::move(root));
}

absl::StatusOr<fs::path> WeightsFolder::Locate(const std::string& name) const {
  const fs::path relative(name);
  if (relative.is_absolute() || std::ranges::count(relative, fs::path("..")) > 0 ||
      name.find('\0') != std::string::npos) {
    return absl::PermissionDeniedError("the name must be relative, and stay inside --weights-dir");
  }
  const std::string model = "models--" + absl::StrReplaceAll(name, {{"/", "--"}});
  for (const fs::path& path : {root_ / relative, root_ / model, root_ / "hub" / model}) {
    if (std::error_code error; fs::exists(fs::symlink_status(path, error))) return path;
  }
  return root_ / relative;
}

absl::StatusOr<fs::path> WeightsFolder::Resolve(const fs::path& path) const {
  fs::path resolved = root_;
  fs::path shown;
  for (const fs::path& part : path.lexically_relative(root_)) {
    shown /= part;
    std::error_code error;
    fs::path next = fs::canonical(resolved / part, error);
    if (error)
      return absl::NotFoundError(absl::StrCat(wire::Quoted(shown.string()), ": ", error.message()));
    if (!IsUnder(next, root_) && !(IsOwnBlob(next, resolved) && fs::is_regular_file(next, error))) {
      return absl::PermissionDeniedError(
          absl::StrCat("the link ", wire::Quoted(shown.string()), " leads out of --weights-dir"));
    }
    resolved = std::move(next);
  }
  return resolved;
}

}  // namespace tensord::server
