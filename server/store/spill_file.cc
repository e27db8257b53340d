#include "server/store/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "core/base/status_macros.h"
#include "server/store/file_io.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

constexpr int64_t kSectorBytes = 512;

}  // namespace

// A file system that has no holes keeps the blocks, and the next extent there reuses them.
void SpillFile::PunchHole(const FileDescriptor& file, int64_t offset, int64_t size) {
  if (fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size) != 0 &&
      errno == EOPNOTSUPP) {
    is_sparse_ = false;
  }
}

int64_t SpillFile::SpaceFor(int64_t size) {
  return (std::max<int64_t>(size, 1) + kSectorBytes - 1) / kSectorBytes * kSectorBytes;
}

void SpillFile::Reserve(int64_t offset, int64_t size) {
  const MutexLock lock(mutex_);
  reserved_[offset] = SpaceFor(size);
  space_->Add(SpaceFor(size));
}

absl::Status SpillFile::FinishOpening() {
  TD_ASSIGN_OR_RETURN(const FileDescriptor file, OpenFile(path(), O_WRONLY | O_CREAT));
  const MutexLock lock(mutex_);
  for (const auto& [offset, size] : std::exchange(reserved_, {})) {
    const int64_t gap = std::exchange(end_, std::max(end_, offset + size));
    if (offset <= gap) continue;
    PunchHole(file, gap, offset - gap);
    AddGap(gap, offset - gap);
  }
  return ftruncate(file.get(), end_) == 0 ? absl::OkStatus() : DiskError("shorten", path());
}

absl::StatusOr<std::shared_ptr<Extent>> SpillFile::Allocate(int64_t size, DiskUse use) {
  Sweep();
  const int64_t space = SpaceFor(size);
  TD_RETURN_IF_ERROR(space_->Take(space, use));
  int64_t offset = 0;
  {
    const MutexLock lock(mutex_);
    const auto smallest = gaps_by_size_.lower_bound({space, 0});
    if (smallest == gaps_by_size_.end()) {
      offset = std::exchange(end_, end_ + space);
    } else {
      const int64_t gap = smallest->first;
      offset = smallest->second;
      RemoveGap(offset, gap);
      if (gap > space) AddGap(offset + space, gap - space);
    }
  }
  return std::make_shared<Extent>(shared_from_this(), offset, size);
}

void SpillFile::Release(int64_t offset, int64_t size) {
  const MutexLock lock(mutex_);
  if (!keeps_everything_) released_.emplace_back(offset, SpaceFor(size));
}

void SpillFile::KeepEverything() {
  const MutexLock lock(mutex_);
  keeps_everything_ = true;
}

void SpillFile::Sweep() {
  const MutexLock one_at_a_time(sweeping_);
  std::vector<Range> released;
  {
    const MutexLock lock(mutex_);
    released.swap(released_);
  }
  if (released.empty()) return;
  if (const absl::StatusOr<FileDescriptor> file = OpenFile(path(), O_WRONLY); file.ok()) {
    for (const auto& [offset, size] : released) PunchHole(*file, offset, size);
  }
  const MutexLock lock(mutex_);
  for (const auto& [offset, size] : released) {
    AddGap(offset, size);
    space_->Add(-size);
  }
}

void SpillFile::AddGap(int64_t offset, int64_t size) {
  if (const auto next = gaps_.find(offset + size); next != gaps_.end()) {
    size += next->second;
    RemoveGap(next->first, next->second);
  }
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    const auto [start, before] = *std::prev(next);
    if (start + before == offset) {
      RemoveGap(start, before);
      offset = start;
      size += before;
    }
  }
  if (offset + size == end_) {
    end_ = offset;
    return;
  }
  gaps_[offset] = size;
  gaps_by_size_.emplace(size, offset);
}

void SpillFile::RemoveGap(int64_t offset, int64_t size) {
  gaps_.erase(offset);
  gaps_by_size_.erase({size, offset});
}

// Only that tensor is lost.
void SpillFile::ReportDamage(const absl::Status& damage) {
  Log(LogLevel::kError, std::string(damage.message()));
}

}  // namespace tensord::server
