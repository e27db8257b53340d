#include "client/link/process.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

namespace tensord::client {
namespace {

std::atomic<bool> forked = false;
thread_local int library_depth = 0;
thread_local uint32_t thread_queue = 0;

}  // namespace

void WatchForForks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool InForkedChild() { return forked.load(std::memory_order_relaxed); }

absl::Status CheckNotForked() {
  if (!InForkedChild()) return {};
  return absl::FailedPreconditionError(
      "tensord cannot be used in a process that was forked after its parent connected; fork "
      "first, or start the child with exec or spawn");
}

std::string DescribeProcess() {
#ifdef __APPLE__
  const char* program = getprogname();
#else
  const char* program = program_invocation_short_name;
#endif
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  return absl::StrCat(program, "[", getpid(), "]@", host);
}

InsideLibrary::InsideLibrary() { ++library_depth; }
InsideLibrary::~InsideLibrary() { --library_depth; }
bool InsideLibrary::Now() { return library_depth > 0; }

uint32_t ThreadQueue() { return thread_queue; }
void SetThreadQueue(uint32_t queue) { thread_queue = queue; }

ThreadGroup::~ThreadGroup() {
  for (std::thread& thread : threads_) InsideLibrary::Now() ? thread.detach() : thread.join();
}

absl::Status ThreadGroup::Start(std::function<void()> body) {
  try {
    threads_.emplace_back([body = std::move(body)]() mutable {
      const InsideLibrary inside;
      std::exchange(body, nullptr)();
    });
    return {};
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
  }
}

}  // namespace tensord::client
