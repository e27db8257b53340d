#include "bench/measure.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

namespace tensord::bench {
namespace {

double SecondsOf(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

void Require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("failed: " + what);
}

Stage::Stage(const Settings& settings)
    : settings_(settings),
      daemon_(Required(harness::DaemonProcess::Start(
          {}, {"127.0.0.1:0", "unix:" + folder_.PathOf("socket")}))) {}

Client Stage::Connect(const std::string& address) const {
  return Required(Client::Connect({.address = address,
                                   .device = settings_.device,
                                   .transfer_connections = settings_.transfer_connections}));
}

Times Compare(const Settings& settings, const std::function<void()>& ours,
              const std::function<void()>& baseline) {
  ours();
  baseline();
  std::vector<double> our_times;
  std::vector<double> baseline_times;
  for (int round = 0; round < settings.rounds; ++round) {
    our_times.push_back(SecondsOf(ours));
    baseline_times.push_back(SecondsOf(baseline));
  }
  return {Median(our_times), Median(baseline_times)};
}

void PrintHeading() {
  absl::PrintF(
      "| Work | tensord | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|\n");
}

void Print(const Row& row) {
  absl::PrintF("| %s | %s | %s | %s | %s | %s |\n", row.work, row.ours, row.baseline, row.result,
               row.target, row.met ? "yes" : "no");
  std::fflush(stdout);
}

}  // namespace tensord::bench
