#include "tests/client/fixture.h"

namespace tensord {
namespace {

using DonationTest = DaemonTest;
ON_LINKS(DonationTest, Link::kTcp, Link::kInMemory);

TEST_P(DonationTest, AResultTakesOverTheMemory) {
  Start({"--device-memory", "6MiB"});  // There is room for only one such tensor.
  const Executable increment = Must(client().Compile(harness::Increment(kMiB)));
  EXPECT_THAT(increment.signature().aliases, ElementsAre(Alias{0, 0}));
  Tensor x = UploadInts(client(), std::vector<int32_t>(kMiB));
  for (int i = 0; i < 5; ++i) x = RunOnce(increment, {Donate(x)});
  EXPECT_TRUE(IntsOf(x) == std::vector<int32_t>(kMiB, 5));
}

TEST_P(DonationTest, UsingADonatedTensorIsAnError) {
  const Executable increment = Must(client().Compile(harness::Increment()));
  const Tensor x = UploadInts(client(), {1});
  const Tensor y = RunOnce(increment, {Donate(x)});
  EXPECT_THAT(x.Download(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("donated")));
  EXPECT_THAT(RunOnce(increment, {x}).Wait(),
              StatusIs(StatusCode::kFailedPrecondition,
                       AllOf(HasSubstr("argument 0"), HasSubstr("donated"))));
  EXPECT_THAT(IntsOf(y), ElementsAre(2));
}

TEST_P(DonationTest, ADonatedTensorCannotBePassedTwice) {
  const Executable add =
      Must(client().Compile("ENTRY main {\n a = s32[1] parameter(0)\n b = s32[1] parameter(1)\n"
                            " ROOT c = s32[1] add(a, b)\n}",
                            {.donated_parameters = {0}}));
  const Tensor x = UploadInts(client(), {4});
  const auto refused = StatusIs(StatusCode::kInvalidArgument, HasSubstr("also passed"));
  EXPECT_THAT(add.Execute({Donate(x), x}), refused);
  EXPECT_THAT(add.Execute({x, Donate(x)}), refused);
  EXPECT_THAT(add.Execute({Donate(x), Donate(x)}), refused);
  EXPECT_THAT(IntsOf(RunOnce(add, {x, x})), ElementsAre(8));
}

TEST_P(DonationTest, WhatOthersHoldIsNeverOverwritten) {
  const Executable increment = Must(client().Compile(harness::Increment()));
  const Tensor x = UploadInts(client(), {1});
  EXPECT_THAT(IntsOf(RunOnce(increment, {x})), ElementsAre(2));
  {
    const std::vector<Tensor> another_holder = {x};
    EXPECT_THAT(IntsOf(RunOnce(increment, {Donate(x)})), ElementsAre(2));
    EXPECT_THAT(IntsOf(another_holder[0]), ElementsAre(1));
  }
  ASSERT_OK(client().Publish("one", {{"x", x}}));
  EXPECT_THAT(IntsOf(RunOnce(increment, {Donate(x)})), ElementsAre(2));
  EXPECT_THAT(IntsOf(Must(client().Lookup("one")).at("x")), ElementsAre(1));
}

TEST_P(DonationTest, EarlierReadersSeeTheOldValue) {
  constexpr int64_t kSize = kMiB / 2;
  const Executable increment = Must(client().Compile(harness::Increment(kSize)));
  Tensor x = UploadInts(client(), std::vector<int32_t>(kSize));
  std::vector<std::vector<int32_t>> seen(8, std::vector<int32_t>(kSize, -1));
  std::vector<Event> reads;
  for (std::vector<int32_t>& out : seen) {
    reads.push_back(x.DownloadInto(std::as_writable_bytes(std::span(out))));
    x = RunOnce(increment, {Donate(x)});
  }
  for (int32_t i = 0; i < std::ssize(seen); ++i) {
    EXPECT_OK(reads[i].Wait());
    EXPECT_TRUE(seen[i] == std::vector<int32_t>(kSize, i)) << i;
  }
}

TEST_P(DonationTest, ARefusedExecutionLeavesItsArgumentsValid) {
  Start({"--device-memory", "1MiB"});
  const Executable greedy = Must(client().Compile(R"(ENTRY main {
    x = s32[1] parameter(0)
    y = s32[1] negate(x)
    large = s32[1,1000000] broadcast(x), dimensions={0}
    ROOT both = (s32[1], s32[1,1000000]) tuple(y, large)
  })",
                                                  {.donated_parameters = {0}}));
  const Tensor x = UploadInts(client(), {9});
  EXPECT_THAT(RunOnce(greedy, {Donate(x)}).Wait(), StatusIs(StatusCode::kResourceExhausted));
  EXPECT_THAT(IntsOf(x), ElementsAre(9));
}

}  // namespace
}  // namespace tensord
