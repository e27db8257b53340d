// Long routines are cut into parts, between which other executions run, and give the same results.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>

#include "core/plan/step_slices.h"
#include "tests/backends/device_test.h"
#include "tests/backends/step_maker.h"

namespace tensord::backends {
namespace {

using enum ElementType;

// Small whole numbers, whose sums are exact in any order.
std::vector<float> WholeNumbers(int64_t count, int period) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % period % 5 - 2);
  return values;
}

class TurnsTest : public DeviceTest {
 protected:
  // Runs the program twice at once, a part of each in turn, and returns how many turns one took.
  int RunInterleaved(Program& program, const std::vector<Memory*>& arguments, Memory& result,
                     Memory& other_result) {
    const auto execution = Start(program, arguments, {&result});
    const auto other = Start(program, arguments, {&other_result});
    // One is a part ahead, so that state which they shared by mistake would differ.
    int turns = 1;
    for (bool done = Must(execution->Advance({})); !done; ++turns) {
      Must(other->Advance({}));
      done = Must(execution->Advance({}));
    }
    CountTurns(*other);
    return turns;
  }

  // The step, of MakeStep, takes at least so many turns, and gives `expected` at each index.
  void ExpectInTurns(const Step& step, const std::vector<std::vector<float>>& inputs,
                     int least_turns, const std::function<float(int64_t)>& expected,
                     float tolerance = 0) {
    std::vector<Buffer> buffers;
    std::vector<Memory*> arguments;
    for (const auto& input : inputs) arguments.push_back(buffers.emplace_back(Upload(input)).get());
    const std::vector<Slice> slices = SlicesOf(step);
    const std::vector<float> junk(
        std::ranges::find(slices, Slice::Space::kResult, &Slice::space)->size / 4, NAN);
    const std::array results = {Upload(junk), Upload(junk)};
    const auto program = Load({.steps = {step}});
    EXPECT_GE(RunInterleaved(*program, arguments, *results[0], *results[1]), least_turns);
    for (const Buffer& result : results) {
      const std::vector<float> values = Download<float>(result);
      for (int64_t i = 0; i < std::ssize(values); i += 1 + std::ssize(values) / 200) {
        ASSERT_NEAR(values[i], expected(i), tolerance) << "at " << i;
      }
    }
  }
};

TEST_P(TurnsTest, TheSortOfOneRowTakesTurnsHoweverItsKeysLie) {
  constexpr int64_t kLength = 1'200'003;
  constexpr int64_t kBytes = 8 * kLength;
  const std::function<uint32_t(uint32_t)> distributions[] = {
      [](uint32_t bits) { return bits; }, [](uint32_t /*bits*/) { return 7; },
      [](uint32_t bits) { return bits & 0x80000001; },
      [](uint32_t bits) { return bits & 0x800007ff; },
      // Nearly all keys fall into one bucket, and differ in every bit that it leaves.
      [](uint32_t bits) { return bits % 64 == 0 ? bits >> (bits / 64 % 32) : 0; }};
  const auto program =
      Load({.scratch_bytes = kBytes,
            .steps = {{RadixSortStep{1, kLength, Output(0, kBytes), Scratch(kBytes)}}}});
  std::mt19937 random(1);
  for (const auto& distribution : distributions) {
    std::vector<uint64_t> keys(kLength);
    for (int64_t i = 0; i < kLength; ++i) keys[i] = uint64_t{distribution(random())} << 32 | i;
    const std::array results = {Upload(keys), Upload(keys)};
    EXPECT_GE(RunInterleaved(*program, {}, *results[0], *results[1]), 9);
    // The low halves are positions, so a stable sort rises throughout, and they find each key.
    const std::vector<uint64_t> sorted = Download<uint64_t>(results[0]);
    for (int64_t i = 0; i < kLength; ++i) {
      if (sorted[i] == keys[sorted[i] & UINT32_MAX] && (i == 0 || sorted[i - 1] < sorted[i]))
        continue;
      FAIL() << "at " << i;
    }
    EXPECT_TRUE(Download<uint64_t>(results[1]) == sorted);
  }
}

TEST_P(TurnsTest, OneTileOfADeepProductTakesTurns) {
  Reopen({.cpu_threads = 1});
  constexpr int64_t kRows = 128;
  constexpr int64_t kColumns = 512;
  constexpr int64_t kDepth = 16'001;
  const std::vector inputs = {WholeNumbers(kRows * kDepth, 7), WholeNumbers(kDepth * kColumns, 11),
                              WholeNumbers(kColumns, 13), WholeNumbers(kRows * kColumns, 17)};
  // Without an addend the tile goes to oneDNN.
  for (const bool addend : {false, true}) {
    GemmStep step =
        MakeStep(GemmCase{kRows, kColumns, kDepth, {true, addend, Activation::kRelu}}, kF32);
    step.alpha = -2;
    ExpectInTurns({step}, inputs, 2, [&](int64_t at) {
      float sum = 0;
      for (int64_t k = 0; k < kDepth; ++k) {
        sum += inputs[0][at / kColumns * kDepth + k] * inputs[1][k * kColumns + at % kColumns];
      }
      return std::max(-2 * sum + inputs[2][at % kColumns] + (addend ? inputs[3][at] : 0), 0.0F);
    });
  }
}

TEST_P(TurnsTest, AConvolutionWithALargeFilterTakesTurns) {
  constexpr int64_t kTaps = 600;
  constexpr int64_t kResults = 12;
  constexpr int64_t kSide = kTaps + kResults - 1;
  const std::vector inputs = {WholeNumbers(kSide * kSide, 7), WholeNumbers(kTaps * kTaps, 11)};
  const Step step = {MakeStep(ConvolutionCase{1, 1, 1, {kSide, kSide}, kTaps, 1, 0, 0}, kF32)};
  Reopen({.cpu_threads = 1});
  ExpectInTurns(step, inputs, 2, [&](int64_t at) {
    const float* corner = &inputs[0][at / kResults * kSide + at % kResults];
    float sum = 0;
    for (int64_t row = 0; row < kTaps; ++row) {
      const float* taps = &inputs[1][row * kTaps];
      for (int64_t column = 0; column < kTaps; ++column)
        sum += corner[row * kSide + column] * taps[column];
    }
    return sum;
  });
}

TEST_P(TurnsTest, OneTileOfAttentionOverManyKeysTakesTurns) {
  constexpr int64_t kQueries = 190;
  constexpr int64_t kKeys = 150'001;
  constexpr int64_t kDepth = 16;
  // Keys and values repeat, so that the reference needs only one period. The last key stands out.
  constexpr int kPeriod = 3;
  std::vector inputs = {WholeNumbers(kQueries * kDepth, 7),
                        WholeNumbers(kKeys * kDepth, kPeriod * kDepth),
                        WholeNumbers(kKeys * kDepth, kPeriod * kDepth)};
  std::fill_n(inputs[1].end() - kDepth, kDepth, -9.0F);
  const AttentionStep step =
      MakeStep(AttentionCase{1, 1, kQueries, kKeys, kDepth, kDepth, false}, kF32);
  const auto expected = [&](int64_t at) {
    double sum = 0;
    double total = 0;
    for (const int64_t key : Dims{0, 1, 2, kKeys - 1}) {
      double score = 0;
      for (int64_t d = 0; d < kDepth; ++d) {
        score += inputs[0][at / kDepth * kDepth + d] * inputs[1][key * kDepth + d];
      }
      const int64_t repeats = key < kPeriod ? kKeys / kPeriod : 1;
      const double weight = std::exp(step.scale * score) * static_cast<double>(repeats);
      sum += weight * inputs[2][key * kDepth + at % kDepth];
      total += weight;
    }
    return static_cast<float>(sum / total);
  };
  ExpectInTurns({step}, inputs, 2, expected, 1e-3);
}

TEST_P(DeviceTest, TheCopyOfALargeAliasedArgumentTakesTurns) {
  if (GetParam() == "cuda") GTEST_SKIP() << "only gigabytes take a GPU a whole turn";
  Reopen({.cpu_threads = 1});
  constexpr int64_t kBytes = 48 << 20;
  Plan plan = PlanWithKernels();
  plan.signature.aliases = {{0, 0}};
  const Slice last = Output(0, 4, kBytes - 4);
  plan.steps = {Call(plan, "increment", 1, {last, last})};
  const auto program = Load(plan);
  const Buffer argument = Must(device().Allocate(kBytes));
  const Buffer result = Must(device().Allocate(kBytes));
  int32_t value = 41;
  const std::span bytes = std::as_writable_bytes(std::span(&value, 1));
  Must(device().Write(bytes, *argument, last.offset));
  EXPECT_GE(CountTurns(*Start(*program, {argument.get()}, {result.get()})),
            target().is_gpu() ? 2 : 3);
  Must(device().Read(*result, last.offset, bytes));
  EXPECT_EQ(value, 42);
}

INSTANTIATE_TEST_SUITE_P(All, TurnsTest, testing::Values("cpu"), BackendName);

}  // namespace
}  // namespace tensord::backends
