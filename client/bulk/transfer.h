// One tensor's bytes on their way to or from the caller's memory.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "tensord/client.h"

namespace tensord::client {

// The caller's memory, for as long as the library may touch it.
struct Loan {
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    source.owner.reset();
    on_return(id, outcome);
  }

  HostArray source;                  // Of an upload. A view gives the elements in their order.
  std::span<std::byte> destination;  // Of a download.
  // The transport reads copies of the chunks. It may keep what it was lent for as long as a stalled
  // connection lasts, which a caller who can give up must not have to wait for.
  bool lends_copies = false;
  uint64_t id = 0;  // Of the request that began the transfer, once it is sent.
  absl::Status outcome;
  std::function<void(uint64_t id, const absl::Status& outcome)> on_return;
};

// Packs the bytes [offset, offset + size) of the tensor that `array` describes.
void PackBytes(const HostArray& array, int64_t offset, int64_t size, std::byte* out);

// Thread-safe.
class Transfer {
 public:
  // With a `part_offset`, the loan holds only the tensor's `size` bytes from there on.
  Transfer(int64_t size, std::shared_ptr<Loan> loan, std::optional<int64_t> part_offset = {})
      : size_(size), part_offset_(part_offset), missing_(size), loan_(std::move(loan)) {}

  int64_t size() const { return size_; }
  std::optional<int64_t> part_offset() const { return part_offset_; }
  uint64_t id() const { return id_; }
  void set_id(uint64_t id) { id_ = id; }

  // Null once the transfer has ended.
  std::shared_ptr<const Loan> Borrow();
  // Only the first call counts. The loan is returned when the last borrower is done.
  void End(const absl::Status& outcome);
  // Of a download or a part, which end with their last bytes.
  void Arrived(int64_t bytes);

  bool ended() const { return ended_; }
  bool failed() const { return failed_; }
  bool succeeded() const { return ended_ && !failed_; }

 private:
  const int64_t size_;
  const std::optional<int64_t> part_offset_;
  std::atomic<uint64_t> id_ = 0;
  std::atomic<int64_t> missing_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::shared_ptr<Loan> loan_;
};

}  // namespace tensord::client
