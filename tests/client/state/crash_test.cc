// The power goes at random points of publishing, replacing, spilling and saving, on a disk whose
// writes are short and that is sometimes full.
#include <sys/wait.h>

#include <future>
#include <random>
#include <set>

#include "tests/client/state/state_fixture.h"

namespace tensord {
namespace {

// The parameter is the seed.
class CrashTest : public StateTest, public testing::WithParamInterface<int> {
 protected:
  static constexpr uint64_t kNoValue = 0;

  // Each tensor has a pattern of its own, which also gives its size.
  struct Tenant {
    // What each name may hold: the last value that was acknowledged, and any that was in doubt.
    std::map<std::string, std::set<uint64_t>> names = {{"a", {kNoValue}}, {"b", {kNoValue}}};
    std::map<uint64_t, Tensor> held;
  };

  static Literal ValueOf(uint64_t pattern) {
    return Pattern(Bytes(8 + pattern * 7919 % (3 * kMiB / 2)), pattern);
  }

  // False once the daemon has gone.
  bool Act(const Client& client, Tenant& tenant) {
    const std::string name = random_() % 2 == 0 ? "a" : "b";
    const uint64_t choice = random_() % 8;
    uint64_t pattern = kNoValue;
    Status status;
    if (choice == 0) {
      status = client.Unpublish(name);
      if (status.code() == StatusCode::kNotFound) return true;
    } else {
      pattern = patterns_ += 1 + random_() % 100;
      const Result<Tensor> tensor = client.Upload(ValueOf(pattern));
      status = tensor.ok() ? tensor->Wait() : tensor.status();
      if (status.ok()) tenant.held[pattern] = *tensor;
      if (!status.ok() || choice < 4)
        return status.ok() || status.code() == StatusCode::kResourceExhausted;
      status = client.Publish(name, {{"x", *tensor}, {"again", *tensor}});
    }
    if (status.code() == StatusCode::kResourceExhausted) return true;
    if (status.ok()) tenant.names[name].clear();
    tenant.names[name].insert(pattern);
    return status.ok();
  }

  void Work() {
    const Result<Client> clients[] = {
        Client::Connect({.address = address_, .credentials = {"ada-token"}}),
        Client::Connect({.address = address_, .credentials = {"bob-token"}})};
    for (uint64_t actions = 2 + random_() % 6; actions > 0; --actions) {
      const size_t who = random_() % 2;
      if (!Act(Must(clients[who]), tenants_[who])) return;
    }
  }

  static void CheckNames(const Client& client, Tenant& tenant) {
    for (auto& [name, allowed] : tenant.names) {
      const Result<NamedTensors> found = client.Lookup(name);
      const auto matches = [&](uint64_t pattern) {
        if (!found.ok())
          return pattern == kNoValue && found.status().code() == StatusCode::kNotFound;
        return found->size() == 2 && std::ranges::all_of(*found, [&](const auto& each) {
                 return Must(each.second.Download()) == ValueOf(pattern);
               });
      };
      std::erase_if(allowed, std::not_fn(matches));
      ASSERT_EQ(allowed.size(), 1) << name << ": " << found.status().ToString();
    }
  }

  // A session is whole, or gone.
  static void CheckSession(Tenant& tenant, bool must_be_saved) {
    std::set<bool> outcomes;
    for (const auto& [pattern, tensor] : std::exchange(tenant.held, {})) {
      const Result<Literal> value = tensor.Download();
      EXPECT_TRUE(value.ok()
                      ? *value == ValueOf(pattern)
                      : !must_be_saved && value.status().code() == StatusCode::kFailedPrecondition)
          << value.status().ToString();
      outcomes.insert(value.ok());
    }
    EXPECT_LE(outcomes.size(), 1);
  }

  // Gives whether the power went.
  bool RunRound() {
    const bool fills = random_() % 3 == 0;
    std::filesystem::remove_all(state_ + "-kept");
    std::filesystem::create_directory(state_ + "-kept");
    const absl::Status started = TryToStart(
        {absl::StrCat("LD_PRELOAD=", FAULTY_DISK_LIBRARY), "FAULTY_DISK_FOLDER=" + state_,
         absl::StrCat("FAULTY_DISK_SEED=", random_() % 1'000'000),
         absl::StrCat("FAULTY_DISK_FULL_PERCENT=", fills ? 5 : 0),
         absl::StrCat("FAULTY_DISK_CUT_AT=", 1 + random_() % 70)});
    bool was_cut = !started.ok();
    if (started.ok()) {
      const std::unique_ptr<harness::DaemonProcess> faulty = std::move(daemon_);
      const pid_t pid = faulty->process().pid();
      auto working = std::async(std::launch::async, [&] {
        Work();
        kill(pid, SIGTERM);
      });
      // Its number must stay its own until that signal has been sent.
      siginfo_t end = {};
      waitid(P_PID, pid, &end, WEXITED | WNOWAIT);
      was_cut = end.si_code == CLD_KILLED && end.si_status == SIGKILL;
      EXPECT_TRUE(was_cut || end.si_status == 0) << end.si_status;
      Start();
      working.get();
    } else {
      Start();
    }
    for (size_t who = 0; who < 2; ++who) {
      CheckSession(tenants_[who], !was_cut && !fills);
      CheckNames(Connect(who == 0 ? "ada" : "bob"), tenants_[who]);
    }
    Stop(SIGINT);
    return was_cut;
  }

  std::mt19937_64 random_ = std::mt19937_64(GetParam());
  uint64_t patterns_ = 0;
  Tenant tenants_[2];
};
INSTANTIATE_TEST_SUITE_P(, CrashTest, testing::Range(0, 8));

TEST_P(CrashTest, WhatWasAcknowledgedIsWholeAfterEachOf25PowerCuts) {
  Start(With(TenantFlags(), {"--device-memory", "2MiB"}));
  Stop(SIGINT);
  for (int cuts = 0, round = 0; cuts < 25 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    ASSERT_LT(round, 200) << "the power never goes";
    cuts += RunRound() ? 1 : 0;
  }
  EXPECT_THAT(Files("damaged", ".safetensors"), testing::IsEmpty());
}

}  // namespace
}  // namespace tensord
