// The work that a client had queued at one moment.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tensord/client.h"
#include "tensord/event.h"

namespace tensord::client {

class SessionLink;

// Unlike Client::Synchronize and Client::Cancel, it leaves out all that is queued later, and can be
// watched without being stopped. It does not keep the session open.
struct QueuedWork {
  // One for each of the client's servers that can be reached. Does not block.
  static std::vector<QueuedWork> Of(const Client& client);

  // Stops the steps that have not ended. Their results hold CANCELLED.
  void Cancel() const;

  Event ended;
  std::shared_ptr<SessionLink> link;
  uint64_t request = 0;
};

}  // namespace tensord::client
