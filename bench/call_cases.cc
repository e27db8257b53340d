// What one call costs.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <optional>

#include "bench/cases.h"
#include "bench/peer.h"
#include "tests/server/harness/programs.h"
#include "tests/server/harness/relay.h"
#include "tests/server/harness/tenants.h"

namespace tensord::bench {
namespace {

// A chain of dependent executions of a tiny program, each with a new result.
class Counter {
 public:
  explicit Counter(const Client& client)
      : increment_(Required(client.Compile(harness::Increment()))),
        value_(Required(client.Upload(Required(Literal::Zeros({ElementType::kS32, {1}}))))) {}

  void Queue(int64_t steps) {
    for (int64_t i = 0; i < steps; ++i) value_ = Required(increment_.Execute({value_}))[0];
    expected_ += steps;
  }

  void RunOneByOne(int64_t steps) {
    for (int64_t i = 0; i < steps; ++i) {
      Queue(1);
      Require(value_.Wait());
    }
  }

  void RunQueued(int64_t steps) {
    Queue(steps);
    ReadAndCheck();
  }

  void ReadAndCheck() const {
    const Literal count = Required(value_.Download());
    Require(Required(count.values<int32_t>())[0] == expected_, "every step runs once");
  }

 private:
  Executable increment_;
  Tensor value_;
  int64_t expected_ = 0;
};

void PrintPerCall(const std::string& work, const Times& times, int64_t calls,
                  const std::string& baseline, std::optional<double> most) {
  const double ratio = times.ours / times.baseline;
  const double scale = 1e6 / static_cast<double>(calls);
  Print({work, absl::StrFormat("%.1f µs", times.ours * scale),
         absl::StrFormat("%.1f µs, %s", times.baseline * scale, baseline),
         absl::StrFormat("%.2f ×", ratio), most ? absl::StrFormat("≤ %g ×", *most) : "",
         most && ratio <= *most});
}

}  // namespace

void ExecuteAndWait(const Settings& settings) {
  const int64_t calls = std::max<int64_t>(2000 / settings.shrink, 1);
  const Stage stage(settings);
  const auto peer = Peer::Start();
  Counter counter(stage.Connect(stage.tcp_address()));
  const auto ours = [&] { counter.RunOneByOne(calls); };
  const auto bare = [&] {
    for (int64_t i = 0; i < calls; ++i) peer->GrpcRoundTrip();
  };
  const Times times = Compare(settings, ours, bare);
  counter.ReadAndCheck();
  PrintPerCall("Execute a tiny program and wait", times, calls, "gRPC stream round trip", 1.4);
}

void QueuedExecutions(const Settings& settings) {
  const int64_t calls = std::max<int64_t>(50'000 / settings.shrink, 1);
  const Stage stage(settings);
  const auto peer = Peer::Start();
  Counter counter(stage.Connect(stage.tcp_address()));
  const auto ours = [&] { counter.RunQueued(calls); };
  PrintPerCall("Queued tiny executions, each",
               Compare(settings, ours, [&] { peer->GrpcOneWay(calls); }), calls,
               "one-way gRPC message", 0.5);
}

void DependentSteps(const Settings& settings) {
  constexpr int64_t kSteps = 1000;
  const Stage stage(settings);
  const harness::Relay slow_link(stage.tcp_address(), kSlowRoundTrip);
  const harness::Relay quick_link(stage.tcp_address());
  Counter far(stage.Connect(slow_link.address()));
  Counter near(stage.Connect(quick_link.address()));
  const Times times =
      Compare(settings, [&] { far.RunQueued(kSteps); }, [&] { near.RunQueued(kSteps); });
  const double round_trips =
      (times.ours - times.baseline) / std::chrono::duration<double>(kSlowRoundTrip).count();
  Print({"1,000 dependent steps and one read, 20 ms round trip",
         absl::StrFormat("%.1f ms", times.ours * 1e3),
         absl::StrFormat("%.1f ms, no delay", times.baseline * 1e3),
         absl::StrFormat("+ %.1f round trips", round_trips), "≤ + 4", round_trips <= 4});
}

void CallsUnderTls(const Settings& settings) {
  const auto secure_stage = Stage::Secure(settings);
  const Stage open_stage(settings);
  Counter secure(secure_stage->Connect(secure_stage->tcp_address()));
  Counter open(open_stage.Connect(open_stage.tcp_address()));

  // The machine's speed drifts by more than the difference, so these take many short turns.
  Settings short_turns = settings;
  short_turns.rounds *= 40;
  const int64_t waited = std::max<int64_t>(100 / settings.shrink, 1);
  const Times times =
      Compare(short_turns, [&] { secure.RunOneByOne(waited); }, [&] { open.RunOneByOne(waited); });
  secure.ReadAndCheck();
  open.ReadAndCheck();
  PrintPerCall("Execute and wait, with TLS and tenants", times, waited, "with neither", 1.25);

  const auto secure_peer = Peer::Start(secure_stage->secrets_dir());
  const auto open_peer = Peer::Start();
  const auto echo = [&](Peer& peer) {
    for (int64_t i = 0; i < waited; ++i) peer.GrpcRoundTrip();
  };
  PrintPerCall("For comparison: a bare gRPC round trip with TLS",
               Compare(
                   short_turns, [&] { echo(*secure_peer); }, [&] { echo(*open_peer); }),
               waited, "without", std::nullopt);

  const int64_t queued = std::max<int64_t>(50'000 / settings.shrink, 1);
  PrintPerCall("Queued executions, with TLS and tenants",
               Compare(
                   settings, [&] { secure.RunQueued(queued); }, [&] { open.RunQueued(queued); }),
               queued, "with neither", 1.25);
}

void CallsBesideEndlessWork(const Settings& settings) {
  const ScratchFolder folder;
  const std::string tenants =
      harness::TenantsFile({harness::TenantEntry("ada"), harness::TenantEntry("bob")});
  const Stage stage(settings, {"--tenants", folder.Write("tenants", tenants)});
  const auto connect_as = [&](const std::string& tenant) {
    return Required(Client::Connect({.address = stage.tcp_address(),
                                     .device = settings.device,
                                     .credentials = {tenant + "-token"}}));
  };
  Counter counter(connect_as("ada"));
  for (const auto& [work, text] : {std::pair("an endless `while`", +harness::kEndlessLoop),
                                   std::pair("one huge kernel", +harness::kHugeKernel)}) {
    const Client other = connect_as("bob");
    const Tensor zero = Required(other.Upload(Required(Literal::Zeros({ElementType::kS32, {1}}))));
    const Event ended = Required(Required(other.Compile(text)).Execute({zero}))[0].Ready();
    const double seconds = MedianSeconds(settings, [&] { counter.RunOneByOne(1); });
    Require(!ended.done(), "the other tenant was still at work");
    Print({absl::StrFormat("Execute and wait, while another tenant runs %s", work),
           absl::StrFormat("%.1f ms", seconds * 1e3), "none", absl::StrFormat("%.3f s", seconds),
           "≤ 0.02 s", seconds <= 0.02});
  }
}

}  // namespace tensord::bench
