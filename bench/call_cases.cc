// What one call costs.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "bench/cases.h"
#include "bench/peer.h"
#include "tests/server/harness/programs.h"
#include "tests/server/harness/relay.h"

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

  void Wait() const { Require(value_.Wait()); }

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
                  const std::string& baseline, double most) {
  const double ratio = times.ours / times.baseline;
  const double scale = 1e6 / static_cast<double>(calls);
  Print({work, absl::StrFormat("%.1f µs", times.ours * scale),
         absl::StrFormat("%.1f µs, %s", times.baseline * scale, baseline),
         absl::StrFormat("%.2f ×", ratio), absl::StrFormat("≤ %.1f ×", most), ratio <= most});
}

}  // namespace

void ExecuteAndWait(const Settings& settings) {
  const int64_t calls = std::max<int64_t>(2000 / settings.shrink, 1);
  const Stage stage(settings);
  const auto peer = Peer::Start();
  Counter counter(stage.Connect(stage.tcp_address()));
  const auto ours = [&] {
    for (int64_t i = 0; i < calls; ++i) {
      counter.Queue(1);
      counter.Wait();
    }
  };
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
  const auto ours = [&] {
    counter.Queue(calls);
    counter.ReadAndCheck();
  };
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
  const auto run = [](Counter& counter) {
    counter.Queue(kSteps);
    counter.ReadAndCheck();
  };
  const Times times = Compare(settings, [&] { run(far); }, [&] { run(near); });
  const double round_trips =
      (times.ours - times.baseline) / std::chrono::duration<double>(kSlowRoundTrip).count();
  Print({"1,000 dependent steps and one read, 20 ms round trip",
         absl::StrFormat("%.1f ms", times.ours * 1e3),
         absl::StrFormat("%.1f ms, no delay", times.baseline * 1e3),
         absl::StrFormat("+ %.1f round trips", round_trips), "≤ + 4", round_trips <= 4});
}

}  // namespace tensord::bench
