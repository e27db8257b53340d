#include "backends/cpu/compute_pool.h"

#include <gmock/gmock.h>

#include <latch>

namespace tensord::backends {
namespace {

TEST(ComputePool, SleepingHelpersAllJoinAJobThatWaitsForThem) {
  ComputePool pool(4);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::latch arrivals(4);
    std::vector<int> calls(4);
    pool.Run([&](int index) {
      arrivals.arrive_and_wait();
      ++calls[index];
    });
    EXPECT_THAT(calls, testing::Each(1));
  }
}

TEST(ComputePool, SeveralLeadersAndNestedLoopsCoverEveryItemOnce) {
  constexpr int kRounds = 300;
  ComputePool pool(5);
  const auto lead = [&] {
    const ComputeScope scope(pool);
    std::vector<int> visits(37 * 11);
    for (int round = 0; round < kRounds; ++round) {
      ParallelFor(0, 37, 1e4, [&](int64_t first_row, int64_t end_row) {
        ParallelFor(11 * first_row, 11 * end_row, 1e4, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) ++visits[i];
        });
      });
    }
    EXPECT_THAT(visits, testing::Each(kRounds));
  };
  const std::jthread other(lead);
  lead();
}

}  // namespace
}  // namespace tensord::backends
