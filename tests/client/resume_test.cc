#include <atomic>
#include <random>
#include <thread>

#include "tests/client/fixture.h"

namespace tensord {
namespace {

using std::chrono::milliseconds;

class ResumeTest : public DaemonTest {
 protected:
  // Cuts the link at seeded random moments, for as long as the result lives.
  std::jthread KeepCutting(milliseconds longest_pause) {
    return std::jthread([this, longest_pause](const std::stop_token& stop) {
      std::mt19937 random(7);
      while (!stop.stop_requested()) {
        std::this_thread::sleep_for(milliseconds(random() % longest_pause.count()));
        Cut();
        ++cuts_;
      }
    });
  }

  std::atomic<int> cuts_ = 0;
};
ON_LINKS(ResumeTest, Link::kTcp, Link::kInMemory);

TEST_P(ResumeTest, AThousandDonatedIncrementsRunExactlyOnceEach) {
  const Client flaky = ConnectBreakably();
  const std::jthread cutter = KeepCutting(milliseconds(30));
  const Executable increment = Must(flaky.Compile(harness::Increment()));
  Tensor x = UploadInts(flaky, {0});
  for (int32_t step = 1; step <= 1000; ++step) {
    x = RunOnce(increment, {Donate(x)});
    std::this_thread::sleep_for(std::chrono::microseconds(300));
    if (step % 100 != 0) continue;
    ASSERT_THAT(IntsOf(x), ElementsAre(step));
  }
  EXPECT_GT(cuts_, 5);
}

TEST_P(ResumeTest, TransfersCarryOnAfterCuts) {
  const Client flaky = ConnectBreakably();
  const Literal sent = Pattern(Bytes(40 * kMiB + 3));
  const std::jthread cutter = KeepCutting(milliseconds(60));
  while (cuts_ < 15) {
    const Tensor tensor = Must(flaky.Upload({sent.shape(), sent.bytes()}));
    ASSERT_TRUE(Must(tensor.Download()) == sent);
  }
}

TEST_P(ResumeTest, WorkQueuedWhileDisconnectedRunsAfterwards) {
  const Client flaky = ConnectBreakably();
  const Executable increment = Must(flaky.Compile(harness::Increment(kMiB)));
  SetReachable(false);
  const Tensor y = RunOnce(increment, {UploadInts(flaky, std::vector<int32_t>(kMiB, 1))});
  const Event ready = y.Ready();
  std::this_thread::sleep_for(milliseconds(100));
  EXPECT_FALSE(ready.done());
  SetReachable(true);
  EXPECT_OK(ready.Wait());
  EXPECT_EQ(IntsOf(y).back(), 2);
}

TEST_P(ResumeTest, TheEndOfALeaseFreesMemoryAndFailsCalls) {
  Start({"--session-lease", "300ms"});
  const int64_t before = MemoryUsed();
  const Client flaky = ConnectBreakably();
  const Tensor x = Must(flaky.Upload(Pattern(Bytes(kMiB))));
  std::this_thread::sleep_for(milliseconds(700));  // A connected session outlasts its lease.
  ASSERT_OK(x.Wait());
  SetReachable(false);
  EXPECT_THAT(x.Download().status().message(), HasSubstr("lease of 300ms"));
  EXPECT_TRUE(Eventually([&] { return MemoryUsed() == before; }));
}

TEST_P(ResumeTest, AClientMayAskForALongerLease) {
  Start({"--session-lease", "100ms"});
  const Client laptop = ConnectBreakably({.lease = std::chrono::hours(8)});
  const Tensor x = UploadInts(laptop, {6});
  ASSERT_OK(x.Wait());
  SetReachable(false);
  std::this_thread::sleep_for(milliseconds(600));
  SetReachable(true);
  EXPECT_THAT(IntsOf(x), ElementsAre(6));
}

TEST_P(ResumeTest, TheOperatorLimitsTheLease) {
  Start({"--session-lease", "100ms", "--max-session-lease", "200ms"});
  const Client laptop = ConnectBreakably({.lease = std::chrono::hours(8)});
  SetReachable(false);
  EXPECT_THAT(laptop.Synchronize().message(), HasSubstr("lease of 200ms"));
}

TEST_P(ResumeTest, ADisconnectedSessionGivesWayToARerun) {
  Start({"--device-memory", "8MiB"});
  const Literal weights = Pattern(Bytes(6 * kMiB));
  const Client first_run = ConnectBreakably();
  const Tensor held = Must(first_run.Upload(weights));
  const Tensor looping =
      RunOnce(Must(first_run.Compile(harness::kEndlessLoop)), {UploadInts(first_run, {0})});
  ASSERT_OK(held.Wait());
  EXPECT_THAT(Must(client().Upload(weights)).Wait(), StatusIs(StatusCode::kResourceExhausted));

  SetReachable(false);
  EXPECT_TRUE(Eventually([&] { return Must(client().Upload(weights)).Wait().ok(); }));
  SetReachable(true);
  EXPECT_THAT(held.Wait(),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("needed its memory")));
}

TEST_P(ResumeTest, AnImpossibleRequestEvictsNobody) {
  Start({"--device-memory", "1MiB"});
  const Client flaky = ConnectBreakably();
  const Tensor x = UploadInts(flaky, {6});
  ASSERT_OK(x.Wait());
  SetReachable(false);
  std::this_thread::sleep_for(milliseconds(100));
  EXPECT_THAT(Must(client().Upload(Pattern(Bytes(2 * kMiB)))).Wait(),
              StatusIs(StatusCode::kResourceExhausted));
  SetReachable(true);
  EXPECT_THAT(IntsOf(x), ElementsAre(6));
}

TEST_P(ResumeTest, ASessionLastsAsLongAsItsLastHandle) {
  const int64_t before = MemoryUsed();
  Tensor orphan = UploadInts(Connect(), {4});
  EXPECT_THAT(IntsOf(orphan), ElementsAre(4));
  orphan = {};
  EXPECT_TRUE(Eventually([&] { return MemoryUsed() == before; }));
}

TEST_P(ResumeTest, ACallbackMayDropTheLastHandle) {
  const int64_t before = MemoryUsed();
  {
    const Tensor x = Must(ConnectBreakably().Upload(Pattern(Bytes(kMiB))));
    ASSERT_OK(x.Wait());
    SetReachable(false);  // So that the callback runs only after this scope has ended.
    x.Ready().OnDone([x](const Status&) {});
  }
  EXPECT_GT(MemoryUsed(), before);
  SetReachable(true);
  EXPECT_TRUE(Eventually([&] { return MemoryUsed() == before; }));
}

}  // namespace
}  // namespace tensord
