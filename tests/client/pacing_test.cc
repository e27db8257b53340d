// How far a client that reads nothing may run ahead of its device.
#include <absl/strings/str_cat.h>

#include <atomic>
#include <future>
#include <thread>

#include "tests/client/fixture.h"

namespace tensord {
namespace {

using std::chrono::milliseconds;

// Adds what its callback gives to an s32[1].
constexpr char kCallsBack[] = R"(ENTRY main {
  x = s32[1] parameter(0)
  token = token[] after-all()
  recv = (s32[1], u32[], token[]) recv(token), channel_id=1, is_host_transfer=true
  done = (s32[1], token[]) recv-done(recv), channel_id=1, is_host_transfer=true
  given = s32[1] get-tuple-element(done), index=0
  ROOT y = s32[1] add(x, given)
})";

// Takes an s32[1] of 0, and asks its callback until that gives something else.
constexpr char kPolls[] = R"(ask {
  x = s32[1] parameter(0)
  token = token[] after-all()
  recv = (s32[1], u32[], token[]) recv(token), channel_id=1, is_host_transfer=true
  done = (s32[1], token[]) recv-done(recv), channel_id=1, is_host_transfer=true
  ROOT given = s32[1] get-tuple-element(done), index=0
}
is_zero {
  x = s32[1] parameter(0)
  first = s32[] reshape(x)
  zero = s32[] constant(0)
  ROOT go = pred[] compare(first, zero), direction=EQ
}
ENTRY main {
  x = s32[1] parameter(0)
  ROOT y = s32[1] while(x), condition=is_zero, body=ask
})";

// Takes an s32[1]. For a 1 it computes `costly`, an f32[1000,1000], from `a`. A 0 costs nothing.
std::string Branching(const std::string& costly) {
  return absl::StrCat(R"(sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
less {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = pred[] compare(a, b), direction=LT, type=TOTALORDER
}
cheap { ROOT x = f32[] parameter(0) }
costly {
  x = f32[] parameter(0)
  start = f32[1000,1000] broadcast(x), dimensions={}
  row = f32[1000,1000] iota(), iota_dimension=0
  column = f32[1000,1000] iota(), iota_dimension=1
  cell = f32[1000,1000] multiply(row, column)
  a = f32[1000,1000] add(start, cell)
  b = f32[1000,1000] )",
                      costly, R"(
  zero = f32[] constant(0)
  ROOT y = f32[] reduce(b, zero), dimensions={0,1}, to_apply=sum
}
ENTRY main {
  p = s32[1] parameter(0)
  which = s32[] reshape(p)
  x = f32[] convert(which)
  ROOT y = f32[] conditional(which, x, x), branch_computations={cheap, costly}
})");
}
// The compiler can time a kernel, but not the daemon's sorting routine.
constexpr char kKernel[] = "sine(a)";
constexpr char kRoutine[] = "sort(a), dimensions={1}, to_apply=less";

class PacingTest : public DaemonTest {
 protected:
  // How many of `most` executions are queued before one has to wait.
  static int CountUntilFull(const Executable& program, const Tensor& argument, int most) {
    for (int count = 0; count < most; ++count) {
      const Status sent =
          program.Execute({argument}, CallOptions::Timeout(milliseconds(500))).status();
      if (sent.ok()) continue;
      EXPECT_THAT(sent, StatusIs(StatusCode::kDeadlineExceeded));
      return count;
    }
    return most;
  }

  // Turns a deadlock into a failure.
  static CallOptions Patiently() { return CallOptions::Timeout(std::chrono::seconds(60)); }

  // Nothing that is queued on the device after this ends.
  Tensor BlockTheQueue(const std::string& device = "") {
    return RunOnce(Must(client().Compile(harness::kEndlessLoop, {}, device)),
                   {UploadInts(client(), {0}, device)});
  }
};
ON_LINKS(PacingTest, Link::kTcp, Link::kInMemory);

TEST_P(PacingTest, ALoopIsAboutASecondAheadOfItsWork) {
  using Clock = std::chrono::steady_clock;
  const Executable program = Must(client().Compile(Branching(kRoutine)));
  const Tensor on = UploadInts(client(), {1});
  const Clock::time_point end = Clock::now() + milliseconds(2000);
  while (Clock::now() < end) RunOnce(program, {on});
  EXPECT_FALSE(RunOnce(program, {on}).Ready().done());
  EXPECT_OK(client().Synchronize(CallOptions::Timeout(milliseconds(5000))));
}

TEST_P(PacingTest, ProgramsWithCallbacksWaitForRoomToo) {
  const Executable program = Must(client().Compile(kCallsBack));
  const ExecuteOptions zeros{
      .on_recv = [](int64_t, const Shape& shape) { return Literal::Zeros(shape); }};
  const Argument blocked[] = {BlockTheQueue()};
  int count = 0;
  Status sent;
  for (; sent.ok() && count < 1000; ++count) {
    sent = program.Start(blocked, zeros, CallOptions::Timeout(milliseconds(500))).status();
  }
  EXPECT_THAT(sent, StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(count, AllOf(testing::Ge(2), testing::Le(16)));
}

TEST_P(PacingTest, ALoopStaysCloseToItsCallbacks) {
  const Executable program = Must(client().Compile(kCallsBack));
  const auto called = std::make_shared<std::atomic<int>>();
  const ExecuteOptions slow{.on_recv = [called](int64_t, const Shape& shape) {
    std::this_thread::sleep_for(milliseconds(100));
    ++*called;
    return Literal::Zeros(shape);
  }};
  const Argument x[] = {UploadInts(client(), {0})};
  for (int i = 0; i < 30; ++i) ASSERT_OK(program.Start(x, slow));
  EXPECT_THAT(30 - *called, AllOf(testing::Ge(1), testing::Le(15)));
}

TEST_P(PacingTest, AProgramMayPollForWhatTheCallerDoesAfterQueuingMore) {
  const Executable polling = Must(client().Compile(kPolls));
  const Executable untimed = Must(client().Compile(Branching(kKernel)));
  const auto answer = std::make_shared<std::atomic<int32_t>>(0);
  const ExecuteOptions ask{.on_recv = [answer](int64_t, const Shape&) {
    std::this_thread::sleep_for(milliseconds(20));
    return Literal::FromValues({1}, std::vector{answer->load()});
  }};
  const Tensor zero = UploadInts(client(), {0});
  const Argument x[] = {zero};
  const Tensor polled = Must(polling.Start(x, ask)).results.at(0);
  for (int i = 0; i < 14; ++i) ASSERT_OK(untimed.Execute({zero}, Patiently()));
  *answer = 7;
  EXPECT_THAT(IntsOf(polled), ElementsAre(7));
}

TEST_P(PacingTest, ACallbackMayWaitForWhatTheCallerDoesAfterQueuingMore) {
  const Executable program = Must(client().Compile(kCallsBack));
  const Literal one = Must(UploadInts(client(), {1}).Download());
  std::promise<void> feed;
  const auto once_fed = [one, fed = feed.get_future().share()](int64_t, const Shape&) {
    fed.wait();
    return Result<Literal>(one);
  };
  const Tensor zero = UploadInts(client(), {0});
  Tensor sum = zero;
  for (int i = 0; i < 30; ++i) {
    const Argument x[] = {sum};
    sum = Must(program.Start(x, {.on_recv = once_fed}, Patiently())).results.at(0);
  }
  feed.set_value();
  EXPECT_THAT(IntsOf(sum), ElementsAre(30));
  ASSERT_OK(client().Synchronize());
  EXPECT_LT(CountUntilFull(Must(client().Compile(harness::kEndlessLoop)), zero, 1000), 1000);
}

TEST_P(PacingTest, ABranchThatWasNeverTakenCountsAllTheSame) {
  for (const char* costly : {kKernel, kRoutine}) {
    const Executable program = Must(client().Compile(Branching(costly)));
    const Tensor off = UploadInts(client(), {0});
    for (int i = 0; i < 1000; ++i) RunOnce(program, {off});
    ASSERT_OK(client().Synchronize());
    BlockTheQueue();
    EXPECT_THAT(CountUntilFull(program, off, 20'000), AllOf(testing::Gt(16), testing::Lt(10'000)))
        << costly;
    client().Cancel();
  }
}

TEST_P(PacingTest, SlowStepsAreFewAndGivingUpStopsNone) {
  const Executable slow = Must(client().Compile(harness::kHugeKernel));
  const Tensor x = UploadInts(client(), {0});
  const Event first = RunOnce(slow, {x}).Ready();
  // One more waits behind the one that runs, so that the device never idles.
  EXPECT_EQ(CountUntilFull(slow, x, 100), 1);
  EXPECT_FALSE(first.done());
  client().Cancel();
  EXPECT_THAT(IntsOf(RunOnce(Must(client().Compile(harness::Increment())), {x})), ElementsAre(1));
}

TEST_P(PacingTest, TinyStepsAreMany) {
  const Executable tiny = Must(client().Compile(harness::Increment()));
  const Tensor blocked = BlockTheQueue();
  EXPECT_EQ(CountUntilFull(tiny, blocked, 10'000), 10'000);
}

TEST_P(PacingTest, AProgramOfUnknownTimeIsQueuedOnlyAFewTimes) {
  const Executable endless = Must(client().Compile(harness::kEndlessLoop));
  EXPECT_THAT(CountUntilFull(endless, UploadInts(client(), {0}), 1000),
              AllOf(testing::Ge(2), testing::Le(16)));
}

TEST_P(PacingTest, AQuickProgramThatTurnsSlowIsNotQueuedWithoutBound) {
  const Executable loop = Must(client().Compile(harness::kEndlessLoop));
  const Tensor ends_at_once = UploadInts(client(), {-1});
  for (int i = 0; i < 1000; ++i) RunOnce(loop, {ends_at_once});
  ASSERT_OK(client().Synchronize());
  EXPECT_THAT(CountUntilFull(loop, UploadInts(client(), {0}), 10'000),
              AllOf(testing::Gt(16), testing::Lt(1000)));
}

TEST_P(PacingTest, EachDeviceHasItsOwnQueue) {
  Start({"--cpu-devices", "2"});
  const Executable endless = Must(client().Compile(harness::kEndlessLoop));
  ASSERT_LT(CountUntilFull(endless, UploadInts(client(), {0}), 1000), 1000);
  const Executable increment = Must(client().Compile(harness::Increment(), {}, "cpu:1"));
  EXPECT_THAT(IntsOf(RunOnce(increment, {UploadInts(client(), {1}, "cpu:1")})), ElementsAre(2));
}

TEST_P(PacingTest, ACallThatWaitsForRoomLearnsThatTheSessionHasEnded) {
  const Executable endless = Must(client().Compile(harness::kEndlessLoop));
  const Tensor x = UploadInts(client(), {0});
  ASSERT_LT(CountUntilFull(endless, x, 1000), 1000);
  const Client other = Connect();
  const std::jthread evictor([&] {
    std::this_thread::sleep_for(milliseconds(100));
    EXPECT_OK(Evict(other, Must(ListSessions(other)).at(0).sessions.at(0).number));
  });
  EXPECT_THAT(endless.Execute({x}),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("evicted")));
}

}  // namespace
}  // namespace tensord
