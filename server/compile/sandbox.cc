#include "server/compile/sandbox.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <thread>

#include "core/base/file.h"
#include "server/compile/syscall_filter.h"

namespace tensord::server {
namespace {

using Path = std::filesystem::path;

constexpr uint64_t kReading = LANDLOCK_ACCESS_FS_READ_FILE;
// These matter where seccomp, which also denies them, is missing.
constexpr uint64_t kWriting = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |
                              LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_CHAR |
                              LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
                              LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO |
                              LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_MAKE_SYM;
// LANDLOCK_ACCESS_FS_TRUNCATE is newer than Debian 12's headers.
constexpr uint64_t kTruncating = uint64_t{1} << 14;
constexpr int kFirstVersionWithTruncating = 3;

FileDescriptor NewRules() {
  const auto version =
      syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  const landlock_ruleset_attr handled{
      .handled_access_fs =
          kReading | kWriting | (version >= kFirstVersionWithTruncating ? kTruncating : 0)};
  return FileDescriptor(
      static_cast<int>(syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0)));
}

bool Enforce(const FileDescriptor& rules) {
  return syscall(SYS_landlock_restrict_self, rules.get(), 0) == 0;
}

bool Holds(const Path& folder, const std::vector<Path>& paths) {
  return std::ranges::any_of(paths, [&](const Path& path) {
    return std::ranges::mismatch(folder, path).in1 == folder.end();
  });
}

void AllowReading(const FileDescriptor& rules, const Path& path) {
  const FileDescriptor opened(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  const landlock_path_beneath_attr rule{.allowed_access = kReading, .parent_fd = opened.get()};
  syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

// Landlock can only allow, so this allows all that lies beside the way to each secret.
void AllowReadingAround(const FileDescriptor& rules, const Path& path,
                        const std::vector<Path>& secrets) {
  if (!Holds(path, secrets)) return AllowReading(rules, path);
  if (std::ranges::count(secrets, path) > 0) return;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    AllowReadingAround(rules, entry->path(), secrets);
  }
}

// Landlock also keeps the process out of the memory and descriptors of others, under /proc.
bool HideWithLandlock(const std::vector<Path>& secrets) {
  const FileDescriptor rules = NewRules();
  if (!rules.valid()) return false;
  AllowReadingAround(rules, "/", secrets);
  return Enforce(rules);
}

// For kernels without Landlock: covers each secret with an empty mount that only this process sees.
// A user namespace of its own gives it the right to, and keeps it out of other processes.
void HideWithMounts(const std::vector<Path>& secrets) {
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return;
  for (std::error_code error; const Path& secret : secrets) {
    if (std::filesystem::is_directory(secret, error)) {
      mount("none", secret.c_str(), "tmpfs", MS_RDONLY, nullptr);
    } else {
      mount("/dev/null", secret.c_str(), nullptr, MS_BIND, nullptr);
    }
  }
}

}  // namespace

void EnterSandbox(const std::vector<std::string>& secret_paths) {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  std::vector<Path> secrets;
  for (std::error_code error; const std::string& path : secret_paths) {
    secrets.push_back(
        std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error));
  }
  if (!HideWithLandlock(secrets)) HideWithMounts(secrets);
  FilterSystemCalls();
}

std::string MissingSandboxFeatures() {
  bool has_landlock = false;
  bool has_seccomp = false;
  // A container may offer either and then refuse it, so a thread that is thrown away tries both.
  std::thread([&] {
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    has_landlock = Enforce(NewRules());
    has_seccomp = FilterSystemCalls();
  }).join();
  if (has_landlock) return has_seccomp ? "" : "seccomp";
  return has_seccomp ? "Landlock" : "Landlock and seccomp";
}

}  // namespace tensord::server
