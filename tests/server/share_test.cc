// The order of turns, with made-up times.
#include "server/runtime/share.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

#include "server/runtime/executor.h"

namespace tensord::server {
namespace {

using std::chrono::milliseconds;

class ShareTest : public testing::Test {
 protected:
  // A lane that always has more work, once it is started.
  struct Worker {
    Share share;
    std::shared_ptr<WorkQueue> lane;
    milliseconds turn;
    milliseconds used{0};
  };

  std::shared_ptr<Share> NewTenant() { return std::make_shared<Share>(device_); }

  Worker& Start(const std::shared_ptr<Share>& tenant, milliseconds turn = milliseconds(10)) {
    auto lane = std::make_shared<WorkQueue>(executor_, usage_, nullptr);
    Worker& worker = workers_.emplace_back(Worker{Share(tenant), lane, turn});
    worker.share.Wait(lane);
    return worker;
  }

  Worker& TakeTurn() {
    Worker& worker = *std::ranges::find(workers_, device_->TakeNext(), &Worker::lane);
    worker.used += worker.turn;
    worker.share.Charge(worker.turn);
    worker.share.Wait(worker.lane);
    return worker;
  }

  void TakeTurns(int count) {
    for (int i = 0; i < count; ++i) TakeTurn();
  }

  Executor executor_;
  DeviceUsage usage_;
  const std::shared_ptr<Share> device_ = std::make_shared<Share>();
  std::deque<Worker> workers_;
};

TEST_F(ShareTest, LongTurnsBuyNoTime) {
  const Worker& greedy = Start(NewTenant(), milliseconds(100));
  const Worker& modest = Start(NewTenant());
  TakeTurns(110);
  EXPECT_EQ(greedy.used, milliseconds(1000));
  EXPECT_EQ(modest.used, milliseconds(1000));
}

TEST_F(ShareTest, ANewTenantGoesAheadOfAllTheSessionsOfABusyOne) {
  const auto busy = NewTenant();
  for (int i = 0; i < 30; ++i) Start(busy);
  TakeTurns(100);
  const Worker& newcomer = Start(NewTenant());
  EXPECT_EQ(&TakeTurn(), &newcomer);
}

TEST_F(ShareTest, IdleTimeIsNotSavedUp) {
  const auto late = NewTenant();
  Start(NewTenant());
  TakeTurns(1000);
  const Worker& newcomer = Start(late);
  TakeTurns(20);
  EXPECT_EQ(newcomer.used, milliseconds(100));
}

}  // namespace
}  // namespace tensord::server
