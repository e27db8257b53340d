// An array on a device, or a token.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <mutex>
#include <optional>

#include "client/pjrt/device.h"
#include "tensord/event.h"
#include "tensord/executable.h"
#include "tensord/tensor.h"

namespace tensord::pjrt {

// What orders side effects. It has no data, and the daemon knows nothing of it.
struct Token {
  Event produced;
  const PluginDevice* origin;
};

// An execution's results become ready together, so the daemon is asked about only one of them.
struct SharedReadiness {
  std::mutex mutex;
  std::optional<Event> event;
  // A value is not read until what was printed on the way to it has appeared.
  std::weak_ptr<HostCallbacks> printing;
};

// It holds the only copy of its tensor between calls, so that donation needs no duplicate.
// Thread-safe.
class PluginBuffer {
 public:
  // `shape`, if given, is the tensor's, and saves a copy of it.
  PluginBuffer(PluginMemory& memory, Tensor tensor, std::shared_ptr<const Shape> shape = nullptr,
               std::shared_ptr<SharedReadiness> readiness = nullptr);
  PluginBuffer(PluginDevice& device, Token token);

  PluginMemory& memory() const { return memory_; }
  PluginDevice& device() const { return *memory_.device; }
  const Shape& shape() const { return *shape_; }
  const std::optional<Token>& token() const { return token_; }

  // These fail for a token, and once the buffer is deleted.
  absl::StatusOr<Tensor> Get() const;
  absl::StatusOr<Argument> AsArgument(bool donated) const;

  Event Ready() const;
  std::weak_ptr<HostCallbacks> printing() const {
    return readiness_ == nullptr ? std::weak_ptr<HostCallbacks>() : readiness_->printing;
  }
  void Delete();
  bool deleted() const;
  void KeepUntilDestroyed(std::shared_ptr<void> object);

 private:
  absl::Status CheckHoldsTensor() const;

  PluginMemory& memory_;
  const std::shared_ptr<const Shape> shape_;
  const std::optional<Token> token_;
  const std::shared_ptr<SharedReadiness> readiness_;  // May be null.
  mutable std::mutex mutex_;
  std::optional<Tensor> tensor_;
  bool deleted_ = false;
  std::shared_ptr<void> kept_;
};

}  // namespace tensord::pjrt
