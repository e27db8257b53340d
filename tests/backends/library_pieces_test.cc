// Cutting a GPU's long library calls.
#include "backends/gpu/library_pieces.h"

#include <gmock/gmock.h>

#include "backends/gpu/library_steps.h"
#include "core/plan/step_slices.h"
#include "tests/backends/device_test.h"
#include "tests/backends/host_array.h"
#include "tests/backends/step_maker.h"

namespace tensord::backends {
namespace {

constexpr ElementType kType = ElementType::kF32;
constexpr Extras kBiasAndAddend{.bias = true, .addend = true};
constexpr double kThreePieces = 25e6;  // Nanoseconds.

class LibraryPiecesTest : public DeviceTest {
 protected:
  // The pieces, as steps of their own, give what the whole step does.
  void ExpectPieces(const Step& whole, int64_t count) {
    const LibraryPieces pieces(whole, kThreePieces);
    ASSERT_EQ(pieces.count(), count);
    std::vector<Buffer> buffers;
    std::vector<Memory*> arguments;
    int64_t result_bytes = 0;
    for (const Slice& slice : SlicesOf(whole)) {
      const int64_t bytes = slice.offset + slice.size;
      if (slice.space == Slice::Space::kResult) {
        result_bytes = bytes;
        continue;
      }
      buffers.push_back(Upload(EncodeValues(kType, RandomValues(bytes / 4, buffers.size()))));
      arguments.push_back(buffers.back().get());
    }
    Steps steps;
    for (int64_t i = 0; i < count; ++i) {
      const std::vector<Slice> own = SlicesOf(steps.emplace_back(pieces.At(i)));
      const std::vector<Slice> model =
          SlicesOf(i + 1 < count ? pieces.ModelOfFirst() : pieces.ModelOfLast());
      for (size_t j = 0; j < own.size(); ++j)
        EXPECT_EQ(own[j].offset % AlignmentOf(model[j].offset), 0);
    }
    const auto result_of = [&](const Steps& run) {
      const Buffer result = Upload(std::vector<uint8_t>(result_bytes));
      Run(*Load({.steps = run}), arguments, {result.get()});
      return DecodeValues(kType, Download<uint8_t>(result));
    };
    EXPECT_LE(RelativeError(result_of(steps), result_of({whole})), 1e-6);
  }
};

TEST_P(LibraryPiecesTest, ProductsAreCutAlongTheBatchTheRowsOrTheColumns) {
  ExpectPieces({MakeStep(GemmCase{5, 7, 3, kBiasAndAddend, false, false, {8, 2}, 1}, kType)}, 3);
  ExpectPieces({MakeStep(GemmCase{600, 7, 3, kBiasAndAddend, true, false, {2}}, kType)}, 3);
  ExpectPieces({MakeStep(GemmCase{5, 300, 3, kBiasAndAddend, false, true}, kType)}, 2);
  ExpectPieces({MakeStep(GemmCase{5, 7, 300}, kType)}, 1);
}

TEST_P(LibraryPiecesTest, ConvolutionsAreCutAlongTheBatch) {
  ConvolutionStep step =
      MakeStep(ConvolutionCase{7, 3, 5, {5, 5}, 3, 2, 1, 1, kBiasAndAddend}, kType);
  ExpectPieces({step}, 3);
  step.writes = ConvolutionStep::Writes::kFilter;
  EXPECT_EQ(LibraryPieces({step}, kThreePieces).count(), 1) << "it sums over the batch";
}

TEST_P(LibraryPiecesTest, AttentionIsCutAlongTheBatchTheHeadsOrTheQueries) {
  ExpectPieces({MakeStep(AttentionCase{5, 2, 9, 9, 8, 4, true}, kType)}, 3);
  AttentionStep grouped = MakeStep(AttentionCase{1, 10, 9, 9, 8, 4, true}, kType);
  grouped.heads_per_key = 2;
  ExpectPieces({grouped}, 3);
  ExpectPieces({MakeStep(AttentionCase{1, 1, 600, 9, 8, 4, false}, kType)}, 3);
  ExpectPieces({MakeStep(AttentionCase{1, 1, 600, 9, 8, 4, true}, kType)}, 1);
}

// On a real GPU: about 100 ms of arithmetic in f32, whose every result is its row's number.
TEST_P(DeviceTest, ALongLibraryCallTakesTurns) {
  if (GetParam() != "cuda" || target().gemm_types.empty()) GTEST_SKIP() << "it needs cuBLASLt";
  constexpr int64_t kSize = 8192;
  const int64_t rows = 256 * target().compute_units + 24;
  const auto program = Load({.steps = {{MakeStep(GemmCase{rows, kSize, kSize}, kType)}}});
  const Buffer left = Upload(std::vector<uint8_t>(4 * rows * kSize));
  const Buffer right = Upload(std::vector<float>(kSize * kSize, 1));
  const Buffer result = Must(device().Allocate(4 * rows * kSize));
  float value = 0;
  const std::span bytes = std::as_writable_bytes(std::span(&value, 1));
  for (int64_t row = rows - 1; row >= 0; row -= 100) {
    value = static_cast<float>(row);
    Must(device().Write(bytes, *left, 4 * row * kSize));
  }
  EXPECT_GE(CountTurns(*Start(*program, {left.get(), right.get()}, {result.get()})), 8);
  for (int64_t row = rows - 1; row >= 0; row -= 100) {
    Must(device().Read(*result, 4 * (row * kSize + row % kSize), bytes));
    EXPECT_EQ(value, row);
  }
}

INSTANTIATE_TEST_SUITE_P(All, LibraryPiecesTest, testing::Values("cpu"), BackendName);

}  // namespace
}  // namespace tensord::backends
