#include "client/bulk/stripe.h"

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "client/bulk/traffic.h"
#include "core/base/status_macros.h"
#include "proto/wire/framing.h"
#include "proto/wire/protocol.h"

namespace tensord::client {
namespace {

// The end of a call acknowledges its chunks and costs a round trip. So calls are long, but start
// short again after a failure, so that even a link that keeps breaking gets something through.
constexpr int64_t kLongestCallBytes = int64_t{128} << 20;
constexpr int64_t kSmallestShareBytes = int64_t{4} << 20;
constexpr int kWritesAhead = 2;
// For the same reason, a call that has run out of chunks to upload waits this long for more.
constexpr std::chrono::milliseconds kLingerTime{50};
constexpr int64_t kChunksPerSlot = 4;
constexpr int64_t kSlotAlignment = 64;

class Stripe {
 public:
  Stripe(SessionLink& link, ChunkQueue& queue, const StripeSetup& setup)
      : link_(link), queue_(queue), setup_(setup) {}

  void Run() {
    Backoff backoff;
    while (!backlog_.empty() || queue_.WaitForChunks()) {
      std::erase_if(backlog_, [](const Chunk& chunk) { return chunk.transfer->ended(); });
      if (!HasChunk(0)) continue;
      const absl::Status status = MakeCall();
      stream_ = nullptr;
      if (status.ok()) {
        call_bytes_ = std::min(2 * call_bytes_, kLongestCallBytes);
        backoff = {};
      } else {
        Recover(status, backoff);
      }
    }
  }

 private:
  absl::Status MakeCall() {
    TD_RETURN_IF_ERROR(link_.health());
    if (channel_ == nullptr) channel_ = link_.endpoint().Connect();
    const bool up = setup_.direction == Direction::kUp;
    stream_ =
        channel_->Open(up ? wire::kUploadMethod : wire::kDownloadMethod, link_.welcome().session());
    return up ? Upload() : Download();
  }

  void Recover(const absl::Status& failure, Backoff& backoff) {
    channel_ = nullptr;
    call_bytes_ = wire::kChunkBytes;
    // The daemon may not have finished with the broken call, and so with the slot.
    setup_.slot = {};
    absl::Status reason = link_.health();
    if (reason.ok() && IsLinkFailure(failure)) return std::this_thread::sleep_for(backoff.Next());
    reason.Update(link_.endpoint().Blame(failure));
    for (const Chunk& chunk : std::exchange(backlog_, {})) chunk.transfer->End(reason);
  }

  // Whether the backlog has, or the queue can give it, a chunk with this index.
  bool HasChunk(size_t index) {
    if (index < backlog_.size()) return true;
    std::optional<Chunk> chunk = queue_.Take(ChunkBytes());
    if (!chunk) return false;
    backlog_.push_back(*std::move(chunk));
    return true;
  }

  // Describes the chunk that comes after `used` bytes of this call, and adds it to them.
  v1::Range NextRange(const Chunk& chunk, int64_t& used) const {
    v1::Range range;
    range.set_transfer(chunk.transfer->id());
    range.set_offset(chunk.transfer->part_offset().value_or(0) + chunk.offset);
    range.set_size(chunk.size);
    if (!setup_.slot.bytes.empty()) range.set_shared_offset(setup_.slot.offset + used);
    used += (chunk.size + kSlotAlignment - 1) / kSlotAlignment * kSlotAlignment;
    return range;
  }

  // In shared memory a chunk costs little but its message, so chunks are as large as still lets
  // both ends copy at once.
  int64_t ChunkBytes() const {
    return std::max(std::ssize(setup_.slot.bytes) / kChunksPerSlot, wire::kChunkBytes);
  }

  bool HasRoom(int64_t used, int64_t most) const {
    const std::span<std::byte> slot = setup_.slot.bytes;
    return slot.empty() ? used < most : used + ChunkBytes() <= std::ssize(slot);
  }

  std::byte* SharedBytes(const v1::Range& range) const {
    return setup_.slot.bytes.data() + (range.shared_offset() - setup_.slot.offset);
  }

  // Waits a moment for the next event. The end of the call is an error unless it was a success.
  absl::StatusOr<wire::ClientStream::Polled> Poll() {
    TD_RETURN_IF_ERROR(link_.health());
    const Clock::time_point until = NextCheck({});
    wire::ClientStream::Polled polled = stream_->Poll(until);
    if (polled.end && !polled.end->ok()) return *polled.end;
    // A write that is stuck may hold memory whose owner has given up and wants it back.
    if (Clock::now() >= until && stream_->unfinished_writes() > 0 &&
        std::ranges::any_of(backlog_,
                            [](const Chunk& chunk) { return chunk.transfer->failed(); })) {
      return absl::CancelledError("a transfer was given up");
    }
    return polled;
  }

  absl::Status AwaitEnd() {
    while (true) {
      TD_ASSIGN_OR_RETURN(const wire::ClientStream::Polled polled, Poll());
      if (polled.end) return {};
    }
  }

  static absl::Status EndedEarly() { return absl::UnavailableError("the call ended early"); }

  absl::Status AwaitWrites(int most_unfinished) {
    while (stream_->unfinished_writes() > most_unfinished) {
      TD_ASSIGN_OR_RETURN(const wire::ClientStream::Polled polled, Poll());
      if (polled.end) return EndedEarly();
    }
    return {};
  }

  wire::Outgoing ChunkMessage(const Chunk& chunk, std::shared_ptr<const Loan> loan,
                              int64_t& used) const {
    v1::TransferToServerRequest header;
    const v1::Range& range = *header.mutable_range() = NextRange(chunk, used);
    const HostArray& array = loan->source;
    if (range.has_shared_offset()) {
      PackBytes(array, chunk.offset, chunk.size, SharedBytes(range));
      return wire::Serialize(header);
    }
    if (!array.view && !loan->lends_copies) {
      const wire::Bytes bytes = array.bytes.subspan(chunk.offset, chunk.size);
      return wire::Serialize(header, bytes, std::move(loan));
    }
    const std::shared_ptr<std::byte[]> packed(new std::byte[range.size()]);
    PackBytes(array, chunk.offset, chunk.size, packed.get());
    return wire::Serialize(header, wire::Bytes(packed.get(), range.size()), packed);
  }

  // Drops those of the first `sent` chunks whose tensors the session has acknowledged, and gives
  // their size.
  int64_t ForgetArrived(size_t& sent) {
    int64_t bytes = 0;
    for (; sent > 0 && backlog_.front().transfer->succeeded(); --sent, backlog_.pop_front()) {
      bytes += backlog_.front().size;
    }
    return bytes;
  }

  absl::Status Upload() {
    size_t sent = 0;
    int64_t used = 0;
    int64_t arrived = 0;
    bool has_part = false;  // Only the end of the call acknowledges one.
    while (HasRoom(used, arrived + call_bytes_) && HasChunk(sent)) {
      const Chunk& chunk = backlog_[sent++];
      std::shared_ptr<const Loan> loan = chunk.transfer->Borrow();
      if (loan == nullptr) continue;
      has_part |= chunk.transfer->part_offset().has_value();
      wire::Outgoing message = ChunkMessage(chunk, std::move(loan), used);
      message.more_follows = message.more_follows && HasChunk(sent);
      stream_->Write(std::move(message));
      bulk_bytes_moved += chunk.size;
      TD_RETURN_IF_ERROR(AwaitWrites(kWritesAhead - 1));
      if (!has_part && !HasChunk(sent)) {
        TD_RETURN_IF_ERROR(AwaitWrites(0));
        queue_.WaitForChunks(kLingerTime);
      }
      arrived += ForgetArrived(sent);
    }
    if (used > 0) {
      stream_->CloseWrites();
      TD_RETURN_IF_ERROR(AwaitEnd());
    }
    for (; sent > 0; --sent, backlog_.pop_front()) {
      const Chunk& chunk = backlog_.front();
      if (chunk.transfer->part_offset()) chunk.transfer->Arrived(chunk.size);
    }
    return {};
  }

  absl::Status Download() {
    const int64_t share = std::max(queue_.bytes() / setup_.stripe_count, kSmallestShareBytes);
    v1::TransferToClientRequest request;
    for (int64_t used = 0;
         HasRoom(used, std::min(share, call_bytes_)) && HasChunk(request.ranges_size());) {
      v1::Range range = NextRange(backlog_[request.ranges_size()], used);
      *request.add_ranges() = std::move(range);
    }
    stream_->Write(wire::Serialize(request));
    for (int received = 0; received < request.ranges_size();) {
      TD_ASSIGN_OR_RETURN(const wire::ClientStream::Polled polled, Poll());
      if (polled.end) return EndedEarly();
      if (!polled.message) continue;
      TD_RETURN_IF_ERROR(Store(*polled.message, request.ranges(received++)));
      backlog_.pop_front();
    }
    return AwaitEnd();
  }

  // Of the first chunk of the backlog.
  absl::Status Store(const wire::Incoming& message, const v1::Range& asked) {
    Transfer& transfer = *backlog_.front().transfer;
    v1::TransferToClientReply header;
    TD_ASSIGN_OR_RETURN(wire::Pieces data, wire::ParseAroundData(message, header));
    if (header.range().size() == 0) {
      transfer.End(absl::CancelledError("the download was cancelled"));
      return {};
    }
    if (asked.has_shared_offset()) data = {wire::Bytes(SharedBytes(asked), asked.size())};
    if (wire::TotalSize(data) != asked.size()) {
      return absl::DataLossError("it sent a range of the wrong size");
    }
    if (const auto loan = transfer.Borrow()) {
      wire::CopyPieces(data, loan->destination, backlog_.front().offset);
    }
    bulk_bytes_moved += asked.size();
    transfer.Arrived(asked.size());
    return {};
  }

  SessionLink& link_;
  ChunkQueue& queue_;
  StripeSetup setup_;
  std::unique_ptr<wire::Channel> channel_;
  std::unique_ptr<wire::ClientStream> stream_;
  std::deque<Chunk> backlog_;  // Taken from the queue, and not known to have arrived.
  int64_t call_bytes_ = kLongestCallBytes;
};

}  // namespace

void RunStripe(SessionLink& link, ChunkQueue& queue, const StripeSetup& setup) {
  Stripe(link, queue, setup).Run();
}

}  // namespace tensord::client
