#include "server/compile/sandbox.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "core/file.h"

namespace tensord::server {
namespace {

using Path = std::filesystem::path;

constexpr uint64_t kReading = LANDLOCK_ACCESS_FS_READ_FILE;
constexpr uint64_t kWriting =
    LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_REMOVE_FILE;
constexpr uint64_t kRestructuring =
    LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_MAKE_SYM;

bool ForbidSystemCalls() {
  const scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  if (filter == nullptr) return false;
  for (const int call : {SCMP_SYS(socket), SCMP_SYS(socketpair), SCMP_SYS(io_uring_setup),
                         SCMP_SYS(ptrace), SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev),
                         SCMP_SYS(pidfd_getfd), SCMP_SYS(truncate)}) {
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), call, 0);
  }
  const bool loaded = seccomp_load(filter) == 0;
  seccomp_release(filter);
  return loaded;
}

FileDescriptor NewRules() {
  const landlock_ruleset_attr handled{.handled_access_fs = kReading | kWriting | kRestructuring};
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

void Allow(const FileDescriptor& rules, const Path& path, uint64_t access) {
  const FileDescriptor opened(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  const landlock_path_beneath_attr rule{.allowed_access = access, .parent_fd = opened.get()};
  syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

// Landlock can only allow, so this allows all that lies beside the way to each secret.
void AllowReadingAround(const FileDescriptor& rules, const Path& path,
                        const std::vector<Path>& secrets) {
  if (!Holds(path, secrets)) return Allow(rules, path, kReading);
  if (std::ranges::count(secrets, path) > 0) return;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    AllowReadingAround(rules, entry->path(), secrets);
  }
}

// ROCm's linker works on files, which must be in a folder that has no secret.
void AllowTemporaryFiles(const FileDescriptor& rules, const std::vector<Path>& secrets) {
  std::error_code error;
  for (const Path& candidate :
       {std::filesystem::temp_directory_path(error), Path("/var/tmp"), Path("/dev/shm")}) {
    const Path folder = std::filesystem::canonical(candidate, error);
    if (error || Holds(folder, secrets) || access(folder.c_str(), W_OK) != 0) continue;
    setenv("TMPDIR", folder.c_str(), 1);
    return Allow(rules, folder, kReading | kWriting);
  }
}

void RestrictFiles(const std::vector<std::string>& secret_paths) {
  const FileDescriptor rules = NewRules();
  if (!rules.valid()) return;
  std::vector<Path> secrets;
  for (std::error_code error; const std::string& path : secret_paths) {
    secrets.push_back(
        std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error));
  }
  AllowReadingAround(rules, "/", secrets);
  AllowTemporaryFiles(rules, secrets);
  Enforce(rules);
}

}  // namespace

void EnterSandbox(const std::vector<std::string>& secret_paths) {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  RestrictFiles(secret_paths);
  ForbidSystemCalls();
}

std::string MissingSandboxFeatures() {
  bool has_landlock = false;
  bool has_seccomp = false;
  // A container may offer either and then refuse it, so a thread that is thrown away tries both.
  std::thread([&] {
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    has_seccomp = ForbidSystemCalls();
    has_landlock = Enforce(NewRules());
  }).join();
  if (has_landlock) return has_seccomp ? "" : "seccomp";
  return has_seccomp ? "Landlock" : "Landlock and seccomp";
}

}  // namespace tensord::server
