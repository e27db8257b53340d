#include "server/session/reservation_work.h"

#include <optional>
#include <utility>

#include "core/base/status_macros.h"
#include "server/runtime/out_of_memory.h"

namespace tensord::server {
namespace {

class ReservationWork final : public Work {
 public:
  explicit ReservationWork(Reservation reservation) : reservation_(std::move(reservation)) {}

  Awaitable* NextAwaited() override {
    return room_ && !room_->answer().is_ready() ? &room_->answer() : nullptr;
  }

  Progress Run(WorkQueue& /*queue*/, Clock::time_point /*end_of_turn*/) override {
    const absl::StatusOr<Progress> progress = UnlessOutOfMemory([&] { return Attempt(); });
    if (progress.ok()) return *progress;
    Abort(progress.status());
    return Progress::kDone;
  }

  void Abort(const absl::Status& reason) override {
    room_.reset();
    reservation_.then(reason);
  }

 private:
  absl::StatusOr<Progress> Attempt() {
    // If it has been answered it has failed, and nothing may give way to it.
    if (reservation_.call->answered()) return absl::CancelledError("the work was cancelled");
    if (room_) TD_RETURN_IF_ERROR(room_->outcome());
    room_.reset();
    absl::StatusOr<Hold> hold = reservation_.Allocate();
    if (!absl::IsResourceExhausted(hold.status())) {
      reservation_.then(std::move(hold));
      return Progress::kDone;
    }
    room_.emplace(reservation_.spiller->Request(
        reservation_.reclaimer, {.new_blocks = {reservation_.bytes}, .failure = hold.status()}));
    return Progress::kYield;
  }

  Reservation reservation_;
  std::optional<RoomRequest> room_;
};

}  // namespace

absl::StatusOr<Hold> Reservation::Allocate() const {
  TD_ASSIGN_OR_RETURN(Hold hold, Storage::Allocate(reclaimer.holdings(), spiller->device(), bytes));
  const Clock::time_point now = Clock::now();
  hold.storage()->NoteUse(now);
  reclaimer.holdings()->On(spiller->device()).last_use.store(now, std::memory_order_relaxed);
  return hold;
}

std::unique_ptr<Work> MakeReservationWork(Reservation reservation) {
  return std::make_unique<ReservationWork>(std::move(reservation));
}

}  // namespace tensord::server
