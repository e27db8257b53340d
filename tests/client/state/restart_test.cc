// A restart is a pause: clients carry on, with nothing lost and nothing run twice.
#include <atomic>
#include <future>
#include <numeric>
#include <thread>

#include "tests/backends/fake_hip/control.h"
#include "tests/client/on_device.h"
#include "tests/client/state/state_fixture.h"

namespace tensord {
namespace {

using std::chrono::milliseconds;
using testing::IsEmpty;

// Sends its argument on channel 1, and gives what it then receives on channel 2.
constexpr char kAskTheClient[] = R"(HloModule ask
ENTRY e {
  x = s32[1] parameter(0)
  t = token[] after-all()
  send = (s32[1], u32[], token[]) send(x, t), channel_id=1, is_host_transfer=true
  sent = token[] send-done(send), channel_id=1, is_host_transfer=true
  recv = (s32[1], u32[], token[]) recv(sent), channel_id=2, is_host_transfer=true
  received = (s32[1], token[]) recv-done(recv), channel_id=2, is_host_transfer=true
  ROOT y = s32[1] get-tuple-element(received), index=0
})";

class RestartTest : public StateTest {
 protected:
  // Calls `step` with rising numbers, on another thread, for as long as three restarts take.
  void RunThroughRestarts(const std::function<void(int32_t)>& step) {
    std::atomic<int32_t> steps = 0;
    std::atomic<bool> is_over = false;
    auto running = std::async(std::launch::async, [&] {
      for (; !is_over; ++steps) step(steps);
    });
    for (int restarts = 0; restarts <= 3; ++restarts) {
      const int32_t enough = steps + 3;
      EXPECT_TRUE(Eventually([&] {
        return steps >= enough || running.wait_for(milliseconds(0)) == std::future_status::ready;
      }));
      if (restarts < 3) Restart();
    }
    is_over = true;
    running.get();
  }
};

// The parameter says whether the link is TCP.
class RestartOnLinkTest : public RestartTest, public testing::WithParamInterface<bool> {
 protected:
  RestartOnLinkTest() {
    if (GetParam()) address_ = "127.0.0.1:0";
  }
};
INSTANTIATE_TEST_SUITE_P(, RestartOnLinkTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "Tcp" : "Unix"; });

TEST_P(RestartOnLinkTest, EachQueuedStepRunsOnce) {
  Start();
  const Client client = Connect();
  const Executable increment = Must(client.Compile(harness::Increment(10'000)));
  Tensor count = UploadInts(client, std::vector<int32_t>(10'000));
  RunThroughRestarts([&](int32_t step) {
    for (int i = 0; i < 500; ++i)
      count = i % 2 == 0 ? RunOnce(increment, {Donate(count)}) : RunOnce(increment, {count});
    EXPECT_THAT(IntsOf(count), Each(500 * (step + 1)));
  });
}

TEST_P(RestartOnLinkTest, TransfersGoOnFromTheMiddle) {
  Start();
  const Client client = Connect();
  const Literal values[] = {Pattern(Bytes(70 * kMiB + 1), 1), Pattern(Bytes(9 * kMiB), 2),
                            Pattern(Bytes(5), 3)};
  RunThroughRestarts([&](int32_t) {
    std::vector<Tensor> tensors;
    for (const Literal& value : values) tensors.push_back(Must(client.Upload(value)));
    for (size_t i = 0; i < tensors.size(); ++i)
      EXPECT_TRUE(Must(tensors[i].Download()) == values[i]);
  });
}

TEST_P(RestartOnLinkTest, CompilesCopiesAndNamesGoOn) {
  Start({"--cpu-devices", "2"});
  const Client client = Connect();
  RunThroughRestarts([&](int32_t step) {
    const Tensor x = UploadInts(client, std::vector<int32_t>(step + 1, step));
    const Executable increment = Must(client.Compile(harness::Increment(step + 1), {}, "cpu:1"));
    EXPECT_OK(client.Publish("last", {{"x", RunOnce(increment, {Must(x.CopyTo("cpu:1"))})}}));
    EXPECT_THAT(IntsOf(Must(client.Lookup("last")).at("x")), Each(step + 1));
    EXPECT_OK(client.Unpublish("last"));
    EXPECT_OK(client.Synchronize());
  });
}

TEST_F(RestartTest, EachCallbackIsCalledOnce) {
  Start();
  const Client client = Connect();
  const Executable ask = Must(client.Compile(kAskTheClient));
  std::vector<int32_t> heard;
  const ExecuteOptions options = {
      .on_send =
          [&](int64_t, const Literal& x) {
            return heard.push_back(ValuesOf<int32_t>(x).at(0)), Status();
          },
      .on_recv =
          [&](int64_t, const Shape&) {
            std::this_thread::sleep_for(milliseconds(20));
            return Literal::FromValues<int32_t>({1}, {heard.back() + 1});
          }};
  Tensor count = UploadInts(client, {0});
  RunThroughRestarts([&](int32_t step) {
    for (int i = 0; i < 5; ++i)
      count = Must(ask.Start(std::vector<Argument>{count}, options)).results.at(0);
    EXPECT_THAT(IntsOf(count), ElementsAre(5 * (step + 1)));
  });
  std::vector<int32_t> expected(IntsOf(count).at(0));
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(heard, expected);
}

TEST_F(RestartTest, EachDetachedSendArrivesOnceAndInOrder) {
  Start();
  const Client client = Connect();
  const Executable tell = Must(client.Compile(R"(ENTRY e {
    x = s32[1] parameter(0)  t = token[] after-all()  one = s32[1] constant({1})
    send = (s32[1], u32[], token[]) send(x, t), channel_id=1, is_host_transfer=true
    sent = token[] send-done(send), channel_id=1, is_host_transfer=true
    ROOT y = add(x, one) })"));
  std::vector<int32_t> heard;
  const auto record = [&](int64_t, const Literal& x) {
    return heard.push_back(ValuesOf<int32_t>(x).at(0)), Status();
  };
  Tensor count = UploadInts(client, {0});
  RunThroughRestarts([&](int32_t) {
    Event last;
    for (int i = 0; i < 200; ++i) {
      const Execution run =
          Must(tell.Start(std::vector<Argument>{count}, {.on_send = record, .detach_sends = true}));
      count = run.results.at(0);
      last = run.Done();
    }
    EXPECT_OK(last.Wait());
  });
  std::vector<int32_t> expected(IntsOf(count).at(0));
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(heard, expected);
}

TEST_F(RestartTest, ACallbackThatNobodyWillAnswerDoesNotHoldItUp) {
  address_ = "127.0.0.1:0";
  Start({"--save-time", "1h"});
  harness::Relay relay(address_);
  const Client laptop = Connect("", relay.address());
  const Tensor x = UploadInts(laptop, {1});
  std::promise<void> asked;
  const ExecuteOptions options = {.on_send = [](int64_t, const Literal&) { return Status(); },
                                  .on_recv =
                                      [&](int64_t, const Shape& shape) {
                                        relay.SetReachable(false);
                                        asked.set_value();
                                        return Literal::Zeros(shape);
                                      }};
  const Execution run =
      Must(Must(laptop.Compile(kAskTheClient)).Start(std::vector<Argument>{x}, options));
  asked.get_future().wait();
  Restart();
  relay.SetReachable(true);
  EXPECT_THAT(run.results.at(0).Wait().message(), HasSubstr("restarted"));
  EXPECT_THAT(IntsOf(x), ElementsAre(1));
}

class RestartOnDeviceTest : public StateOnDeviceTest {};
ON_BACKENDS(RestartOnDeviceTest, "cpu", "cuda");

TEST_P(RestartOnDeviceTest, AnExecutionThatOutlastsTheDrainTimeStartsAgain) {
  Start({"--drain-time", "100ms"});
  const Client client = Connect();
  const Executable increment = Must(client.Compile(harness::Increment()));
  const Tensor x = UploadInts(client, {1});
  const Tensor looping = RunOnce(Must(client.Compile(harness::kEndlessLoop)), {x});
  const Tensor queued = RunOnce(increment, {x});
  const auto is_looping = [&] {
    return Must(ListSessions(client)).at(0).sessions.at(0).running == "endless";
  };
  ASSERT_TRUE(Eventually(is_looping));
  Restart();
  EXPECT_TRUE(Eventually(is_looping));
  EXPECT_THAT(looping.Wait(CallOptions::Timeout(milliseconds(1))),
              StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(IntsOf(queued), ElementsAre(2));
}

TEST_F(RestartTest, AnExecutionThatCannotStartAgainFailsAloneIfItDoesNotEnd) {
  Start({"--save-time", "2s"});
  const Client client = Connect();
  const Tensor kept = Hold(client, 100);
  const Tensor x = UploadInts(client, {1});
  const Tensor looping = RunOnce(Must(client.Compile(harness::kEndlessLoop)), {Donate(x)});
  ASSERT_TRUE(Eventually(
      [&] { return Must(ListSessions(client)).at(0).sessions.at(0).busy_seconds > 0.05; }));
  Restart();
  EXPECT_THAT(looping.Wait().message(), HasSubstr("restart"));
  EXPECT_TRUE(HasPattern(kept));
}

TEST_F(RestartTest, ASleepingClientsSessionLastsThroughTwoRestarts) {
  address_ = "127.0.0.1:0";
  Start();
  harness::Relay relay(address_);
  const Client laptop = Connect("", relay.address());
  const Executable increment = Must(laptop.Compile(harness::Increment()));
  const Tensor x = UploadInts(laptop, {1});
  const Tensor failed = RunOnce(
      Must(laptop.Compile("ENTRY e { ROOT i = s32[1000000,1000000] iota(), iota_dimension=0 }")),
      {});
  ASSERT_OK(laptop.Synchronize());
  relay.SetReachable(false);
  Restart();
  Restart();
  relay.SetReachable(true);
  EXPECT_THAT(IntsOf(RunOnce(increment, {x})), ElementsAre(2));
  EXPECT_THAT(failed.Wait(), StatusIs(StatusCode::kResourceExhausted));
}

TEST_F(RestartTest, ASessionKeepsATensorWhoseNameWasReplaced) {
  Start();
  const Client client = Connect();
  ASSERT_OK(client.Publish("model", {{"w", Hold(client, kMiB, 1)}}));
  const Tensor old = Must(client.Lookup("model")).at("w");
  ASSERT_OK(client.Publish("model", {{"w", Hold(client, kMiB, 2)}}));
  Restart();
  Restart();
  EXPECT_TRUE(HasPattern(old, 1));
  EXPECT_TRUE(HasPattern(Must(client.Lookup("model")).at("w"), 2));
}

TEST_F(RestartTest, AStateThatWasResumedIsNotResumedAgainAfterACrash) {
  Start();
  const Tensor held = Hold(Connect(), 100);
  Restart();
  EXPECT_TRUE(HasPattern(held));
  Restart(SIGKILL);
  EXPECT_THAT(held.Download(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("restarted")));
  EXPECT_THAT(Must(ListSessions(Connect())).at(0).sessions, testing::SizeIs(1));
}

TEST_F(RestartTest, ASessionThatWasNotSavedIsToldWhy) {
  for (const Flags& limit : {Flags{"--save-time", "1ms"}, Flags{"--state-bytes", "4MiB"}}) {
    Start(limit);
    const Tensor large = Hold(Connect(), 64 * kMiB);
    Restart();
    EXPECT_THAT(large.Download(), StatusIs(StatusCode::kFailedPrecondition,
                                           AllOf(HasSubstr("save"), HasSubstr(limit[0]))));
    Stop(SIGINT);
  }
}

TEST_F(RestartTest, ASessionThatIsClosedAfterwardsLeavesNothing) {
  Start();
  const Client client = Connect();
  const Tensor held = Hold(client, kMiB);
  Restart();
  EXPECT_TRUE(HasPattern(held));
  client.Close();
  Restart();
  EXPECT_THAT(Files("sessions", ".session"), IsEmpty());
  EXPECT_EQ(std::filesystem::file_size(state_ + "/sessions/tensors"), 0);
}

#ifdef FAKE_HIP_LIBRARY
TEST_F(RestartTest, ASessionOutlastsADaemonWhoseGpuIsOutOfOrder) {
  backend_ = "rocm";
  Start();
  const Tensor held = Hold(Connect(), 100);
  Stop(SIGTERM);
  daemon_ = Must(harness::DaemonProcess::Start(
      {"--state-dir", state_}, {address_},
      {"env", "ASAN_OPTIONS=verify_asan_link_order=0", "LD_PRELOAD=" FAKE_HIP_LIBRARY,
       absl::StrCat(fake_hip::kIsBroken, "=1")}));
  ASSERT_THAT(Must(Must(Client::Connect({.address = address_})).ListDeviceFaults()),
              testing::Not(IsEmpty()));
  auto download = std::async(std::launch::async, [&] { return HasPattern(held); });
  EXPECT_EQ(download.wait_for(milliseconds(1500)), std::future_status::timeout);
  Restart();
  EXPECT_TRUE(download.get());
}
#endif

TEST_F(RestartTest, ATokenThatWasWithdrawnMeanwhileDoesNotGetItsSessionBack) {
  Start(TenantFlags());
  const Tensor hers = Hold(Connect("ada"), 100);
  const Tensor his = Hold(Connect("bob"), 100);
  Stop(SIGTERM);
  folder_.Write("tenants", harness::TenantsFile({harness::TenantEntry("bob")}));
  Start();
  EXPECT_THAT(hers.Download().status().message(), HasSubstr("token"));
  EXPECT_TRUE(HasPattern(his));
}

}  // namespace
}  // namespace tensord
