#pragma once

#include <atomic>
#include <cstdint>

namespace tensord::client {

// The bytes of large tensors that this process has sent and received, for progress bars. A chunk
// that is sent again counts again.
inline std::atomic<int64_t> bulk_bytes_moved = 0;

}  // namespace tensord::client
