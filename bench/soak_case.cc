// Many clients of several tenants for a long time, with kills, cut connections, and resources that
// run out; or with a device that is too small, and restarts.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "bench/cases.h"
#include "bench/soak_faults.h"
#include "tests/server/harness/relay.h"

namespace tensord::bench {
namespace {

constexpr int kSoakTenants = 4;
constexpr char kTroublemaker[] = "troublemaker";
constexpr int kSoakClients = 32;
constexpr std::chrono::milliseconds kSoakTime = std::chrono::minutes(10);
constexpr std::chrono::milliseconds kBetweenKills{250};
constexpr int kKillsBetweenCuts = 12;
constexpr int kKillsBetweenRestarts = 40;

std::string TenantOf(int client) { return absl::StrCat("tenant", client % kSoakTenants); }

// Their profiles go where this process and its children look for them.
void AddTenants(const std::string& secrets_dir, pid_t daemon, const std::string& address,
                const ScratchFolder& config) {
  setenv("XDG_CONFIG_HOME", config.path().c_str(), 1);
  std::filesystem::create_directory(config.PathOf("tensord"));
  std::vector<std::string> names = {kTroublemaker};
  for (int i = 0; i < kSoakTenants; ++i) names.push_back(TenantOf(i));
  for (const std::string& name : names) {
    const auto [status, output] = harness::RunTensord(
        {"tenant", "add", name, "--secrets-dir", secrets_dir, "--memory", "1GiB", "--address",
         address, "--profile", config.PathOf("tensord/" + name + ".json")});
    Require(status == 0, output);
  }
  kill(daemon, SIGHUP);
  Require(harness::Eventually([] { return Client::Connect({.address = TenantOf(0)}).ok(); }),
          "the tenants get in");
}

// Each runs until it is killed, unless it gets a wrong answer. It prints a byte for each action.
class Crowd {
 public:
  explicit Crowd(bool may_lose_sessions) : may_lose_sessions_(may_lose_sessions) {
    for (int i = 0; i < kSoakClients; ++i) clients_.push_back(Start(i));
  }

  void ReplaceOne() {
    const int index = static_cast<int>(random_() % kSoakClients);
    Kill(*clients_[index]);
    clients_[index] = Start(index);
  }

  // Gives the number of actions that were checked.
  int64_t Finish() {
    for (const auto& client : clients_) Kill(*client);
    return actions_;
  }

 private:
  std::unique_ptr<harness::ChildProcess> Start(int index) {
    return std::make_unique<harness::ChildProcess>(
        std::vector<std::string>{"/proc/self/exe", kSoakClientFlag, TenantOf(index),
                                 absl::StrCat(random_()), may_lose_sessions_ ? "1" : "0"});
  }

  void Kill(harness::ChildProcess& client) {
    Require(client.Finish(SIGKILL) == 128 + SIGKILL, "every client gets the right answers");
    actions_ += std::ssize(client.ReadRest());
  }

  const bool may_lose_sessions_;
  std::mt19937 random_;
  std::vector<std::unique_ptr<harness::ChildProcess>> clients_;
  int64_t actions_ = 0;
};

// Compares the last tenth of the samples with the second.
void PrintDrift(const std::string& work, const std::vector<double>& samples) {
  const auto tenth = std::max<int64_t>(std::ssize(samples) / 10, 1);
  const double early = Median({samples.begin() + tenth, samples.begin() + 2 * tenth});
  const double late = Median({samples.end() - tenth, samples.end()});
  const double percent = 100 * (late / early - 1);
  Print({work, absl::StrFormat("%.0f at the end", late),
         absl::StrFormat("%.0f after a tenth of the time", early),
         absl::StrFormat("%+.0f%%", percent), "within 10%", std::abs(percent) <= 10});
}

}  // namespace

void Soak(const Settings& settings) {
  const ScratchFolder cache;
  std::vector<std::string> flags = SoakFaults::DaemonFlags();
  flags.insert(flags.end(), {"--session-lease", "3s", "--cache-dir", cache.path()});
  const auto stage = Stage::Secure(settings, flags, SoakFaults::Launcher());
  harness::Relay relay(stage->tcp_address());
  const ScratchFolder config;
  AddTenants(stage->secrets_dir(), stage->pid(), "tls://" + relay.address(), config);
  Crowd crowd(/*may_lose_sessions=*/true);
  SoakFaults faults(stage->pid(), stage->tcp_address(), kTroublemaker);
  std::vector<double> resident;
  std::vector<double> descriptors;
  const auto end = std::chrono::steady_clock::now() + kSoakTime / settings.shrink;
  for (int kills = 1; !faults.has_done_a_round() || std::chrono::steady_clock::now() < end;
       ++kills) {
    std::this_thread::sleep_for(kBetweenKills);
    resident.push_back(harness::ProcessStatistic(stage->pid(), "VmRSS") / 1024.0);
    descriptors.push_back(std::distance(
        std::filesystem::directory_iterator(absl::StrCat("/proc/", stage->pid(), "/fd")), {}));
    crowd.ReplaceOne();
    if (kills % kKillsBetweenCuts == 0) relay.Cut();
  }
  const int64_t fault_count = faults.Finish();
  const std::string work =
      absl::StrFormat("Soak of %d checked actions and %d faults", crowd.Finish(), fault_count);
  Required(stage->Connect(stage->tcp_address()).ListDevices());
  PrintDrift(work + ": the daemon's resident MiB", resident);
  PrintDrift(work + ": its descriptors", descriptors);
}

void SoakWithRestarts(const Settings& settings) {
  const ScratchFolder folder;
  const std::string secrets = folder.PathOf("secrets");
  const auto [status, output] =
      harness::RunTensord({"init", "--secrets-dir", secrets, "--host", "127.0.0.1", "--profile",
                           folder.PathOf("profile")});
  Require(status == 0, output);
  // The lease is the default one, so killed clients' sessions pile up until they must give way.
  const std::vector<std::string> flags = {"--secrets-dir",         secrets,
                                          "--state-dir",           folder.PathOf("state"),
                                          "--cache-dir",           folder.PathOf("cache"),
                                          "--device-memory=32MiB", "--host-memory=32MiB",
                                          "--state-bytes=512MiB",  "--max-sessions=512",
                                          "--drain-time=200ms",    "--grace-time=3s"};
  auto daemon = Required(harness::DaemonProcess::Start(flags));
  const std::string address = daemon->address();
  AddTenants(secrets, daemon->process().pid(), address, folder);
  Crowd crowd(/*may_lose_sessions=*/false);
  int restarts = 0;
  int64_t most_spilled = 0;
  const auto end = std::chrono::steady_clock::now() + kSoakTime / settings.shrink;
  for (int kills = 1; restarts == 0 || std::chrono::steady_clock::now() < end; ++kills) {
    std::this_thread::sleep_for(kBetweenKills);
    crowd.ReplaceOne();
    if (kills % kKillsBetweenRestarts != 0) continue;
    most_spilled = std::max<int64_t>(
        most_spilled, std::filesystem::file_size(folder.PathOf("state/sessions/tensors")));
    Require(daemon->process().Finish(SIGTERM) == 0, "the daemon stops in good order");
    daemon =
        Required(harness::DaemonProcess::Start(flags, {address.substr(address.rfind('/') + 1)}));
    ++restarts;
  }
  Print({absl::StrFormat("Soak of %d checked actions and %d restarts: its spill file",
                         crowd.Finish(), restarts),
         absl::StrFormat("%d MiB at most", most_spilled >> 20), "32 MiB of device memory",
         absl::StrFormat("%.1f ×", static_cast<double>(most_spilled >> 20) / 32), "above 0",
         most_spilled > 0});
}

}  // namespace tensord::bench
