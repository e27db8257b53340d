#include "bench/measure.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "proto/settings/settings.h"

namespace tensord::bench {

void Require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("failed: " + what);
}

Stage::Stage(const Settings& settings, std::vector<std::string> flags,
             const std::vector<std::string>& launcher)
    : settings_(settings),
      daemon_(Required(harness::DaemonProcess::Start(
          std::move(flags), {"127.0.0.1:0", "unix:" + folder_.PathOf("socket")}, launcher))) {}

std::unique_ptr<Stage> Stage::Secure(const Settings& settings, std::vector<std::string> flags,
                                     const std::vector<std::string>& launcher) {
  auto secrets = std::make_unique<ScratchFolder>();
  const auto [status, output] =
      harness::RunTensord({"init", "--secrets-dir", secrets->path(), "--host", "localhost",
                           "--profile", secrets->PathOf("profile")});
  Require(status == 0, output);
  settings::Profile profile;
  Require(settings::Load(secrets->PathOf("profile"), profile).ok(), "reading the profile");
  flags.insert(flags.end(), {"--secrets-dir", secrets->path()});
  auto stage = std::make_unique<Stage>(settings, std::move(flags), launcher);
  stage->credentials_ = {.token = profile.token(), .ca_file = secrets->PathOf("ca.crt")};
  stage->secrets_ = std::move(secrets);
  return stage;
}

Client Stage::Connect(const std::string& address) const {
  return Required(Client::Connect({.address = address,
                                   .device = settings_.device,
                                   .transfer_connections = settings_.transfer_connections,
                                   .credentials = credentials_}));
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double SecondsOf(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double MedianSeconds(const Settings& settings, const std::function<void()>& work) {
  std::vector<double> times;
  for (int round = 0; round < settings.rounds; ++round) times.push_back(SecondsOf(work));
  return Median(times);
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
  const char* verdict = row.met ? "yes" : "no";
  absl::PrintF("| %s | %s | %s | %s | %s | %s |\n", row.work, row.ours, row.baseline, row.result,
               row.target, row.target.empty() ? "" : verdict);
  std::fflush(stdout);
}

}  // namespace tensord::bench
