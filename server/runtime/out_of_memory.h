// Turns a failed allocation of the host's memory into the error of one request.
//
// Whatever runs under UnlessOutOfMemory must leave shared state usable when it throws. Abseil's
// hash tables do not: one that fails to grow is left corrupt. So the daemon uses the standard ones
// there.
#pragma once

#include <absl/status/status.h>

#include <new>
#include <utility>

namespace tensord::server {

// Made at start-up, so that reporting it takes no memory.
inline const absl::Status& kOutOfHostMemory = *new absl::Status(
    absl::ResourceExhaustedError("the daemon has no host memory left for this request"));

// `work` gives a Status or a StatusOr.
template <typename Work>
auto UnlessOutOfMemory(Work&& work) -> decltype(work()) {
  try {
    return std::forward<Work>(work)();
  } catch (const std::bad_alloc&) {
    return kOutOfHostMemory;
  }
}

}  // namespace tensord::server
