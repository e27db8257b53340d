#include "server/store/published_file.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <filesystem>

#include "server/store/file_io.h"
#include "server/store/random_text.h"
#include "server/telemetry/log.h"

namespace tensord::server {

void Wastebasket::Add(std::string path, int64_t bytes) {
  const MutexLock lock(mutex_);
  if (!is_closed_) files_.emplace_back(std::move(path), bytes);
}

void Wastebasket::Empty() {
  const MutexLock one_at_a_time(emptying_);
  std::vector<std::pair<std::string, int64_t>> files;
  {
    const MutexLock lock(mutex_);
    files.swap(files_);
  }
  for (const auto& [path, bytes] : files) {
    unlink(path.c_str());  // If it stays, the next daemon finds that nothing names it.
    space_->Add(-bytes);
  }
}

void Wastebasket::Close() {
  const MutexLock lock(mutex_);
  is_closed_ = true;
}

PublishedFile::~PublishedFile() {
  if (!has_manifest_) wastebasket_->Add(path(), bytes_);
}

absl::Status PublishedFile::health() const {
  const MutexLock lock(mutex_);
  return damage_;
}

void PublishedFile::ReportDamage(const absl::Status& damage) {
  {
    const MutexLock lock(mutex_);
    if (!damage_.ok()) return;
    damage_ = damage;
  }
  SetAside(folder_, path(), damage);
}

void SetAside(const std::string& folder, const std::string& path, const absl::Status& why) {
  const std::string place = absl::StrCat(folder, "/damaged/", RandomHex(32), "-",
                                         std::filesystem::path(path).filename().string());
  const std::string outcome = rename(path.c_str(), place.c_str()) == 0
                                  ? absl::StrCat("'", path, "' is set aside as '", place, "'")
                                  : std::string(DiskError("set aside", path).message());
  Log(LogLevel::kError, absl::StrCat(why.message(), "; ", outcome));
}

}  // namespace tensord::server
