#include <thread>

#include "tests/client/on_device.h"

namespace tensord {
namespace {

// The work in these tests lasts for minutes or for ever, and a session's steps run in order. So a
// later step's result shows that the work really stopped.
CallOptions Soon() { return CallOptions::Timeout(std::chrono::milliseconds(100)); }

Tensor StartWork(const Client& client, const char* program = harness::kEndlessLoop) {
  return RunOnce(Must(client.Compile(program)), {UploadInts(client, {0})});
}

void ExpectServed(const Client& client) {
  const Tensor y = RunOnce(Must(client.Compile(harness::Increment())), {UploadInts(client, {1})});
  const Literal value = Must(y.Download(CallOptions::Timeout(std::chrono::seconds(20))));
  EXPECT_THAT(ValuesOf<int32_t>(value), ElementsAre(2));
}

using DeviceCancelTest = OnDeviceTest;
ON_BACKENDS(DeviceCancelTest, "cpu", "cuda");

TEST_P(DeviceCancelTest, EndlessWorkSharesTheDeviceAndStopsInEveryWay) {
  const std::function<void(const Client&, const Tensor&)> ways[] = {
      [](const Client&, const Tensor& result) {
        EXPECT_THAT(result.Wait(Soon()), StatusIs(StatusCode::kDeadlineExceeded));
      },
      [](const Client& busy, const Tensor&) { busy.Cancel(); },
      [](const Client& busy, const Tensor&) { busy.Close(); }};
  // A GPU would finish the usual huge kernel in seconds.
  const std::string kernel = absl::StrReplaceAll(harness::kHugeKernel, {{"1000000", "20000000"}});
  const auto usage = [&] { return Must(ListSessions(client())).at(0); };
  for (const char* program : {+harness::kEndlessLoop, kernel.c_str()}) {
    for (const auto& stop : ways) {
      const Client busy = Connect();
      const Tensor result = StartWork(busy, program);
      ASSERT_TRUE(Eventually([&] { return usage().sessions.back().executions == 1; }));
      const Event ended = result.Ready();
      ExpectServed(client());
      EXPECT_FALSE(ended.done());
      stop(busy, result);
      EXPECT_THAT(ended.Wait(), testing::Not(IsOk()));
      // A running step holds its result.
      EXPECT_TRUE(
          Eventually([&] { return Must(client().ListDevices())[0].memory_used_bytes <= 4; }));
      ExpectServed(client());
    }
  }
}

using CancelTest = DaemonTest;
ON_LINKS(CancelTest, Link::kTcp, Link::kInMemory);

TEST_P(CancelTest, ADeadlineStopsAnEndlessLoopAndTheStepsQueuedBehindIt) {
  const Executable increment = Must(client().Compile(harness::Increment()));
  const Tensor looping = StartWork(client());
  const Tensor queued = RunOnce(increment, {looping});
  EXPECT_THAT(queued.Download(Soon()), StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(looping.Wait(), StatusIs(StatusCode::kCancelled));
  EXPECT_THAT(queued.Wait(), StatusIs(StatusCode::kCancelled));
  ExpectServed(client());
}

TEST_P(CancelTest, ALibrarysCallKeepsItsMemoryUntilItReturnsButHoldsUpNoOne) {
  const Tensor values = StartWork(client(), R"(ENTRY e { unused = s32[1] parameter(0)
      i = f32[1400,1400] iota(), iota_dimension=0  j = f32[1400,1400] iota(), iota_dimension=1
      p = multiply(i, j)  q = multiply(p, j)  a = sine(q)
      w = c64[1400] custom-call(a), custom_call_target="Eig", backend_config="no_vectors" })");
  constexpr int64_t kMatrixBytes = int64_t{1400} * 1400 * 4;
  ASSERT_TRUE(Eventually([&] { return MemoryUsed() > kMatrixBytes; }));
  EXPECT_THAT(values.Wait(Soon()), StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(values.Wait(), StatusIs(StatusCode::kCancelled));
  EXPECT_GT(MemoryUsed(), kMatrixBytes);
  ExpectServed(client());
  EXPECT_TRUE(Eventually([&] { return MemoryUsed() < kMatrixBytes; }));
}

TEST_P(CancelTest, ADeadlineStopsOneHugeKernel) {
  EXPECT_THAT(StartWork(client(), harness::kHugeKernel).Wait(Soon()),
              StatusIs(StatusCode::kDeadlineExceeded));
  ExpectServed(client());
}

TEST_P(CancelTest, ATokenStopsAWaitFromAnotherThread) {
  const Tensor looping = StartWork(client());
  const CancelToken token;
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    token.Cancel();
  });
  EXPECT_THAT(looping.Wait({.cancel = token}), StatusIs(StatusCode::kCancelled));
  ExpectServed(client());
}

TEST_P(CancelTest, CancelStopsEverythingAndSparesWhatIsComputed) {
  const Tensor kept = UploadInts(client(), {3});
  const Event looping = StartWork(client()).Ready();
  client().Cancel();
  EXPECT_THAT(looping.Wait(), StatusIs(StatusCode::kCancelled));
  EXPECT_THAT(IntsOf(kept), ElementsAre(3));
  ExpectServed(client());
}

TEST_P(CancelTest, SynchronizeWaitsForQueuedWork) {
  const Tensor looping = StartWork(client());
  EXPECT_THAT(client().Synchronize(Soon()), StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_OK(client().Synchronize());
}

TEST_P(CancelTest, OthersAreServedMeanwhileAndClosingStopsTheWork) {
  const int64_t before = MemoryUsed();
  for (const char* program : {harness::kEndlessLoop, harness::kHugeKernel}) {
    const Client busy = Connect();
    const Event never = StartWork(busy, program).Ready();
    ExpectServed(client());
    EXPECT_FALSE(never.done());
    busy.Close();
    EXPECT_THAT(never.Wait(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("closed")));
    // A running step holds its arguments and results.
    EXPECT_TRUE(Eventually([&] { return MemoryUsed() == before; }));
  }
}

TEST_P(CancelTest, ADeadlineStopsACompile) {
  Start({"--compile-workers", "1"});
  EXPECT_THAT(client().Compile(harness::SlowToCompile(), {.fusion = false}, "", Soon()),
              StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_OK(client().Compile(harness::Increment(), {}, "",
                             CallOptions::Timeout(std::chrono::seconds(20))));
}

TEST_P(CancelTest, ADeadlineStopsAnUploadThatWaitsForMemory) {
  Start({"--device-memory", "64MiB"});
  const Tensor looping = StartWork(client());
  const Literal large = Pattern(Bytes(48 * kMiB));
  EXPECT_THAT(client().Upload({large.shape(), large.bytes()}, "", Soon()),
              StatusIs(StatusCode::kDeadlineExceeded));
  client().Cancel();
  EXPECT_TRUE(Must(Must(client().Upload(large)).Download()) == large);
}

}  // namespace
}  // namespace tensord
