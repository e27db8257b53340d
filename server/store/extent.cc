#include "server/store/extent.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "server/store/file_io.h"

namespace tensord::server {

state::Extent Extent::ToRecord() const {
  state::Extent record;
  record.set_file(file_->name());
  record.set_offset(offset_);
  record.set_size(size_);
  record.mutable_checksums()->Add(checksums_.begin(), checksums_.end());
  return record;
}

absl::Status Extent::Write(Source source) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor file, OpenFile(file_->path(), O_WRONLY));
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(std::min(size_, kPieceBytes));
  for (int64_t done = 0; done < size_; done += kPieceBytes) {
    const int64_t count = std::min(kPieceBytes, size_ - done);
    const std::span piece(buffer.get(), count);
    TD_RETURN_IF_ERROR(source(done, piece));
    for (int64_t at = 0; at < count; at += kChunkBytes) {
      checksums_.push_back(Checksum(piece.subspan(at, std::min(kChunkBytes, count - at))));
    }
    TD_RETURN_IF_ERROR(WriteAll(file.get(), file_->path(), offset_ + done, piece));
  }
  return {};
}

absl::Status Extent::Read(int64_t offset, std::span<std::byte> out) const {
  TD_RETURN_IF_ERROR(file_->health());
  absl::Status status = ReadChunks(offset, out);
  if (absl::IsDataLoss(status)) file_->ReportDamage(status);
  return status;
}

absl::Status Extent::ReadChunks(int64_t offset, std::span<std::byte> out) const {
  if (out.empty()) return {};
  TD_ASSIGN_OR_RETURN(const FileDescriptor file, OpenFile(file_->path(), O_RDONLY));
  std::vector<std::byte> chunk;
  while (!out.empty()) {
    const int64_t number = offset / kChunkBytes;
    const int64_t start = number * kChunkBytes;
    chunk.resize(std::min(kChunkBytes, size_ - start));
    TD_RETURN_IF_ERROR(ReadAll(file.get(), file_->path(), offset_ + start, chunk));
    if (Checksum(chunk) != checksums_[number]) {
      return Damaged(file_->path(), absl::StrCat("the bytes from ", offset_ + start,
                                                 " on do not match their checksum"));
    }
    const int64_t count = std::min(std::ssize(out), start + std::ssize(chunk) - offset);
    std::copy_n(chunk.begin() + (offset - start), count, out.begin());
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

}  // namespace tensord::server
