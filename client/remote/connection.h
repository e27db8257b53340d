// A session with one daemon.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "client/bulk/bulk.h"
#include "client/discovery/local_daemon.h"
#include "client/link/session_link.h"

namespace tensord::client {

// Thread-safe. Callbacks and threads hold its link but never the connection, so it is destroyed by
// whoever drops the user's last handle.
class Connection {
 public:
  static absl::StatusOr<std::unique_ptr<Connection>> Open(Endpoint endpoint,
                                                          const ClientOptions& options,
                                                          const CallOptions& call);
  ~Connection() { Close(); }

  SessionLink& link() const { return *link_; }
  const std::shared_ptr<SessionLink>& shared_link() const { return link_; }

  // Sends the request. A waiter who gives up cancels it, and also sends `on_abort` if there is one.
  absl::StatusOr<std::shared_ptr<Pending>> Start(v1::Request& request,
                                                 std::optional<v1::CancelRequest> on_abort,
                                                 std::shared_ptr<v1::Reply> reply = nullptr);
  // The same, and waits for the reply.
  absl::StatusOr<v1::Reply> Ask(v1::Request& request, const CallOptions& call,
                                std::optional<v1::CancelRequest> on_abort = std::nullopt);

  // The array has been checked. Whatever the outcome, the caller must release the handle.
  absl::Status Upload(HostArray array, uint64_t handle, const std::string& device,
                      const CallOptions& call);
  // `out` has the tensor's size.
  absl::StatusOr<std::shared_ptr<Pending>> Download(uint64_t handle,
                                                    const std::optional<Layout>& layout,
                                                    std::span<std::byte> out);

  // Moves the bytes at `offset` of the transfer that the request `id` has begun. They must stay
  // valid until the result is done.
  std::shared_ptr<Pending> MovePart(Direction direction, uint64_t id, int64_t offset,
                                    std::span<std::byte> bytes, const CallOptions& call);

  void Close();

 private:
  Connection() = default;
  absl::Status UploadInBulk(HostArray array, v1::Request& request, const CallOptions& call);

  std::shared_ptr<SessionLink> link_;
  std::shared_ptr<Bulk> bulk_;
  // The stripes must meet uploads in the order in which the daemon finds memory for them.
  std::mutex upload_order_;

  std::mutex close_mutex_;
  ThreadGroup pump_;
  std::unique_ptr<LocalDaemon> local_daemon_;
};

// Stops the work that the tensor is waiting for.
v1::CancelRequest CancelTensor(uint64_t handle);
v1::CancelRequest CancelEverything();
void SendCancel(SessionLink& link, const v1::CancelRequest& cancel);

}  // namespace tensord::client
