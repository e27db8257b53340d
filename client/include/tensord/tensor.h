// An array on one of the daemon's devices.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tensord/call_options.h"
#include "tensord/event.h"
#include "tensord/literal.h"
#include "tensord/shape.h"
#include "tensord/status.h"

namespace tensord {

namespace client {
struct RemoteBuffer;
struct Access;
}  // namespace client

// Copies share one remote buffer; destroying the last one queues its release without blocking.
// The value may not be computed yet. If computing it fails, reading it gives that error, and so
// does reading anything computed from it. Thread-safe. May outlive the Client that made it.
class Tensor {
 public:
  // Holds nothing: its shape is the empty tuple, and using it is an error.
  Tensor() = default;

  // Known locally. The layout is the one that the buffer has on the device.
  const Shape& shape() const;
  const std::string& device() const;

  // Blocks until the device has computed the value, and transfers nothing.
  Status Wait(const CallOptions& call = {}) const;
  // The same, without blocking.
  Event Ready() const;

  // Blocks until the value is computed and transferred. The first gives it in row-major order.
  Result<Literal> Download(const CallOptions& call = {}) const;
  Result<Literal> Download(const Layout& layout, const CallOptions& call = {}) const;
  // Starts a download into `out`, which must have the tensor's size and stay valid until the event
  // is done. Any number may be in flight. Without a layout the order is row-major.
  Event DownloadInto(std::span<std::byte> out, const std::optional<Layout>& layout = {}) const;

  // A copy on another device. Inside one daemon this returns at once and no byte leaves it; between
  // two daemons it blocks while the value passes through this process.
  Result<Tensor> CopyTo(std::string_view device, const CallOptions& call = {}) const;

 private:
  friend struct client::Access;
  explicit Tensor(std::shared_ptr<const client::RemoteBuffer> buffer)
      : buffer_(std::move(buffer)) {}

  std::shared_ptr<const client::RemoteBuffer> buffer_;
};

}  // namespace tensord
