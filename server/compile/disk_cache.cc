#include "server/compile/disk_cache.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "core/base/file.h"
#include "core/base/status_macros.h"
#include "server/compile/digest.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

constexpr char kEntrySuffix[] = ".plan";
constexpr char kPendingPrefix[] = ".tensord-";
constexpr std::chrono::hours kLongestWrite{1};
constexpr int64_t kBlockBytes = 4096;

struct CachedFile {
  fs::file_time_type last_used;
  int64_t bytes;
  fs::path path;
};

// What a file takes of the disk, which for a small one is more than its size.
int64_t SpaceFor(uintmax_t bytes) {
  return (static_cast<int64_t>(bytes) + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
}

bool IsEntryName(absl::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kDigestLength &&
         name.substr(kDigestLength) == kEntrySuffix;
}

// Whether it is a PendingFile that a killed daemon left half written.
bool IsAbandoned(const fs::directory_entry& file) {
  std::error_code error;
  return file.path().filename().native().starts_with(kPendingPrefix) &&
         file.last_write_time(error) < fs::file_time_type::clock::now() - kLongestWrite && !error;
}

// Also removes the abandoned files that it comes across.
std::vector<CachedFile> ListEntries(const std::string& folder) {
  std::vector<CachedFile> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    if (IsAbandoned(*file)) fs::remove(file->path(), error);
    if (!IsEntryName(file->path().filename().native())) continue;
    const uintmax_t bytes = file->file_size(error);
    if (!error) files.push_back({file->last_write_time(error), SpaceFor(bytes), file->path()});
  }
  return files;
}

// Entries hold machine code that the daemon runs, so the folder is private. If this fails, so do
// the writes, with a warning.
void MakeFolder(const std::string& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
}

absl::Status WriteEntry(const std::string& folder, const std::string& path,
                        std::string_view checksum, std::string_view contents) {
  MakeFolder(folder);
  // No fsync: the checksum exposes an entry that a power cut has torn.
  TD_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Write(path, {checksum, contents}));
  return file.Commit();
}

}  // namespace

DiskCache::DiskCache(std::string folder, int64_t capacity_bytes, std::string build_id)
    : folder_(std::move(folder)), capacity_bytes_(capacity_bytes), build_id_(std::move(build_id)) {
  MakeFolder(folder_);  // A worker's sandbox can cover only a folder that exists.
  Trim();
}

std::optional<std::string> DiskCache::Find(const std::string& key) const {
  const std::string path = PathOf(key);
  absl::StatusOr<std::string> bytes = ReadWholeFile(path);
  if (!bytes.ok()) return std::nullopt;
  const std::string checksum = bytes->substr(0, kDigestLength);
  bytes->erase(0, kDigestLength);
  if (checksum != Checksum(key, *bytes)) {
    spdlog::warn("compile cache: ignoring the damaged entry '{}'", path);
    return std::nullopt;
  }
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // Marks it as recently used.
  return *std::move(bytes);
}

void DiskCache::Insert(const std::string& key, std::string_view contents) {
  const int64_t bytes = SpaceFor(kDigestLength + contents.size());
  if (bytes > capacity_bytes_) return;
  const absl::Status status = WriteEntry(folder_, PathOf(key), Checksum(key, contents), contents);
  if (!status.ok()) {
    spdlog::warn("compile cache: {}", std::string(status.message()));
    return;
  }
  const MutexLock lock(mutex_);
  used_bytes_ += bytes;
  if (used_bytes_ > capacity_bytes_) Trim();
}

std::string DiskCache::PathOf(const std::string& key) const {
  return absl::StrCat(folder_, "/", Digest({build_id_, key}), kEntrySuffix);
}

std::string DiskCache::Checksum(const std::string& key, std::string_view contents) const {
  return Digest({build_id_, key, contents});
}

void DiskCache::Trim() {
  std::vector<CachedFile> files = ListEntries(folder_);
  used_bytes_ = 0;
  for (const CachedFile& file : files) used_bytes_ += file.bytes;
  if (used_bytes_ <= capacity_bytes_) return;
  std::ranges::sort(files, {}, &CachedFile::last_used);
  // Some room is left, so that a full cache is not listed again for every entry.
  const int64_t goal = capacity_bytes_ - capacity_bytes_ / 10;
  for (const CachedFile& file : files) {
    if (used_bytes_ <= goal) break;
    std::error_code error;
    fs::remove(file.path, error);
    if (!error) used_bytes_ -= file.bytes;
  }
}

}  // namespace tensord::server
