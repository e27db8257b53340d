// One of the connections over which large tensors are spread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "client/bulk/chunk_queue.h"
#include "client/link/session_link.h"

namespace tensord::client {

enum class Direction : uint8_t { kUp, kDown };

// A stripe's own part of the session's shared memory. Empty if it has none.
struct SharedSlot {
  std::span<std::byte> bytes;
  int64_t offset = 0;
};

struct StripeSetup {
  Direction direction = Direction::kUp;
  int stripe_count = 1;
  SharedSlot slot;
};

// Moves chunks until the queue is closed and empty. After a broken connection it makes a new one,
// and moves again those chunks that it cannot be sure of.
void RunStripe(SessionLink& link, ChunkQueue& queue, const StripeSetup& setup);

}  // namespace tensord::client
