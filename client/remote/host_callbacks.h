// The client's end of an execution's `send` and `recv` ops.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>

#include "client/link/session_link.h"
#include "client/remote/callback_times.h"
#include "tensord/compile_options.h"
#include "tensord/execution.h"

namespace tensord::client {

// Fails unless this thread can start the program with these callbacks.
absl::Status CheckCallbacks(const Signature& signature, const ExecuteOptions& options);

// An execution whose request has just been sent.
struct SentExecution {
  uint64_t id = 0;
  std::shared_ptr<Pending> done;
  // Set if it has detached its sends. It is filled in before `done`.
  std::shared_ptr<v1::Reply> reply;
  // If set, its callbacks begin only after this.
  std::shared_ptr<Pending> after;
};

// Gives the outcome of the execution and all its callbacks. It takes a thread only from the
// program's first transfer on, and counts the callbacks' time in `times`.
absl::StatusOr<std::shared_ptr<Pending>> ServeCallbacks(std::shared_ptr<SessionLink> link,
                                                        SentExecution execution,
                                                        const Signature& signature,
                                                        ExecuteOptions options,
                                                        std::shared_ptr<CallbackTimes> times);

}  // namespace tensord::client
