#include "client/remote/connection.h"

#include <absl/time/time.h>

#include <cstring>
#include <utility>

#include "client/discovery/servers.h"
#include "core/base/status_macros.h"
#include "proto/wire/convert.h"
#include "proto/wire/protocol.h"

namespace tensord::client {
namespace {

// A borrowed array up to this size is copied, so that its upload need not wait.
constexpr int64_t kLargestCopiedBytes = int64_t{1} << 20;
// An upload that does not wait for the daemon waits while earlier ones hold this much.
constexpr int64_t kMaxHeldCopiedBytes = int64_t{64} << 20;
constexpr int64_t kMaxHeldOwnedBytes = int64_t{2} << 30;

absl::StatusOr<int64_t> LeaseMilliseconds(const ClientOptions& options) {
  if (options.lease.count() != 0) return options.lease.count();
  const std::string text = Setting("", "TENSORD_LEASE", "0");
  if (absl::Duration lease; absl::ParseDuration(text, &lease) && lease >= absl::ZeroDuration()) {
    return absl::ToInt64Milliseconds(lease);
  }
  return absl::InvalidArgumentError("TENSORD_LEASE: expected a time such as 90s or 8h, got " +
                                    wire::Quoted(text));
}

bool CanBeInterrupted(const CallOptions& call) { return call.deadline || call.cancel; }

HostArray OwnedCopy(const HostArray& array) {
  const int64_t size = array.shape.byte_size();
  const std::shared_ptr<std::byte[]> copy(new std::byte[size]);
  PackBytes(array, 0, size, copy.get());
  return {.shape = array.shape, .bytes = wire::Bytes(copy.get(), size), .owner = copy};
}

// Takes a download's bytes from its reply, or has them fetched.
void HandleDownloadReply(const v1::Reply& reply, const std::shared_ptr<Transfer>& transfer,
                         Bulk& bulk, Pending& pending, int64_t max_inline_bytes) {
  pending.StopAwaitingReply();
  if (transfer->size() > max_inline_bytes) {
    transfer->set_id(reply.id());
    return bulk.Add(Direction::kDown, transfer);
  }
  const std::string& data = reply.download().data();
  if (std::ssize(data) != transfer->size()) {
    return transfer->End(absl::DataLossError("the daemon sent a tensor of the wrong size"));
  }
  if (const auto loan = transfer->Borrow(); loan != nullptr && !data.empty()) {
    std::memcpy(loan->destination.data(), data.data(), data.size());
  }
  transfer->End(absl::OkStatus());
}

}  // namespace

v1::CancelRequest CancelTensor(uint64_t handle) {
  v1::CancelRequest cancel;
  cancel.set_tensor(handle);
  return cancel;
}

v1::CancelRequest CancelEverything() {
  v1::CancelRequest cancel;
  cancel.set_all(true);
  return cancel;
}

void SendCancel(SessionLink& link, const v1::CancelRequest& cancel) {
  v1::Request request;
  *request.mutable_cancel() = cancel;
  link.Send(request).IgnoreError();
}

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(Endpoint endpoint,
                                                             const ClientOptions& options,
                                                             const CallOptions& call) {
  std::unique_ptr<Connection> connection(new Connection());
  if (endpoint.name == kLocalAddress) {
    TD_ASSIGN_OR_RETURN(connection->local_daemon_, LocalDaemon::Start(call));
    endpoint.address = connection->local_daemon_->address();
  }
  v1::SessionRequest first;
  TD_ASSIGN_OR_RETURN(const int64_t lease_ms, LeaseMilliseconds(options));
  first.mutable_hello()->set_lease_ms(lease_ms);
  first.mutable_hello()->set_client(wire::ValidUtf8(DescribeProcess()));
  absl::StatusOr<Greeted> greeted = endpoint.Greet(first, [&] { return Interruption(call); });
  if (!greeted.ok()) {
    const absl::Status interruption = Interruption(call);
    return interruption.ok() ? endpoint.ExplainFirstFailure(greeted.status())
                             : endpoint.Blame(interruption);
  }
  connection->link_ = std::make_shared<SessionLink>(std::move(endpoint), *std::move(greeted));
  connection->bulk_ = std::make_shared<Bulk>(connection->link_, options);
  TD_RETURN_IF_ERROR(connection->pump_.Start([link = connection->link_] { link->Pump(); }));
  return connection;
}

void Connection::Close() {
  if (link_ == nullptr) return;
  link_->Close();
  std::unique_lock lock(close_mutex_);
  const std::unique_ptr<LocalDaemon> stopped_last = std::move(local_daemon_);
  const ThreadGroup pump = std::move(pump_);
  const ThreadGroup stripes = bulk_->Close();
  lock.unlock();
}

absl::StatusOr<std::shared_ptr<Pending>> Connection::Start(
    v1::Request& request, std::optional<v1::CancelRequest> on_abort,
    std::shared_ptr<v1::Reply> reply) {
  auto pending = std::make_shared<Pending>(link_);
  auto on_reply = [pending, kept = std::move(reply)](const absl::StatusOr<v1::Reply*>& answer) {
    if (answer.ok() && kept != nullptr) kept->Swap(*answer);
    pending->Complete(answer.status());
  };
  TD_ASSIGN_OR_RETURN(const uint64_t id, link_->Send(request, std::move(on_reply)));
  pending->SetAbort([&link = *link_, id, cancel = std::move(on_abort)](const absl::Status& reason) {
    link.Abandon(id, reason);
    if (cancel) SendCancel(link, *cancel);
  });
  return pending;
}

absl::StatusOr<v1::Reply> Connection::Ask(v1::Request& request, const CallOptions& call,
                                          std::optional<v1::CancelRequest> on_abort) {
  const auto reply = std::make_shared<v1::Reply>();
  TD_ASSIGN_OR_RETURN(const auto pending, Start(request, std::move(on_abort), reply));
  request.Clear();  // It may hold a large program.
  TD_RETURN_IF_ERROR(pending->Wait(call));
  return std::move(*reply);
}

absl::Status Connection::Upload(HostArray array, uint64_t handle, const std::string& device,
                                const CallOptions& call) {
  TD_RETURN_IF_ERROR(link_->WaitForRoom(call));
  v1::Request request;
  v1::UploadRequest& upload = *request.mutable_upload();
  *upload.mutable_shape() = wire::ToArrayProto(array.shape);
  upload.set_device(device);
  upload.set_tensor(handle);
  const int64_t size = array.shape.byte_size();
  if (size > link_->welcome().max_inline_bytes())
    return UploadInBulk(std::move(array), request, call);
  upload.mutable_data()->resize(size);
  PackBytes(array, 0, size, reinterpret_cast<std::byte*>(upload.mutable_data()->data()));
  return link_->Send(request);
}

absl::Status Connection::UploadInBulk(HostArray array, v1::Request& request,
                                      const CallOptions& call) {
  const int64_t size = array.shape.byte_size();
  const bool copies = array.owner == nullptr && size <= kLargestCopiedBytes;
  const bool waits = array.owner == nullptr && !copies;
  if (!waits) {
    TD_RETURN_IF_ERROR(
        bulk_->HoldBytes(size, copies ? kMaxHeldCopiedBytes : kMaxHeldOwnedBytes, call));
  }
  const auto pending = std::make_shared<Pending>(link_);
  pending->StopAwaitingReply();
  auto loan = std::make_shared<Loan>();
  loan->source = copies ? OwnedCopy(array) : std::move(array);
  loan->lends_copies = waits && CanBeInterrupted(call);
  loan->on_return = [link = link_, bulk = bulk_, pending, held = waits ? 0 : size](
                        uint64_t id, const absl::Status& outcome) {
    if (!outcome.ok() && id != 0) link->Abandon(id, outcome);
    bulk->ReturnBytes(held);
    pending->Complete(outcome);
  };
  const auto transfer = std::make_shared<Transfer>(size, std::move(loan));
  pending->SetAbort([transfer](const absl::Status& reason) { transfer->End(reason); });

  std::unique_lock lock(upload_order_);
  const absl::StatusOr<uint64_t> id = link_->Send(
      request, [transfer](const auto& reply) { transfer->End(reply.status()); },
      /*urgent=*/size > kLargestCopiedBytes);
  if (!id.ok()) {
    lock.unlock();
    transfer->End(id.status());
    return id.status();
  }
  transfer->set_id(*id);
  bulk_->Add(Direction::kUp, transfer);
  lock.unlock();
  return waits ? pending->Wait(call) : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Pending>> Connection::Download(uint64_t handle,
                                                              const std::optional<Layout>& layout,
                                                              std::span<std::byte> out) {
  auto pending = std::make_shared<Pending>(link_);
  auto loan = std::make_shared<Loan>();
  loan->destination = out;
  loan->on_return = [link = link_, pending](uint64_t id, const absl::Status& outcome) {
    if (id != 0) link->Abandon(id, outcome);  // The daemon holds the memory until it hears this.
    pending->Complete(outcome);
  };
  const auto transfer = std::make_shared<Transfer>(std::ssize(out), std::move(loan));
  v1::Request request;
  request.mutable_download()->set_tensor(handle);
  if (layout) *request.mutable_download()->mutable_layout() = wire::ToProto(*layout);
  auto on_reply = [bulk = bulk_, pending, transfer, most = link_->welcome().max_inline_bytes()](
                      const absl::StatusOr<v1::Reply*>& reply) {
    if (!reply.ok()) return transfer->End(reply.status());
    HandleDownloadReply(**reply, transfer, *bulk, *pending, most);
  };
  const absl::StatusOr<uint64_t> id = link_->Send(request, std::move(on_reply));
  if (!id.ok()) {
    transfer->End(id.status());
    return id.status();
  }
  pending->SetAbort([&link = *link_, id = *id, handle, transfer](const absl::Status& reason) {
    transfer->End(reason);
    link.Abandon(id, reason);
    SendCancel(link, CancelTensor(handle));
  });
  return pending;
}

std::shared_ptr<Pending> Connection::MovePart(Direction direction, uint64_t id, int64_t offset,
                                              std::span<std::byte> bytes, const CallOptions& call) {
  auto pending = std::make_shared<Pending>(link_);
  pending->StopAwaitingReply();
  auto loan = std::make_shared<Loan>();
  loan->source.bytes = loan->destination = bytes;
  loan->lends_copies = CanBeInterrupted(call);
  loan->on_return = [pending](uint64_t, const absl::Status& outcome) {
    pending->Complete(outcome);
  };
  const auto part = std::make_shared<Transfer>(std::ssize(bytes), std::move(loan), offset);
  part->set_id(id);
  pending->SetAbort([part](const absl::Status& reason) { part->End(reason); });
  const std::lock_guard lock(upload_order_);
  bulk_->Add(direction, part);
  return pending;
}

}  // namespace tensord::client
