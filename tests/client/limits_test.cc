// Requests that are small to send and would be huge to serve.
#include <absl/strings/str_cat.h>

#include "tests/client/fixture.h"

namespace tensord {
namespace {

constexpr int kDeep = 100'000;

std::string Nested(char open, const char* inside, char close) {
  return absl::StrCat(std::string(kDeep, open), inside, std::string(kDeep, close));
}

std::string NestedCalls() {
  std::string text = "c0 { ROOT x = f32[] parameter(0) }\n";
  for (int i = 1; i <= kDeep; ++i) {
    absl::StrAppend(&text, i == kDeep ? "ENTRY c" : "c", i,
                    " { x = f32[] parameter(0)\n ROOT y = f32[] call(x), to_apply=c", i - 1,
                    " }\n");
  }
  return text;
}

class LimitsTest : public DaemonTest {
 protected:
  void SetUp() override {
    Start({"--device-memory", "2GiB", "--cpu-devices", "2", "--max-queued-bytes", "256MiB"});
  }
  void TearDown() override { EXPECT_THAT(IntsOf(UploadInts(client(), {7})), ElementsAre(7)); }

  static auto Exhausts(const std::string& limit) {
    return StatusIs(StatusCode::kResourceExhausted, HasSubstr(limit));
  }
};
ON_LINKS(LimitsTest, Link::kTcp);

TEST_P(LimitsTest, ATebibyteTensorIsRefused) {
  constexpr int64_t kTebibyte = int64_t{1} << 40;
  const std::byte one[1] = {};
  EXPECT_THAT(client().Upload({Bytes(kTebibyte), one, StridedView{{kTebibyte}, {0}, 0}}),
              Exhausts("1099511627776 bytes were asked for, with 0 of 2147483648"));
}

TEST_P(LimitsTest, DeepNestingIsRefused) {
  EXPECT_THAT(
      client().Compile("ENTRY e { ROOT x = " + Nested('(', "f32[]", ')') + " parameter(0) }"),
      Exhausts("256"));
  EXPECT_THAT(client().Compile(NestedCalls()), Exhausts("256"));
  EXPECT_THAT(
      client().Compile("ENTRY e { ROOT x = f32[1] constant(" + Nested('{', "1", '}') + ") }"),
      testing::Not(IsOk()));
}

TEST_P(LimitsTest, AHugeBroadcastConstantIsRefusedWhenItRuns) {
  const Executable program = Must(client().Compile(R"(ENTRY e { one = f32[] constant(1)
      ROOT all = f32[1048576,262144] broadcast(one), dimensions={} })"));
  EXPECT_THAT(RunOnce(program, {}).Wait(), Exhausts("needs 1099511627776 bytes"));
}

TEST_P(LimitsTest, ALongChainOfCopiesLearnsTheFateOfTheFirst) {
  const Executable endless = Must(client().Compile(harness::kEndlessLoop));
  const Tensor first = RunOnce(endless, {UploadInts(client(), {0})});
  Tensor last = first;
  for (int i = 0; i < 28'000; ++i) last = Must(last.CopyTo(i % 4 == 0 ? "cpu:1" : "cpu:0"));
  EXPECT_THAT(first.Wait(CallOptions::Timeout(std::chrono::milliseconds(1))),
              StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(last.Wait(), StatusIs(StatusCode::kCancelled));
}

TEST_P(LimitsTest, PublishedNamesAreBoundedInTotal) {
  const std::string name(1023, 'n');
  const Tensor value = UploadInts(client(), {1});
  NamedTensors many;
  for (int key = 0; key < 40'000; ++key) many[std::to_string(key)] = value;
  EXPECT_OK(client().Publish(name + "1", many));
  EXPECT_OK(client().Publish(name + "1", many));
  EXPECT_THAT(client().Publish(name + "2", many), Exhausts("limit of 67108864"));
  EXPECT_OK(client().Unpublish(name + "1"));
  EXPECT_OK(client().Publish(name + "2", many));
}

}  // namespace
}  // namespace tensord
