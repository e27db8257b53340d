#include "client/bulk/bulk.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "core/base/status_macros.h"

namespace tensord::client {
namespace {

constexpr int kMaxStripes = 8;
// Another stripe starts for each time that this much is waiting.
constexpr int64_t kBytesPerStripe = int64_t{256} << 10;
constexpr std::chrono::seconds kSharedMemoryTimeout{2};

int StripeCount(const ClientOptions& options) {
  if (options.transfer_connections > 0) return std::min(options.transfer_connections, 64);
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 2, 2, kMaxStripes);
}

// Empty if the daemon offers none, for whatever reason: the bytes then go through the socket.
wire::Mapping RequestSharedMemory(const SessionLink& link, const ClientOptions& options) {
  const wire::Address& address = link.endpoint().address;
  if (!options.shared_memory || !address.is_unix()) return {};
  const auto socket = wire::ConnectUnix(wire::SharedMemorySocket(address.path));
  if (!socket.ok() ||
      !wire::SendAll(socket->get(), wire::AsBytes(link.welcome().session() + "\n")) ||
      !wire::WaitUntilReadable(socket->get(), kSharedMemoryTimeout)) {
    return {};
  }
  return wire::Mapping::Of(wire::ReceiveDescriptor(socket->get()).get()).value_or(wire::Mapping());
}

// gRPC allocates a buffer for every read. Until a process has freed one large block, glibc hands
// such buffers straight back to the system, and faulting them in again costs more than the read.
// Unlike mallopt, this overrides nothing that the program has set.
void HaveFreedBuffersKept() {
  constexpr size_t kLargeBlockBytes = size_t{16} << 20;
  void* volatile block = std::malloc(kLargeBlockBytes);
  std::free(block);
}

SharedSlot SlotOf(std::span<std::byte> segment, Direction direction, int stripe, int stripes) {
  const int64_t chunks = std::ssize(segment) / wire::kChunkBytes / (2 * stripes);
  const int64_t size = chunks * wire::kChunkBytes;
  const int64_t offset = (static_cast<int>(direction) * stripes + stripe) * size;
  return {segment.subspan(offset, size), offset};
}

}  // namespace

Bulk::Bulk(std::shared_ptr<SessionLink> link, const ClientOptions& options)
    : link_(std::move(link)),
      stripe_count_(StripeCount(options)),
      shared_memory_(RequestSharedMemory(*link_, options)) {}

void Bulk::Add(Direction direction, const std::shared_ptr<Transfer>& transfer) {
  Route& route = direction == Direction::kUp ? up_[ThreadQueue()] : down_;
  const bool added = route.chunks.Add(transfer);
  const absl::Status status = added ? StartStripes(direction, route) : link_->health();
  if (!status.ok()) transfer->End(status);
}

absl::Status Bulk::StartStripes(Direction direction, Route& route) {
  ChunkQueue& queue = route.chunks;
  const int64_t wanted = std::min<int64_t>(1 + queue.bytes() / kBytesPerStripe, stripe_count_);
  const bool has_slots = &route == &down_ || &route == &up_.front();
  const std::lock_guard lock(mutex_);
  if (closed_) return link_->health();
  for (int& started = route.stripes; started < wanted; ++started) {
    if (started == 0) HaveFreedBuffersKept();
    StripeSetup setup{direction, stripe_count_};
    if (has_slots) setup.slot = SlotOf(shared_memory_.bytes(), direction, started, stripe_count_);
    const absl::Status status = threads_.Start(
        [self = shared_from_this(), &queue, setup] { RunStripe(*self->link_, queue, setup); });
    if (!status.ok()) return started > 0 ? absl::OkStatus() : status;
  }
  return {};
}

absl::Status Bulk::HoldBytes(int64_t bytes, int64_t limit, const CallOptions& call) {
  std::unique_lock lock(mutex_);
  while (held_bytes_ >= limit && !InsideLibrary::Now()) {
    TD_RETURN_IF_ERROR(Interruption(call));
    bytes_returned_.wait_until(lock, NextCheck(call));
  }
  held_bytes_ += bytes;
  return {};
}

void Bulk::ReturnBytes(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  held_bytes_ -= bytes;
  bytes_returned_.notify_all();
}

ThreadGroup Bulk::Close() {
  down_.chunks.Close();
  for (Route& route : up_) route.chunks.Close();
  const std::lock_guard lock(mutex_);
  closed_ = true;
  return std::move(threads_);
}

}  // namespace tensord::client
