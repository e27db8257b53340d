#include "server/daemon/system_limits.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <latch>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "core/base/file.h"
#include "core/base/status_macros.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int32_t>::max();

// What an idle daemon needs, with room for a client and a compile.
constexpr int64_t kFewestDescriptors = 64;
constexpr int kFewestThreads = 16;
// Connections of tenants get half of the descriptors. The rest are for anonymous connections,
// shared memory, compile workers, files and drivers.
constexpr int64_t kDescriptorsPerConnection = 2;
// A session's call takes a second thread for its replies, and compiles and copies take some too.
constexpr int64_t kThreadsPerCall = 3;
// A thread's stack is two memory mappings, and loaded programs need most of the others.
constexpr int64_t kMappingsPerCall = 8;
constexpr int64_t kMostAnonymousConnections = 1024;
constexpr int64_t kMostAnonymousCalls = 128;

// kUnlimited if the file is missing or says "max".
int64_t LimitInFile(const std::string& path) {
  int64_t limit = 0;
  return absl::SimpleAtoi(ReadWholeFile(path).value_or(""), &limit) ? limit : kUnlimited;
}

int64_t RaiseDescriptorLimit(rlim_t wanted) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{std::max(limit.rlim_cur, std::min(limit.rlim_max, wanted)), limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, kUnlimited));
}

// The lowest pids.max of the daemon's cgroup and of those above it, in either version of cgroups.
int64_t CgroupThreadLimit() {
  int64_t limit = kUnlimited;
  const std::string groups = ReadWholeFile("/proc/self/cgroup").value_or("");
  for (const absl::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "pids")) continue;
    for (std::filesystem::path group = fields[2];; group = group.parent_path()) {
      limit = std::min(limit, LimitInFile(absl::StrFormat("/sys/fs/cgroup/%s/%s/pids.max",
                                                          fields[1], group.native())));
      if (group == group.parent_path()) break;
    }
  }
  return limit;
}

int64_t ThreadLimit() {
  rlimit of_user{RLIM_INFINITY, RLIM_INFINITY};
  if (getuid() != 0) getrlimit(RLIMIT_NPROC, &of_user);  // It does not bind root.
  return std::min(static_cast<int64_t>(std::min<rlim_t>(of_user.rlim_cur, kUnlimited)),
                  CgroupThreadLimit());
}

}  // namespace

int64_t LargestMessageBytes(const DaemonOptions& options) {
  constexpr int64_t kLargestInt = std::numeric_limits<int>::max();
  const int64_t largest_program = std::min(options.service.limits.max_program_bytes, kLargestInt);
  return std::min(largest_program + 2 * kMaxStructureBytes, kLargestInt);
}

absl::StatusOr<ConnectionLimits> FitToSystemLimits(const DaemonOptions& options) {
  const int64_t descriptors = RaiseDescriptorLimit(
      std::max(kDescriptorsPerConnection * options.max_connections, int64_t{1} << 16));
  if (descriptors < kFewestDescriptors) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("the daemon needs at least %d file descriptors, and `ulimit -n` allows %d",
                        kFewestDescriptors, descriptors));
  }
  TD_RETURN_IF_ERROR(CheckThreadsCanStart());
  ConnectionLimits limits;
  limits.connections = std::min(options.max_connections, descriptors / kDescriptorsPerConnection);
  // As many again may be on their way to being closed.
  limits.anonymous_connections = std::min(kMostAnonymousConnections, descriptors / 8);
  limits.calls =
      std::min({2 * MaxCallsFor(options.service.max_sessions), ThreadLimit() / kThreadsPerCall,
                LimitInFile("/proc/sys/vm/max_map_count") / kMappingsPerCall});
  limits.anonymous_calls = std::clamp<int64_t>(limits.calls / 4, 2, kMostAnonymousCalls);
  limits.receive_bytes = std::max(options.max_receive_bytes, 2 * LargestMessageBytes(options));
  Log(LogLevel::kInfo, absl::StrFormat("room for %d connections and %d calls in progress",
                                       limits.connections, limits.calls));
  return limits;
}

absl::Status CheckThreadsCanStart() {
  const int cores = std::clamp<int>(std::thread::hardware_concurrency(), 2, 32);
  const int count = kFewestThreads + cores + cores / 2;  // Two of gRPC's pools follow the cores.
  std::latch all_started(1);
  std::vector<std::jthread> threads;
  absl::Status outcome;
  try {
    while (std::ssize(threads) < count) threads.emplace_back([&] { all_started.wait(); });
  } catch (const std::system_error& error) {
    outcome = OutOfThreads(error);
  }
  all_started.count_down();
  return outcome;
}

absl::Status OutOfThreads(const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrFormat(
      "cannot start the daemon's threads: %s. Raise `ulimit -u`, or the pids.max of its cgroup",
      error.what()));
}

}  // namespace tensord::server
