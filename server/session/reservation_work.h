// Finds the memory for a tensor that is filled from outside the queues.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "server/runtime/executor.h"
#include "server/runtime/spiller.h"
#include "server/session/call.h"

namespace tensord::server {

struct Reservation {
  Spiller* spiller;
  Reclaimer reclaimer;
  int64_t bytes;
  CallPtr call;
  // Called once, with no lock held.
  std::function<void(absl::StatusOr<Hold>)> then;

  // One attempt, which moves nothing to make room.
  absl::StatusOr<Hold> Allocate() const;
};

std::unique_ptr<Work> MakeReservationWork(Reservation reservation);

}  // namespace tensord::server
