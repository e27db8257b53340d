#include "bench/soak_faults.h"

#include <absl/strings/str_cat.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <thread>
#include <tuple>
#include <utility>

#include "bench/measure.h"
#include "proto/wire/address.h"
#include "tests/server/harness/loopback.h"
#include "tests/server/harness/programs.h"

namespace tensord::bench {
namespace {

constexpr std::chrono::milliseconds kFaultTime{300};
constexpr std::chrono::milliseconds kBetweenFaults{700};
// RLIMIT_NPROC does not hold for root. With stacks this large, a limit on the address space can
// refuse threads and still leave the heap room.
constexpr rlim_t kStackBytes = rlim_t{1} << 30;
// Above the daemon's 256 anonymous connections, which follow from its 2,048 descriptors.
constexpr int kSilentConnections = 300;
// Above each of the limits in DaemonFlags.
constexpr int kTooMany = 5000;

void RequireRefusal(const Status& status, const std::string& limit) {
  Require(status.code() == StatusCode::kResourceExhausted &&
              status.message().find(limit) != std::string::npos,
          absl::StrCat("the limit ", limit, " refuses a request; got ", status.ToString()));
}

// Keeps all that `make` gives until that fails, and gives the error.
template <typename Make>
Status FillUp(const Make& make) {
  std::vector<decltype(make())> kept;
  while (kept.size() < kTooMany && kept.emplace_back(make()).ok()) {
  }
  return kept.back().status();
}

class Troublemaker {
 public:
  Troublemaker(pid_t daemon, std::string address, std::string profile)
      : daemon_(daemon), address_(std::move(address)), profile_(std::move(profile)) {}

  int64_t Run(const std::stop_token& stop, std::atomic<int>* rounds) {
    using Fault = void (Troublemaker::*)(const Client&);
    constexpr Fault kFaults[] = {
        &Troublemaker::RefuseDescriptors, &Troublemaker::RefuseThreads,
        &Troublemaker::RefuseFiles,       &Troublemaker::OpenSilentConnections,
        &Troublemaker::OpenSessions,      &Troublemaker::LoadPrograms,
        &Troublemaker::QueueCompiles,     &Troublemaker::HoldHandles};
    int64_t count = 0;
    do {
      for (const Fault fault : kFaults) {
        (this->*fault)(ConnectOnceRecovered());
        std::this_thread::sleep_for(kBetweenFaults);
        ++count;
      }
      ++*rounds;
    } while (!stop.stop_requested());
    ConnectOnceRecovered();
    return count;
  }

 private:
  Result<Client> Connect() const { return Client::Connect({.address = profile_}); }

  Client ConnectOnceRecovered() const {
    Result<Client> client = Connect();
    const auto is_served = [&] {
      if (!client.ok()) client = Connect();
      return client.ok() && client->Compile(harness::Increment(), {.use_cache = false}).ok();
    };
    Require(harness::Eventually(is_served), "the daemon recovers from a fault");
    return *client;
  }

  // The daemon is stopped meanwhile, so that `value` can follow from what it has at this moment.
  void SetLimit(decltype(RLIMIT_AS) resource, const std::function<rlim_t()>& value) const {
    siginfo_t stopped{};
    kill(daemon_, SIGSTOP);
    waitid(P_PID, daemon_, &stopped, WSTOPPED | WEXITED | WNOWAIT);
    rlimit limit{};
    prlimit(daemon_, resource, nullptr, &limit);
    limit.rlim_cur = std::min(value(), limit.rlim_max);
    const bool is_set = prlimit(daemon_, resource, &limit, nullptr) == 0;
    kill(daemon_, SIGCONT);
    Require(is_set && stopped.si_code == CLD_STOPPED, "the daemon is alive, and takes a limit");
  }

  // Whatever is asked of the daemon meanwhile may fail, but what it held before must survive.
  void UnderLimit(const Client& client, decltype(RLIMIT_AS) resource,
                  const std::function<rlim_t()>& value) {
    const Tensor kept = Required(client.Upload(Required(Literal::FromValues({1}, std::vector{7}))));
    Require(kept.Wait());
    SetLimit(resource, value);
    const CallOptions briefly = CallOptions::Timeout(kFaultTime);
    std::ignore = client.Compile(harness::Increment(++last_size_), {}, "", briefly);
    std::ignore = Client::Connect({.address = profile_}, briefly);
    std::this_thread::sleep_until(*briefly.deadline);
    SetLimit(resource, [] { return RLIM_INFINITY; });
    Require(Required(kept.Item<int32_t>()) == 7, "a tensor survives a fault");
  }

  void RefuseDescriptors(const Client& client) {
    UnderLimit(client, RLIMIT_NOFILE, [] { return 8; });
  }
  void RefuseFiles(const Client& client) {
    UnderLimit(client, RLIMIT_FSIZE, [] { return 16; });
  }
  void RefuseThreads(const Client& client) {
    UnderLimit(client, RLIMIT_AS, [&] {
      return harness::ProcessStatistic(daemon_, "VmSize") * 1024 + kStackBytes / 4 * 3;
    });
  }

  void OpenSilentConnections(const Client& /*client*/) {
    const int port = Required(wire::Address::Parse(address_)).port;
    std::vector<FileDescriptor> sockets(kSilentConnections);
    for (FileDescriptor& socket : sockets) socket = harness::ConnectToLoopback(port);
    std::this_thread::sleep_for(kFaultTime);
  }

  void OpenSessions(const Client& /*client*/) {
    const auto connect = [&] {
      Result<Client> session = Connect();
      // The soak also cuts connections, in the middle of a handshake too.
      return session.status().code() == StatusCode::kUnavailable ? Connect() : session;
    };
    RequireRefusal(FillUp(connect), "sessions");
  }

  void LoadPrograms(const Client& client) {
    int64_t size = 0;
    RequireRefusal(FillUp([&] { return client.Compile(harness::Increment(++size)); }),
                   "max-loaded-programs");
  }

  void QueueCompiles(const Client& client) {
    const std::string program = harness::SlowToCompile();
    const CancelToken stop;
    const auto compile = [&] {
      const Status status =
          client.Compile(program, {.fusion = false}, "", {.cancel = stop}).status();
      stop.Cancel();
      return status;
    };
    std::vector<std::future<Status>> compiles(8);
    for (auto& started : compiles) started = std::async(std::launch::async, compile);
    Status refusal;
    for (auto& started : compiles) {
      if (Status status = started.get(); status.code() != StatusCode::kCancelled) refusal = status;
    }
    RequireRefusal(refusal, "max-compile-queue-bytes");
  }

  void HoldHandles(const Client& client) {
    const Literal value = Required(Literal::Zeros({ElementType::kS32, {1}}));
    std::vector<Tensor> held(kTooMany);
    for (Tensor& tensor : held) tensor = Required(client.Upload(value));
    RequireRefusal(held.back().Wait(), "max-handles");
    Require(held.front().Wait());
  }

  const pid_t daemon_;
  const std::string address_;
  const std::string profile_;
  int64_t last_size_ = kTooMany;  // Makes programs that no cache has.
};

}  // namespace

std::vector<std::string> SoakFaults::Launcher() {
  return {"prlimit", "--nofile=2048", absl::StrCat("--stack=", kStackBytes, ":")};
}

std::vector<std::string> SoakFaults::DaemonFlags() {
  return {"--max-sessions=160", "--max-loaded-programs=160", "--max-handles=4000",
          "--max-program-bytes=4MiB", "--max-compile-queue-bytes=8MiB"};
}

SoakFaults::SoakFaults(pid_t daemon, std::string address, std::string profile)
    : faults_(std::async(std::launch::async, &Troublemaker::Run,
                         Troublemaker(daemon, std::move(address), std::move(profile)),
                         stop_.get_token(), &rounds_)) {}

int64_t SoakFaults::Finish() {
  stop_.request_stop();
  return faults_.get();
}

}  // namespace tensord::bench
