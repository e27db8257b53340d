// TransferToServer and TransferToClient, in both their forms.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/convert.h"
#include "server/rpc/calls.h"
#include "server/runtime/device_io.h"

namespace tensord::server {
namespace {

// One message of TransferToServer.
struct UploadPart {
  wire::Incoming incoming;
  v1::TransferToServerRequest header;
  wire::Pieces data;
};

// False at the end of the call.
absl::StatusOr<bool> ReadPart(wire::ServerStream& stream, UploadPart& part) {
  part.incoming = {};
  std::optional<wire::Incoming> incoming = stream.Read();
  if (!incoming) return false;
  part.incoming = *std::move(incoming);
  TD_RETURN_IF_ERROR(CheckStructure(part.incoming, part.header));
  TD_ASSIGN_OR_RETURN(part.data, wire::ParseAroundData(part.incoming, part.header));
  return true;
}

absl::Status Receive(Session& session, uint64_t id, int64_t offset, const wire::Pieces& data,
                     wire::ServerStream& stream) {
  return session.transfers().Receive(id, offset, data, [&] { return stream.IsCancelled(); });
}

absl::Status ReceiveRanges(SessionRecord& record, wire::ServerStream& stream, UploadPart& part) {
  for (bool more = true; more;) {
    if (!part.header.has_range()) {
      return absl::InvalidArgumentError(
          "the first message needs an `upload`, or else every message a `range`");
    }
    const v1::Range& range = part.header.range();
    if (range.has_shared_offset()) {
      TD_ASSIGN_OR_RETURN(const wire::Bytes shared,
                          record.shared_memory.At(range.shared_offset(), range.size()));
      part.data = {shared};
    }
    if (wire::TotalSize(part.data) != range.size()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the range has size %d, but %d bytes of data", range.size(), wire::TotalSize(part.data)));
    }
    TD_RETURN_IF_ERROR(
        Receive(*record.session, range.transfer(), range.offset(), part.data, stream));
    if (record.session->transfers().closed()) return absl::CancelledError("the session has ended");
    TD_ASSIGN_OR_RETURN(more, ReadPart(stream, part));
  }
  return {};
}

absl::StatusOr<v1::TensorInfo> ReceiveTensor(Session& session, wire::ServerStream& stream,
                                             UploadPart& part) {
  if (!part.header.upload().data().empty()) {
    return absl::InvalidArgumentError("put the elements in `data` beside `upload`, not inside it");
  }
  TD_ASSIGN_OR_RETURN(const Shape shape, wire::FromProto(part.header.upload().shape()));
  const int64_t expected = shape.byte_size();
  v1::Request request;
  *request.mutable_upload() = part.header.upload();
  PlainRequest upload(session, std::move(request));
  int64_t received = 0;
  for (bool more = true; more;) {
    const int64_t offset = std::exchange(received, received + wire::TotalSize(part.data));
    if (received > expected) break;
    TD_RETURN_IF_ERROR(Receive(session, upload.id(), offset, part.data, stream));
    if (received < expected && upload.answered()) return upload.Await(stream).status();
    TD_ASSIGN_OR_RETURN(more, ReadPart(stream, part));
  }
  if (received != expected) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s takes %d bytes, got %d", shape.ToString(), expected, received));
  }
  TD_ASSIGN_OR_RETURN(const v1::Reply reply, upload.Await(stream));
  return reply.upload().tensor();
}

// Any other code would tell a client to try again.
absl::Status AsDataLoss(const absl::Status& failure) {
  return absl::DataLossError(absl::StrCat("cannot read the tensor: ", failure.message()));
}

absl::Status SendBytes(const StoredTensor& source, int64_t offset, int64_t size,
                       const v1::TransferToClientReply& header, wire::ServerStream& stream) {
  absl::StatusOr<HostBytes> read = ReadRange(source, offset, size);
  if (!read.ok()) return AsDataLoss(read.status());
  const bool written = stream.Write(wire::Serialize(header, read->bytes, std::move(read->owner)));
  return written ? absl::OkStatus() : CallerGone();
}

absl::Status SendRange(SessionRecord& record, const v1::Range& range, wire::ServerStream& stream) {
  v1::TransferToClientReply header;
  *header.mutable_range() = range;
  const std::optional<StoredTensor> source =
      record.session->transfers().FindDownload(range.transfer());
  if (!source) {
    // The next daemon may have the download.
    if (record.session->transfers().closed()) return absl::CancelledError("the session has ended");
    header.mutable_range()->set_size(0);
  } else {
    TD_RETURN_IF_ERROR(CheckRange(0, range.size(), wire::kMaxRangeBytes, "one message"));
    TD_RETURN_IF_ERROR(
        CheckRange(range.offset(), range.size(), source->shape->byte_size(), "the tensor"));
    record.session->transfers().traffic().downloaded += range.size();
    if (!range.has_shared_offset()) {
      return SendBytes(*source, range.offset(), range.size(), header, stream);
    }
    TD_ASSIGN_OR_RETURN(const std::span<std::byte> shared,
                        record.shared_memory.At(range.shared_offset(), range.size()));
    const absl::Status read = ReadInto(*source, range.offset(), shared);
    if (!read.ok()) return AsDataLoss(read);
  }
  return stream.Write(wire::Serialize(header)) ? absl::OkStatus() : CallerGone();
}

absl::Status SendTensor(Session& session, const v1::TransferToClientRequest& asked,
                        wire::ServerStream& stream) {
  v1::Request request;
  request.mutable_download()->set_tensor(asked.tensor());
  if (asked.has_layout()) *request.mutable_download()->mutable_layout() = asked.layout();
  PlainRequest download(session, std::move(request));
  TD_ASSIGN_OR_RETURN(const v1::Reply reply, download.Await(stream));
  TD_ASSIGN_OR_RETURN(const Shape shape, wire::FromProto(reply.download().shape()));
  v1::TransferToClientReply header;
  *header.mutable_shape() = reply.download().shape();
  const int64_t total = shape.byte_size();
  if (total <= kMaxInlineBytes) {
    header.set_data(reply.download().data());
    return stream.Write(wire::Serialize(header)) ? absl::OkStatus() : CallerGone();
  }
  for (int64_t offset = 0; offset < total; offset += wire::kChunkBytes) {
    const std::optional<StoredTensor> source = session.transfers().FindDownload(download.id());
    if (!source) return absl::CancelledError("the download was cancelled");
    const int64_t size = std::min(wire::kChunkBytes, total - offset);
    session.transfers().traffic().downloaded += size;
    TD_RETURN_IF_ERROR(SendBytes(*source, offset, size, header, stream));
    header.Clear();
  }
  return {};
}

}  // namespace

absl::Status ServeUpload(SessionRecord& record, wire::ServerStream& stream) {
  UploadPart part;
  TD_RETURN_IF_ERROR(ReadPart(stream, part).status());
  v1::TransferToServerReply reply;
  if (part.header.has_upload()) {
    TD_ASSIGN_OR_RETURN(*reply.mutable_tensor(), ReceiveTensor(*record.session, stream, part));
  } else {
    TD_RETURN_IF_ERROR(ReceiveRanges(record, stream, part));
  }
  return stream.Write(wire::Serialize(reply)) ? absl::OkStatus() : CallerGone();
}

absl::Status ServeDownload(SessionRecord& record, wire::ServerStream& stream) {
  v1::TransferToClientRequest request;
  TD_RETURN_IF_ERROR(ReadRequest(stream, request));
  if (request.ranges().empty()) return SendTensor(*record.session, request, stream);
  for (const v1::Range& range : request.ranges()) {
    TD_RETURN_IF_ERROR(SendRange(record, range, stream));
  }
  return {};
}

}  // namespace tensord::server
