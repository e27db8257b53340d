#include "server/compile/sandbox.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <thread>

#include "core/base/file.h"
#include "tests/support/older_kernel.h"
#include "tests/support/scratch_folder.h"

namespace tensord::server {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// By name. Each gives a negative number if it fails.
using Attempts = std::map<std::string, std::function<int64_t()>>;

// Runs `body` in a child process, and gives what it returned.
std::string InChild(const std::function<std::string()>& body) {
  int ends[2];
  EXPECT_EQ(pipe(ends), 0);
  const FileDescriptor reading(ends[0]);
  const pid_t child = fork();
  if (child == 0) {
    const std::string result = body();
    _exit(write(ends[1], result.data(), result.size()) < 0 ? 1 : 0);
  }
  close(ends[1]);
  std::string result = ReadWholeFile("/dev/fd/" + std::to_string(ends[0])).value();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  return result;
}

class SandboxTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string missing = MissingSandboxFeatures(); !missing.empty()) {
      GTEST_SKIP() << "this system lacks " << missing;
    }
    std::filesystem::create_directory(secrets_);
    std::filesystem::create_directory(folder_.PathOf("empty"));
    folder_.Write("secrets/ca.key", "secret");
    std::filesystem::create_symlink(key_, folder_.PathOf("link"));
  }

  // The names of the attempts that succeed inside the sandbox, each followed by a space.
  std::string Successes(const Attempts& attempts, std::optional<KernelFacility> hidden = {}) {
    return InChild([&] {
      std::string names = hidden && !HideFacility(*hidden) ? "(nothing was hidden) " : "";
      EnterSandbox({secrets_, folder_.PathOf("link")});
      for (const auto& [name, attempt] : attempts) {
        if (attempt() >= 0) names += name + " ";
      }
      return names;
    });
  }

  Attempts ReadingSecrets() const {
    const auto reading = [](const std::string& path) {
      return [path] { return ReadWholeFile(path).value_or("") == "secret" ? 0 : -1; };
    };
    const std::string parent = "/proc/" + std::to_string(getpid());
    return {{"in-folder", reading(secrets_ + "/ca.key")},
            {"file", reading(key_)},
            {"link", reading(folder_.PathOf("link"))},
            {"through-parent", reading(parent + "/root" + key_)},
            {"parent-memory", [parent] { return open((parent + "/mem").c_str(), O_RDONLY); }}};
  }

  Attempts ChangingContents() const {
    const char* const path = library_.c_str();
    const char* const absent = absent_.c_str();
    return {
        {"write", [=] { return open(path, O_WRONLY); }},
        {"read-write", [=] { return open(path, O_RDWR); }},
        {"read-truncate", [=] { return open(path, O_RDONLY | O_TRUNC); }},
        {"no-access-truncate", [=] { return open(path, O_ACCMODE | O_TRUNC); }},
        {"openat2",
         [=] {
           open_how how{.flags = O_RDONLY | O_TRUNC};
           return syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
         }},
        {"truncate", [=] { return truncate(path, 0); }},
        {"create", [=] { return open(absent, O_RDONLY | O_CREAT, 0600); }},
        {"creat", [=] { return creat(absent, 0600); }},
        {"temporary", [this] { return open(folder_.path().c_str(), O_TMPFILE | O_RDWR, 0600); }},
        {"unlink", [=] { return unlink(path); }},
        {"rename", [=] { return rename(path, absent); }},
        {"link", [=, this] { return link(key_.c_str(), absent); }},
        {"symlink", [=] { return symlink(path, absent); }},
        {"mkdir", [=] { return mkdir(absent, 0700); }},
        {"mkfifo", [=] { return mkfifo(absent, 0600); }},
        {"rmdir", [this] { return rmdir(folder_.PathOf("empty").c_str()); }}};
  }

  void ExpectFilesUntouched() const {
    EXPECT_THAT(folder_.List(), ElementsAre("empty", "key", "library", "link", "secrets"));
    EXPECT_EQ(folder_.Read("library"), "code");
  }

  const ScratchFolder folder_;
  const std::string secrets_ = folder_.PathOf("secrets");
  const std::string key_ = folder_.Write("key", "secret");
  const std::string library_ = folder_.Write("library", "code");
  const std::string absent_ = folder_.PathOf("absent");
};

TEST_F(SandboxTest, AllowsWhatACompilerNeeds) {
  const Attempts needs = {
      {"read", [&] { return ReadWholeFile(library_).value_or("") == "code" ? 0 : -1; }},
      {"run", [] { return std::system("exit 0") == 0 ? 0 : -1; }},
      {"thread", [] { return std::thread([] {}).join(), 0; }}};
  EXPECT_EQ(Successes(needs), "read run thread ");
  EXPECT_EQ(Successes(needs, KernelFacility::kLandlock), "read run thread ");
}

TEST_F(SandboxTest, KeepsSecretsOutOfReach) {
  for (const auto& [name, attempt] : ReadingSecrets()) EXPECT_GE(attempt(), 0) << name;
  EXPECT_THAT(Successes(ReadingSecrets()), IsEmpty());
}

TEST_F(SandboxTest, KeepsSecretsOutOfReachWithoutLandlock) {
  if (InChild([] { return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 ? "yes" : "no"; }) == "no") {
    GTEST_SKIP() << "this system allows no user namespace";
  }
  EXPECT_THAT(Successes(ReadingSecrets(), KernelFacility::kLandlock), IsEmpty());
  EXPECT_EQ(folder_.Read("secrets/ca.key"), "secret");
}

TEST_F(SandboxTest, ChangesNoFile) {
  EXPECT_THAT(Successes(ChangingContents()), IsEmpty());
  EXPECT_THAT(Successes(ChangingContents(), KernelFacility::kLandlock), IsEmpty());
  ExpectFilesUntouched();
}

TEST_F(SandboxTest, ChangesNoAttributeOfAFileAndLocksNone) {
  const char* const path = secrets_.c_str();
  const auto opened = [&] { return open(library_.c_str(), O_RDONLY); };
  const Attempts attempts = {{"chmod", [&] { return chmod(path, 0777); }},
                             {"fchmod", [&] { return fchmod(opened(), 0777); }},
                             {"fchmodat", [&] { return fchmodat(AT_FDCWD, path, 0777, 0); }},
                             {"chown", [&] { return chown(path, getuid(), getgid()); }},
                             {"fchown", [&] { return fchown(opened(), getuid(), getgid()); }},
                             {"setxattr", [&] { return setxattr(path, "user.a", "b", 1, 0); }},
                             {"utimensat", [&] { return utimensat(AT_FDCWD, path, nullptr, 0); }},
                             {"ioctl", [&] { return ioctl(opened(), FIOCLEX); }},
                             {"flock", [&] { return flock(opened(), LOCK_EX); }},
                             {"lease", [&] { return fcntl(opened(), F_SETLEASE, F_RDLCK); }}};
  const auto before = std::filesystem::status(secrets_).permissions();
  EXPECT_THAT(Successes(attempts), IsEmpty());
  EXPECT_EQ(std::filesystem::status(secrets_).permissions(), before);
}

TEST_F(SandboxTest, ReachesNoOtherProcess) {
  const pid_t parent = getpid();
  rlimit limit{};
  const Attempts attempts = {
      {"tcp", [] { return socket(AF_INET, SOCK_STREAM, 0); }},
      {"unix", [] { return socket(AF_UNIX, SOCK_STREAM, 0); }},
      {"kill", [&] { return kill(parent, 0); }},
      {"tgkill", [&] { return tgkill(parent, parent, 0); }},
      {"sigqueue", [&] { return sigqueue(parent, 0, {}); }},
      {"pidfd", [&] { return syscall(SYS_pidfd_open, parent, 0); }},
      {"signal-by-fcntl", [&] { return fcntl(STDIN_FILENO, F_SETOWN, parent); }},
      {"prlimit", [&] { return prlimit(parent, RLIMIT_NOFILE, nullptr, &limit); }},
      {"renice", [&] { return setpriority(PRIO_PROCESS, parent, 0); }},
      {"leave-process-group", [] { return setsid(); }},
      {"namespace", [] { return unshare(CLONE_NEWUSER); }}};
  EXPECT_THAT(Successes(attempts), IsEmpty());
}

}  // namespace
}  // namespace tensord::server
