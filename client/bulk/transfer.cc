#include "client/bulk/transfer.h"

#include "proto/wire/framing.h"

namespace tensord::client {

void PackBytes(const HostArray& array, int64_t offset, int64_t size, std::byte* out) {
  if (size == 0) return;
  if (array.view) {
    const int width = ByteWidth(array.shape.element_type());
    GatherElements(*array.view, width, array.bytes.data(), offset / width, size / width, out);
  } else {
    wire::CopyFromFar(array.bytes.subspan(offset, size), out);
  }
}

std::shared_ptr<const Loan> Transfer::Borrow() {
  const std::lock_guard lock(mutex_);
  return loan_;
}

void Transfer::End(const absl::Status& outcome) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Loan> loan = std::move(loan_);
  lock.unlock();
  if (loan == nullptr) return;
  loan->id = id_;
  loan->outcome = outcome;
  failed_ = !outcome.ok();
  ended_ = true;
}

void Transfer::Arrived(int64_t bytes) {
  if ((missing_ -= bytes) == 0) End(absl::OkStatus());
}

}  // namespace tensord::client
