// Host send and recv, from the program's text to the client's callbacks.
#include <atomic>
#include <future>
#include <numeric>
#include <regex>
#include <thread>

#include "tests/client/fixture.h"
#include "tests/client/on_device.h"

namespace tensord {
namespace {

using std::chrono::milliseconds;
using Ints = std::vector<int32_t>;

// Spells out the lines `NAME = SEND(x, token, channel)`, which gives a token, and
// `NAME = SHAPE RECV(token, channel)`, which gives the value and NAME.token.
std::string WithTransfers(const std::string& text) {
  static const std::regex kSend(R"((\w+) = (\S+) SEND\((\S+), (\S+), (\d+)\))");
  static const std::regex kRecv(R"((\w+) = (\S+) RECV\((\S+), (\d+)\))");
  const std::string sent = std::regex_replace(text, kSend, R"(
    $1.start = ($2, u32[], token[]) send($3, $4), channel_id=$5, is_host_transfer=true
    $1 = token[] send-done($1.start), channel_id=$5, is_host_transfer=true)");
  return std::regex_replace(sent, kRecv, R"(
    $1.start = ($2, u32[], token[]) recv($3), channel_id=$4, is_host_transfer=true
    $1.done = ($2, token[]) recv-done($1.start), channel_id=$4, is_host_transfer=true
    $1.token = token[] get-tuple-element($1.done), index=1
    $1 = $2 get-tuple-element($1.done), index=0)");
}

// Sends its argument on channel 1, and gives what it then receives on channel 2.
std::string AskHost(const std::string& shape) {
  return WithTransfers(absl::StrReplaceAll(R"(HloModule ask
    ENTRY e { x = SHAPE parameter(0)  t = token[] after-all()
              s = SHAPE SEND(x, t, 1)  y = SHAPE RECV(s, 2) })",
                                           {{"SHAPE", shape}}));
}

// While the s32[] x is below `limit`, runs `step`, which gives the next x.
std::string LoopBelow(int32_t limit, const std::string& step) {
  return WithTransfers(absl::StrReplaceAll(R"(HloModule loop
    test { x = s32[] parameter(0)  limit = s32[] constant(LIMIT)  go = compare(x, limit), direction=LT }
    step { x = s32[] parameter(0)  t = token[] after-all()  one = s32[] constant(1)  STEP }
    ENTRY e { zero = s32[] constant(0)  ROOT end = s32[] while(zero), condition=test, body=step })",
                                           {{"LIMIT", std::to_string(limit)}, {"STEP", step}}));
}

constexpr char kCountAloud[] = "s = s32[] SEND(x, t, 1)  next = add(x, one)";
constexpr char kCountByHost[] = "s = s32[] SEND(x, t, 1)  next = s32[] RECV(s, 2)";

Literal Int(int32_t value) { return Must(Literal::FromValues<int32_t>({}, {value})); }
int32_t IntOf(const Literal& literal) { return ValuesOf<int32_t>(literal).at(0); }

Ints Upto(int32_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// Answers each recv with a function of the last value sent.
ExecuteOptions Answering(std::function<Result<Literal>(const Literal&)> answer) {
  const auto last = std::make_shared<Literal>();
  return {.on_send = [last](int64_t, Literal value) { return *last = std::move(value), Status(); },
          .on_recv = [last, answer = std::move(answer)](int64_t,
                                                        const Shape&) { return answer(*last); }};
}

ExecuteOptions Recording(Ints& seen) {
  return {
      .on_send = [&](int64_t, const Literal& x) { return seen.push_back(IntOf(x)), Status(); },
      .on_recv = [&](int64_t, const Shape&) -> Result<Literal> { return Int(seen.back() + 1); }};
}

Execution Begin(const Client& client, const std::string& program,
                const std::vector<Argument>& arguments, ExecuteOptions options) {
  return Must(Must(client.Compile(program)).Start(arguments, std::move(options)));
}

class DeviceCallbackTest : public OnDeviceTest {};
ON_BACKENDS(DeviceCallbackTest, "cpu", "cuda");
class PlainCallbackTest : public OnDeviceTest {};
ON_BACKENDS(PlainCallbackTest, "cpu", "cuda", "rocm");

TEST_P(PlainCallbackTest, ArraysOfAnySizeTravelBothWays) {
  for (const int64_t size : {int64_t{0}, int64_t{3}, 4 * kMiB, 9 * kMiB + 1}) {
    const Literal question = Pattern(Bytes(size), 1);
    Literal answer = Pattern(Bytes(size), 2);
    const Execution run = Begin(client(), AskHost(Bytes(size).ToString()),
                                {Must(client().Upload(question))}, Answering([&](const Literal& x) {
                                  EXPECT_TRUE(x == question) << size;
                                  return answer;
                                }));
    EXPECT_TRUE(Must(run.results.at(0).Download()) == answer) << size;
  }
}

TEST_P(DeviceCallbackTest, DetachedSendsHoldUpNoResultsAndKeepTheirOrder) {
  std::promise<void> release;
  Ints seen;
  ExecuteOptions held = Recording(seen);
  held.on_send = [record = held.on_send, released = release.get_future().share()](int64_t channel,
                                                                                  Literal x) {
    released.wait();
    return record(channel, std::move(x));
  };
  held.detach_sends = true;
  const Execution first = Begin(client(), LoopBelow(3, kCountAloud), {}, held);
  const Execution second = Begin(client(), LoopBelow(2, kCountAloud), {}, held);
  EXPECT_EQ(IntOf(Must(second.results.at(0).Download())), 2);
  EXPECT_FALSE(first.Done().done());
  const Execution attached = Begin(client(), LoopBelow(2, kCountByHost), {}, Recording(seen));
  release.set_value();
  EXPECT_OK(attached.Done().Wait());
  EXPECT_EQ(seen, (Ints{0, 1, 2, 0, 1, 0, 1}));

  seen.clear();  // These are too many to travel with the reply.
  EXPECT_OK(Begin(client(), LoopBelow(5000, kCountAloud), {}, held).Done().Wait());
  EXPECT_EQ(seen, Upto(5000));
}

TEST_P(DeviceCallbackTest, ADetachedSendsErrorAndAWaitersDeadlineShowInDone) {
  const ExecuteOptions failing = {
      .on_send = [](int64_t, const Literal&) { return Status(StatusCode::kNotFound, "no paper"); },
      .detach_sends = true};
  EXPECT_THAT(Begin(client(), LoopBelow(1, kCountAloud), {}, failing).Done().Wait(),
              StatusIs(StatusCode::kNotFound, testing::HasSubstr("no paper")));
  std::promise<void> release;
  const ExecuteOptions stuck = {
      .on_send = [released = release.get_future().share()](
                     int64_t, const Literal&) { return released.wait(), Status(); },
      .detach_sends = true};
  const Execution run = Begin(client(), LoopBelow(1, kCountAloud), {}, stuck);
  EXPECT_EQ(run.Done().Wait(CallOptions::Timeout(milliseconds(50))).code(),
            StatusCode::kDeadlineExceeded);
  release.set_value();
}

TEST_P(DeviceCallbackTest, ValuesAreRowMajorWhateverTheLayouts) {
  const Literal question = Pattern({ElementType::kC64, {2, 3}}, 1);
  const Literal answer = Pattern({ElementType::kC64, {2, 3}}, 2);
  const Execution run = Begin(client(), AskHost("c64[2,3]{0,1}"), {Must(client().Upload(question))},
                              Answering([&](const Literal& x) {
                                EXPECT_TRUE(x == question);
                                return answer.WithLayout({{0, 1}});
                              }));
  EXPECT_EQ(run.results.at(0).shape().layout(), (Layout{{0, 1}}));
  EXPECT_TRUE(Must(run.results.at(0).Download()) == answer);
}

TEST_P(DeviceCallbackTest, LoopsSendAndReceiveInOrder) {
  for (const char* step : {kCountAloud, kCountByHost}) {
    Ints seen;
    const Execution run = Begin(client(), LoopBelow(300, step), {}, Recording(seen));
    EXPECT_THAT(IntsOf(run.results.at(0)), ElementsAre(300));
    EXPECT_EQ(seen, Upto(300));
  }
}

TEST_P(DeviceCallbackTest, UnusedTransfersRunInConditionsBranchesAndCalls) {
  const std::string program = WithTransfers(R"(
    say { x = s32[] parameter(0)  t = token[] after-all()  s = s32[] SEND(x, t, 1) }
    loud { x = s32[] parameter(0)  minus = negate(x)  a = token[] call(minus), to_apply=say
           b = token[] call(minus), to_apply=say  ROOT nothing = () tuple() }
    quiet { x = s32[] parameter(0)  ROOT nothing = () tuple() }
    test { x = s32[] parameter(0)  said = token[] call(x), to_apply=say
           limit = s32[] constant(3)  go = compare(x, limit), direction=LT }
    step { x = s32[] parameter(0)  one = s32[] constant(1)  is_one = compare(x, one), direction=EQ
           chosen = () conditional(is_one, x, x), true_computation=loud, false_computation=quiet
           next = add(x, one) }
    ENTRY e { zero = s32[] constant(0)  end = s32[] while(zero), condition=test, body=step
              ROOT nothing = () tuple() })");
  for (const int level : {0, 2}) {
    Ints seen;
    const Executable executable = Must(client().Compile(program, {.optimization_level = level}));
    EXPECT_OK(Must(executable.Start({}, Recording(seen))).Done().Wait());
    EXPECT_THAT(seen, ElementsAre(0, 1, -1, -1, 2, 3));
  }
}

class CallbackTest : public DaemonTest {};
ON_LINKS(CallbackTest, Link::kTcp, Link::kInMemory);

TEST_P(CallbackTest, ATupleTravelsAsItsArrays) {
  const Executable program = Must(client().Compile(AskHost("(s32[],(f32[2]))")));
  const Shape pair(ElementType::kF32, {2});
  EXPECT_THAT(program.signature().channels,
              ElementsAre(Channel{1, true, Int(0).shape()}, Channel{1, true, pair},
                          Channel{2, false, Int(0).shape()}, Channel{2, false, pair}));
  std::vector<Literal> sent;
  const ExecuteOptions options = {
      .on_send = [&](int64_t, const Literal& x) { return sent.push_back(x), Status(); },
      .on_recv = [](int64_t channel, const Shape& shape) { return Pattern(shape, channel); }};
  const std::vector<Argument> arguments = {Must(client().Upload(Int(7))),
                                           Must(client().Upload(Pattern(pair)))};
  const Execution run = Must(program.Start(arguments, options));
  EXPECT_TRUE(Must(run.results.at(1).Download()) == Pattern(pair, 2));
  EXPECT_THAT(sent, ElementsAre(Int(7), Pattern(pair)));
}

TEST_P(CallbackTest, AProgramNeedsItsCallbacks) {
  const Executable program = Must(client().Compile(LoopBelow(1, kCountByHost)));
  EXPECT_THAT(program.Execute({}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("'loop' has a send on channel 1")));
  EXPECT_THAT(program.Start({}, {.on_send = [](int64_t, const Literal&) { return Status(); }}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("on_recv")));
}

TEST_P(CallbackTest, AFailingCallbackFailsTheExecutionAndNothingElse) {
  const auto expect_failure = [&](const char* step, ExecuteOptions options, auto failure) {
    const Execution run = Begin(client(), LoopBelow(1, step), {}, std::move(options));
    EXPECT_THAT(run.Done().Wait(), failure);
    EXPECT_THAT(run.results.at(0).Download(), failure);
  };
  expect_failure(
      kCountAloud,
      {.on_send = [](int64_t, const Literal&) { return Status(StatusCode::kNotFound, "no ink"); }},
      StatusIs(StatusCode::kNotFound, "the send callback of channel 1 failed: no ink"));
  expect_failure(kCountByHost,
                 Answering([](const Literal&) -> Literal { throw std::runtime_error("oops"); }),
                 StatusIs(StatusCode::kUnknown, "the recv callback of channel 2 failed: oops"));
  expect_failure(kCountByHost, Answering([](const Literal&) { return Pattern(Bytes(4)); }),
                 StatusIs(StatusCode::kInvalidArgument, HasSubstr("expected s32[], got u8[4]")));
  Ints seen;
  EXPECT_OK(Begin(client(), LoopBelow(2, kCountByHost), {}, Recording(seen)).Done().Wait());
}

TEST_P(CallbackTest, CallbacksMayUseTheClientAheadOfQueuedWork) {
  const Executable increment = Must(client().Compile(harness::Increment()));
  const Executable ask = Must(client().Compile(AskHost("s32[1]")));
  std::promise<void> all_queued;
  const auto add_one = [&](const Literal& x) {
    const Tensor y = RunOnce(increment, {Must(client().Upload(x))});
    EXPECT_OK(client().Synchronize());
    return y.Download();
  };
  const auto ask_again = [&](const Literal& x) {
    all_queued.get_future().wait();
    const std::vector<Argument> arguments = {Must(client().Upload(x))};
    return Must(ask.Start(arguments, Answering(add_one))).results.at(0).Download();
  };
  const std::vector<Argument> arguments = {UploadInts(client(), {5})};
  const Execution run = Must(ask.Start(arguments, Answering(ask_again)));
  const Tensor later = RunOnce(increment, {run.results.at(0)});
  all_queued.set_value();
  EXPECT_THAT(IntsOf(later), ElementsAre(7));
}

TEST_P(CallbackTest, ACallbackUploadsPastAnUploadThatWaitsForMemory) {
  Start({"--device-memory", "128MiB", "--max-program-bytes", "64KiB"});
  const Literal small = Pattern(Bytes(kMiB));
  std::promise<void> all_queued;
  const auto round_trip = [&](const Literal& x) -> Result<Literal> {
    all_queued.get_future().wait();
    const CallOptions call = CallOptions::Timeout(std::chrono::seconds(10));
    const Tensor uploaded = Must(client().Upload(small));
    EXPECT_OK(client().Synchronize(call));
    const auto back = uploaded.Download(call);
    return back.ok() && *back == small ? Result<Literal>(x) : back.status();
  };
  const Execution run =
      Begin(client(), AskHost("s32[1]"), {UploadInts(client(), {5})}, Answering(round_trip));
  const Tensor large = Must(client().Upload(Pattern(Bytes(48 * kMiB))));
  all_queued.set_value();
  EXPECT_OK(run.Done().Wait());
  EXPECT_OK(large.Wait());
}

TEST_P(CallbackTest, CallbacksNestOnlySoDeep) {
  const Executable ask = Must(client().Compile(AskHost("s32[1]")));
  const std::vector<Argument> arguments = {UploadInts(client(), {5})};
  std::function<Result<Literal>(const Literal&)> recurse = [&](const Literal&) -> Result<Literal> {
    const Result<Execution> run = ask.Start(arguments, Answering(recurse));
    return run.ok() ? run->results.at(0).Download() : run.status();
  };
  EXPECT_THAT(recurse({}), StatusIs(StatusCode::kResourceExhausted, HasSubstr("at most 7 deep")));
}

TEST_P(CallbackTest, AProgramThatWaitsLeavesTheDeviceToOthersAndCanBeCancelled) {
  const Executable endless = Must(client().Compile(LoopBelow(INT32_MAX, kCountAloud)));
  std::promise<void> called;
  std::promise<void> may_return;
  auto calls = std::make_shared<std::atomic<int>>();
  const Execution run = Must(endless.Start({}, {.on_send = [&, calls](int64_t, const Literal&) {
                                             ++*calls;
                                             called.set_value();
                                             may_return.get_future().wait();
                                             return Status();
                                           }}));
  called.get_future().wait();

  const Client other = Connect();
  const Executable increment = Must(other.Compile(harness::Increment()));
  EXPECT_THAT(IntsOf(RunOnce(increment, {UploadInts(other, {1})})), ElementsAre(2));

  EXPECT_THAT(run.Done().Wait(CallOptions::Timeout(milliseconds(20))),
              StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(run.results.at(0).Wait(), StatusIs(StatusCode::kCancelled));
  may_return.set_value();
  EXPECT_TRUE(Eventually([&] { return calls.use_count() == 1; }));
  EXPECT_EQ(*calls, 1);
}

TEST_P(CallbackTest, EachCallbackRunsOnceOverABreakingLink) {
  const Client flaky = ConnectBreakably();
  for (const char* step : {kCountAloud, kCountByHost}) {
    Ints seen;
    ExecuteOptions options = Recording(seen);
    options.on_send = [&, record = options.on_send](int64_t channel, const Literal& x) {
      if (IntOf(x) % 50 == 7) Cut();
      return record(channel, x);
    };
    const Execution run = Begin(flaky, LoopBelow(200, step), {}, options);
    std::this_thread::sleep_for(milliseconds(2));
    Cut();
    EXPECT_THAT(IntsOf(run.results.at(0)), ElementsAre(200));
    EXPECT_EQ(seen, Upto(200));
  }
}

TEST_P(CallbackTest, OnlyTransfersWithTheHostInControlFlowCompile) {
  EXPECT_THAT(client().Compile(absl::StrReplaceAll(AskHost("s32[]"), {{"=true", "=false"}})),
              StatusIs(StatusCode::kUnimplemented, HasSubstr("between devices")));
  EXPECT_THAT(client().Compile(WithTransfers(R"(
    f { x = s32[] parameter(0)  t = token[] after-all()  y = s32[] RECV(t, 1) }
    ENTRY e { x = s32[4] parameter(0)  y = s32[4] map(x), to_apply=f })")),
              StatusIs(StatusCode::kUnimplemented, HasSubstr("map 'y': a send or recv inside")));
}

}  // namespace
}  // namespace tensord
