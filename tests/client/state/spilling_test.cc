// Tensors leave a device that is short of memory, and come back.
#include <sys/resource.h>

#include <future>
#include <numeric>
#include <thread>

#include "tests/client/on_device.h"
#include "tests/client/state/state_fixture.h"

namespace tensord {
namespace {

using std::chrono::milliseconds;
using testing::SizeIs;

std::vector<SessionUsage> SessionsOf(const Client& client) {
  return Must(ListSessions(client)).at(0).sessions;
}

void AwaitAbsence(const Client& observer) {
  ASSERT_TRUE(Eventually([&] {
    return std::ranges::count(SessionsOf(observer), true, &SessionUsage::connected) == 1;
  }));
}

class SharedDeviceTest : public StateOnDeviceTest {};
ON_BACKENDS(SharedDeviceTest, "cpu", "cuda");

TEST_P(SharedDeviceTest, ThreeSessionsThatEachHoldMostOfItGetTheRightAnswers) {
  constexpr int64_t kElements = 3 * kMiB / 4;
  constexpr int kSteps = 20;
  Start({"--device-memory", "20MiB"});
  const auto work = [&](int32_t first) {
    const Client client = Connect();
    const Executable step = Must(client.Compile(harness::Increment(kElements)));
    std::vector<int32_t> values(kElements);
    std::iota(values.begin(), values.end(), first);
    std::vector<Tensor> parts;
    for (int i = 0; i < 4; ++i) parts.push_back(UploadInts(client, values));
    for (int i = 0; i < kSteps; ++i) {
      for (Tensor& part : parts)
        part = i % 2 == 0 ? RunOnce(step, {Donate(part)}) : RunOnce(step, {part});
      if (i % 3 == 0) {
        EXPECT_OK(parts.back().Wait());
      }
    }
    std::iota(values.begin(), values.end(), first + kSteps);
    for (const Tensor& part : parts) EXPECT_TRUE(IntsOf(part) == values);
    return parts;  // So that the others must still make room.
  };
  std::vector<std::future<std::vector<Tensor>>> sessions;
  for (const int32_t first : {0, 1000, 2000})
    sessions.push_back(std::async(std::launch::async, work, first));
  for (const auto& session : sessions) session.wait();
  for (auto& session : sessions) session.get();
}

TEST_P(SharedDeviceTest, AnExecutionFailsOnlyIfItCannotFitByItself) {
  Start({"--device-memory", "16MiB"});
  const Client client = Connect();
  const Tensor other = Hold(client, 15 * kMiB);
  const auto increment = [&](int64_t size) {
    return RunOnce(Must(client.Compile(harness::Increment(size))),
                   {UploadInts(client, std::vector<int32_t>(size))});
  };
  EXPECT_OK(increment(7 * kMiB / 4).Wait());
  EXPECT_THAT(increment(9 * kMiB / 4).Wait(),
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("cannot fit by itself")));
  EXPECT_TRUE(HasPattern(other));
}

class GpuSpillingTest : public StateOnDeviceTest {};
ON_BACKENDS(GpuSpillingTest, "cuda", "rocm");

TEST_P(GpuSpillingTest, TensorsGoToTheHostAndThenToTheFolder) {
  Start({"--device-memory", "16MiB", "--host-memory", "16MiB"});
  const Client client = Connect();
  std::vector<Tensor> tensors;
  const auto add = [&] { tensors.push_back(Hold(client, 7 * kMiB + 3, tensors.size())); };
  for (int i = 0; i < 4; ++i) add();
  EXPECT_EQ(SessionsOf(client).at(0).host_bytes, 2 * (7 * kMiB + 3));
  EXPECT_EQ(SessionsOf(client).at(0).disk_bytes, 0);
  add();
  EXPECT_EQ(SessionsOf(client).at(0).disk_bytes, 7 * kMiB + 3);
  for (size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_TRUE(HasPattern(tensors[i], i));
    EXPECT_TRUE(HasPattern(Must(tensors[i].CopyTo(backend_ + ":0")), i));
  }
  Restart();
  for (size_t i = 0; i < tensors.size(); ++i) EXPECT_TRUE(HasPattern(tensors[i], i));
}

TEST_P(GpuSpillingTest, TheHostServesWithoutAFolder) {
  has_folder_ = false;
  Start({"--device-memory", "16MiB", "--host-memory", "12MiB"});
  const Client client = Connect();
  const Tensor first = Hold(client, 10 * kMiB, 1);
  const Tensor second = Hold(client, 10 * kMiB, 2);
  EXPECT_THAT(Must(client.Upload(Pattern(Bytes(10 * kMiB)))).Wait(),
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("no --state-dir")));
  EXPECT_TRUE(HasPattern(first, 1));
  EXPECT_TRUE(HasPattern(second, 2));
}

class SpillingTest : public StateTest {
 protected:
  SpillingTest() { address_ = "127.0.0.1:0"; }
};

TEST_F(SpillingTest, TheQuotaCountsSpilledTensors) {
  Start(With(TenantFlags(R"("quotas": {"memory": "12MiB"})"), {"--device-memory", "8MiB"}));
  const Client ada = Connect("ada");
  const Tensor held[] = {Hold(ada, 5 * kMiB), Hold(ada, 5 * kMiB)};
  EXPECT_EQ(Must(ListSessions(ada)).at(0).tenants.at(0).disk_bytes.at("cpu:0"), 5 * kMiB);
  EXPECT_THAT(Must(ada.Upload(Pattern(Bytes(3 * kMiB)))).Wait(),
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("quota")));
  EXPECT_TRUE(HasPattern(held[0]));
}

TEST_F(SpillingTest, ASleepingLaptopGivesUpTheDeviceFirstAndKeepsItsSession) {
  Start({"--device-memory", "16MiB", "--reconnect-time", "1ms"});
  harness::Relay relay(address_);
  const Client awake = Connect();
  const Tensor older = Hold(awake, 6 * kMiB);
  const Tensor asleep = Hold(Connect("", relay.address()), 6 * kMiB, 2);
  relay.SetReachable(false);
  AwaitAbsence(awake);
  std::this_thread::sleep_for(milliseconds(2500));  // Until it is paused.
  const Tensor newer = Hold(awake, 6 * kMiB);
  for (const SessionUsage& session : SessionsOf(awake)) {
    EXPECT_EQ(session.disk_bytes, session.connected ? 0 : 6 * kMiB);
  }
  relay.SetReachable(true);
  EXPECT_TRUE(HasPattern(asleep, 2));
}

TEST_F(SpillingTest, ScriptsThatAreKilledAgainAndAgainEndTheLongestAbsentFirst) {
  Start({"--device-memory", "8MiB", "--state-bytes", "20MiB", "--reconnect-time", "1ms"});
  const Client observer = Connect();
  std::vector<std::unique_ptr<harness::Relay>> relays;
  std::vector<Tensor> tensors;
  for (int i = 0; i < 6; ++i) {
    relays.push_back(std::make_unique<harness::Relay>(address_));
    tensors.push_back(Hold(Connect("", relays.back()->address()), 6 * kMiB, i));
    relays.back()->SetReachable(false);
    AwaitAbsence(observer);
  }
  // One fits on the device, and two in the folder.
  EXPECT_THAT(SessionsOf(observer), SizeIs(1 + 3));
  for (int i = 0; i < 6; ++i) {
    relays[i]->SetReachable(true);
    if (i >= 3) {
      EXPECT_TRUE(HasPattern(tensors[i], i));
    } else {
      EXPECT_THAT(tensors[i].Download(),
                  StatusIs(StatusCode::kFailedPrecondition, HasSubstr("needed its memory")));
    }
  }
}

TEST_F(SpillingTest, AnotherTenantsAbsentSessionIsEndedOnlyAfterTheGraceTime) {
  has_folder_ = false;
  Start(With(TenantFlags(),
             {"--device-memory", "8MiB", "--reconnect-time", "1ms", "--grace-time", "2s"}));
  harness::Relay relay(address_);
  const Tensor hers = Hold(Connect("ada", relay.address()), 6 * kMiB);
  relay.SetReachable(false);
  const Client bob = Connect("bob");
  const auto allocate = [&] { return Must(bob.Upload(Pattern(Bytes(6 * kMiB)))).Wait(); };
  EXPECT_THAT(allocate(), StatusIs(StatusCode::kResourceExhausted));
  std::this_thread::sleep_for(milliseconds(2500));
  EXPECT_OK(allocate());
  relay.SetReachable(true);
  EXPECT_THAT(hers.Download(), StatusIs(StatusCode::kFailedPrecondition));
}

class AbsenteesTest : public SpillingTest {
 protected:
  // Each of these sessions holds one tensor, and its client goes away.
  void Abandon(const std::vector<int64_t>& mebibytes) {
    if (!client_) client_ = Connect();
    for (const int64_t size : mebibytes) {
      harness::Relay relay(address_);
      const Client client = Connect("", relay.address());
      const Tensor held = Hold(client, size * kMiB);
      relay.SetReachable(false);
      AwaitAbsence(*client_);
      abandoned_.push_back(held);
    }
  }
  size_t CountAbsent() { return SessionsOf(*client_).size() - 1; }

  std::optional<Client> client_;
  std::vector<Tensor> abandoned_;
};

TEST_F(AbsenteesTest, NoneEndsUnlessAWholeTensorThenFitsTheFolder) {
  Start({"--device-memory", "16MiB", "--state-bytes", "14MiB", "--reconnect-time", "1ms"});
  Abandon({3, 3, 3});
  const Tensor large = Hold(*client_, 15 * kMiB);
  EXPECT_THAT(Must(client_->Upload(Pattern(Bytes(4 * kMiB)))).Wait(),
              StatusIs(StatusCode::kResourceExhausted));
  EXPECT_EQ(CountAbsent(), 3);
}

TEST_F(AbsenteesTest, WhenTheDiskFailsOnlyOneThatHoldsTheDeviceEnds) {
  Start({"--device-memory", "16MiB", "--reconnect-time", "1ms"});
  Abandon({10, 10, 10});
  const rlimit tiny = {16, RLIM_INFINITY};
  ASSERT_EQ(prlimit(daemon_->process().pid(), RLIMIT_FSIZE, &tiny, nullptr), 0);
  Hold(*client_, 10 * kMiB);
  EXPECT_EQ(CountAbsent(), 2);
}

TEST_F(AbsenteesTest, TheyGiveWayToAPublish) {
  Start({"--device-memory", "8MiB", "--state-bytes", "13MiB", "--reconnect-time", "1ms"});
  Abandon({3, 3, 3});
  EXPECT_OK(client_->Publish("model", {{"w", Hold(*client_, 6 * kMiB)}}));
  EXPECT_EQ(CountAbsent(), 2);
}

TEST_F(AbsenteesTest, TheyGiveUpTheFilesOfNamesThatHaveBeenReplaced) {
  Start({"--state-bytes", "10MiB", "--reconnect-time", "1ms"});
  client_ = Connect();
  for (int i = 0; i < 6; ++i) {
    harness::Relay relay(address_);
    const Client script = Connect("", relay.address());
    abandoned_.push_back(Hold(script, 3 * kMiB));
    ASSERT_OK(script.Publish("model", {{"w", abandoned_.back()}}));
    relay.SetReachable(false);
    AwaitAbsence(*client_);
  }
  EXPECT_EQ(CountAbsent(), 3);
}

TEST_F(AbsenteesTest, TheyGiveWayToSavingASessionWhoseClientIsThere) {
  Start({"--device-memory", "8MiB", "--state-bytes", "13MiB", "--reconnect-time", "1ms"});
  Abandon({3, 3, 3});
  const Tensor held = Hold(*client_, 6 * kMiB);
  Restart();
  EXPECT_TRUE(HasPattern(held));
  EXPECT_EQ(CountAbsent(), 2);
}

TEST_F(SpillingTest, TheSourcesOfKilledScriptsProgramsDoNotStopTheNext) {
  Start({"--max-loaded-bytes", "4MiB", "--reconnect-time", "1ms"});
  const Client observer = Connect();
  std::vector<Executable> programs;
  for (int i = 0; i < 6; ++i) {
    harness::Relay relay(address_);
    programs.push_back(
        Must(Connect("", relay.address()).Compile(harness::Increment() + std::string(kMiB, ' '))));
    relay.SetReachable(false);
    AwaitAbsence(observer);
  }
  EXPECT_THAT(SessionsOf(observer), SizeIs(1 + 3));
}

TEST_F(SpillingTest, ASleepingClientsLongExecutionMakesWayAndStartsAgainLater) {
  Start({"--device-memory", "16MiB", "--grace-time", "100ms"});
  harness::Relay relay(address_);
  const Client laptop = Connect("", relay.address());
  const Executable endless = Must(laptop.Compile(absl::StrReplaceAll(
      harness::kEndlessLoop,
      {{"ENTRY main {", "ENTRY main {\n ballast = u8[10485760] parameter(1)"}})));
  const Tensor ballast = Hold(laptop, 10 * kMiB);
  const Tensor looping = RunOnce(endless, {UploadInts(laptop, {0}), ballast});
  const Client other = Connect();
  ASSERT_TRUE(Eventually([&] {
    return SessionsOf(other).at(0).running == "endless" ||
           SessionsOf(other).at(1).running == "endless";
  }));
  relay.SetReachable(false);
  EXPECT_TRUE(HasPattern(Hold(other, 10 * kMiB)));
  relay.SetReachable(true);
  EXPECT_TRUE(HasPattern(ballast));
  EXPECT_THAT(looping.Wait(CallOptions::Timeout(milliseconds(300))),
              StatusIs(StatusCode::kDeadlineExceeded));
}

#ifdef FAKE_HIP_LIBRARY
TEST_F(SpillingTest, WhatIsSpilledToTheHostCountsOnTheCpuAndMakesWayThere) {
  constexpr int kCpuDevices = 64;  // So that each is small enough to fill.
  backend_ = "rocm";
  backends_beside_ = ",cpu";
  Start({"--cpu-devices", std::to_string(kCpuDevices)});
  const Client client = Connect();
  const int64_t size = client.devices().at(0).memory_limit_bytes / 5 * 3;
  const Tensor tensors[] = {Hold(client, size, 1), Hold(client, size, 2)};
  const DeviceInfo cpu = Must(client.ListDevices()).at(1);
  EXPECT_EQ(cpu.memory_used_bytes, size / kCpuDevices);

  const Tensor filling = Must(client.Upload(
      Must(Literal::Zeros(Bytes(cpu.memory_limit_bytes - cpu.memory_used_bytes / 2))), cpu.name));
  EXPECT_OK(filling.Wait());
  EXPECT_EQ(SessionsOf(client).at(0).host_bytes, 0);
  EXPECT_EQ(SessionsOf(client).at(0).disk_bytes, size);
  EXPECT_TRUE(HasPattern(tensors[0], 1));
  EXPECT_TRUE(HasPattern(tensors[1], 2));
}
#endif

TEST_F(SpillingTest, TheFolderGetsItsSpaceBack) {
  Start({"--device-memory", "8MiB", "--state-bytes", "16MiB"});
  for (int i = 0; i < 8; ++i) {
    const Client client = Connect();
    const Tensor held[] = {Hold(client, 5 * kMiB), Hold(client, 5 * kMiB), Hold(client, 5 * kMiB)};
    client.Close();
  }
  const Client client = Connect();
  EXPECT_TRUE(Eventually([&] {
    const TenantUsage tenant = Must(ListSessions(client)).at(0).tenants.at(0);
    return std::ranges::all_of(tenant.disk_bytes,
                               [](const auto& each) { return each.second == 0; });
  }));
}

}  // namespace
}  // namespace tensord
