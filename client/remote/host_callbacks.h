// The client's end of an execution's `send` and `recv` ops.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>

#include "client/link/session_link.h"
#include "client/remote/callback_times.h"
#include "tensord/compile_options.h"
#include "tensord/execution.h"

namespace tensord::client {

// Fails unless this thread can start the program with these callbacks.
absl::Status CheckCallbacks(const Signature& signature, const ExecuteOptions& options);

// Serves the execution whose request has just been sent with this id, until `done`. It takes a
// thread only from the program's first transfer on, and counts the callbacks' time in `times`.
absl::Status ServeCallbacks(std::shared_ptr<SessionLink> link, uint64_t execution,
                            std::shared_ptr<const Pending> done, const Signature& signature,
                            ExecuteOptions options, std::shared_ptr<CallbackTimes> times);

}  // namespace tensord::client
