// Preloaded into a daemon, it makes the disk under $FAULTY_DISK_FOLDER misbehave:
//   - Half of all writes are short.
//   - $FAULTY_DISK_FULL_PERCENT of them find the disk full.
//   - At change number $FAULTY_DISK_CUT_AT the power goes. The process is killed, and each change
//     that no fsync has covered may be lost.
// $FAULTY_DISK_SEED seeds these choices.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <mutex>
#include <random>
#include <ranges>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;

int Setting(const char* name) {
  const char* text = getenv(name);
  return text == nullptr ? 0 : std::stoi(text);
}

fs::path PathOf(int file) {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/fd/" + std::to_string(file), ignored);
}

ino_t InodeOf(const fs::path& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

int RealRename(const char* from, const char* to) { return renameat(AT_FDCWD, from, AT_FDCWD, to); }
int RealUnlink(const char* path) { return unlinkat(AT_FDCWD, path, 0); }
ssize_t RealWrite(int file, const void* data, size_t size, off_t offset) {
  return syscall(SYS_pwrite64, file, data, size, offset);
}

class Disk {
 public:
  static Disk& Get() {
    static auto* const disk = new Disk;
    return *disk;
  }

  bool Has(const fs::path& path) const { return path.string().starts_with(folder_); }

  ssize_t Write(int file, const void* data, size_t size, off_t offset) {
    const std::lock_guard lock(mutex_);
    CountChange();
    if (Chance(full_percent_)) return errno = ENOSPC, -1;
    if (Chance(50)) size = 1 + random_() % size;
    const fs::path path = PathOf(file);
    // A published file is always new.
    if (offset == 0 && path.extension() == ".safetensors") {
      changes_.push_back({InodeOf(path.parent_path()), [path] { RealUnlink(path.c_str()); }});
    }
    changes_.push_back({InodeOf(path), [kept = Keep(path), size, offset] {
                          const int lost = open(kept.c_str(), O_WRONLY);
                          RealWrite(lost, std::string(size, '\0').data(), size, offset);
                          close(lost);
                        }});
    return RealWrite(file, data, size, offset);
  }

  void Sync(int file) {
    const std::lock_guard lock(mutex_);
    CountChange();
    const ino_t inode = InodeOf(PathOf(file));
    std::erase_if(changes_, [&](const Change& change) { return change.inode == inode; });
  }

  // Call it before the path is replaced or removed.
  void NoteEntryChange(const fs::path& path) {
    const std::lock_guard lock(mutex_);
    CountChange();
    changes_.push_back({InodeOf(path.parent_path()), [path, kept = Keep(path)] {
                          if (RealRename(kept.c_str(), path.c_str()) != 0) RealUnlink(path.c_str());
                        }});
  }

 private:
  struct Change {
    ino_t inode;  // The file or the folder whose fsync makes it last.
    std::function<void()> undo;
  };

  bool Chance(int percent) { return static_cast<int>(random_() % 100) < percent; }

  // Another name for the file, outside the folder.
  std::string Keep(const fs::path& path) {
    std::string kept = folder_ + "-kept/" + std::to_string(count_);
    return link(path.c_str(), kept.c_str()) == 0 ? kept : "";
  }

  void CountChange() {
    if (++count_ != cut_at_) return;
    for (const Change& change : std::views::reverse(changes_)) {
      if (Chance(60)) change.undo();
    }
    kill(getpid(), SIGKILL);
    pause();
  }

  const char* const setting_ = getenv("FAULTY_DISK_FOLDER");
  const std::string folder_ = setting_ == nullptr ? "nowhere" : setting_;
  const int full_percent_ = Setting("FAULTY_DISK_FULL_PERCENT");
  const int cut_at_ = Setting("FAULTY_DISK_CUT_AT");
  std::mutex mutex_;
  std::mt19937 random_ = std::mt19937(Setting("FAULTY_DISK_SEED"));
  int count_ = 0;
  std::vector<Change> changes_;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return Disk::Get().Has(PathOf(file)) ? Disk::Get().Write(file, data, size, offset)
                                       : RealWrite(file, data, size, offset);
}

// The machine keeps its power, so nothing need really reach the disk.
int fsync(int file) {
  if (Disk::Get().Has(PathOf(file))) Disk::Get().Sync(file);
  return 0;
}

int rename(const char* from, const char* to) noexcept {
  if (Disk::Get().Has(to)) Disk::Get().NoteEntryChange(to);
  return RealRename(from, to);
}

int unlink(const char* path) noexcept {
  if (Disk::Get().Has(path)) Disk::Get().NoteEntryChange(path);
  return RealUnlink(path);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
