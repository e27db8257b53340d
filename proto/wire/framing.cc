#include "proto/wire/framing.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "core/base/copy_bytes.h"
#include "core/base/status_macros.h"

namespace tensord::wire {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr int kDataField = 15;
constexpr int kLongFieldBytes = 64 << 10;
constexpr size_t kLineBytes = 64;
constexpr size_t kLargerThanCachesBytes = size_t{16} << 20;
// A tuple nests two messages for each of its levels, which passes protobuf's default of 100.
constexpr int kMaxMessageDepth = 2048;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

class PieceReader final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit PieceReader(const Pieces& pieces) : pieces_(pieces) {}

  bool Next(const void** data, int* size) override {
    while (index_ < pieces_.size() && offset_ == pieces_[index_].size()) {
      ++index_;
      offset_ = 0;
    }
    if (index_ == pieces_.size()) return false;
    const Bytes rest = pieces_[index_].subspan(offset_);
    *data = rest.data();
    *size = static_cast<int>(rest.size());
    offset_ += rest.size();
    count_ += *size;
    return true;
  }

  void BackUp(int count) override {
    offset_ -= count;
    count_ -= count;
  }

  bool Skip(int count) override {
    const void* data = nullptr;
    int size = 0;
    while (count > 0 && Next(&data, &size)) count -= size;
    if (count < 0) BackUp(-count);
    return count <= 0;
  }

  int64_t ByteCount() const override { return count_; }

 private:
  const Pieces& pieces_;
  size_t index_ = 0;
  size_t offset_ = 0;
  int64_t count_ = 0;
};

// The start of a field: its number, and the length of its contents.
struct FieldStart {
  int number = 0;
  int length = 0;
  bool delimited = false;
};

// Leaves `input` at the contents. False at the end, or at a malformed field.
bool ReadFieldStart(CodedInputStream& input, FieldStart& field) {
  const uint32_t tag = input.ReadTag();
  field = {.number = static_cast<int>(tag >> 3U)};
  if (tag == 0) return false;
  uint64_t ignored = 0;
  switch (tag & 7U) {
    case kVarint:
      return input.ReadVarint64(&ignored);
    case kFixed64:
      field.length = 8;
      return true;
    case kFixed32:
      field.length = 4;
      return true;
    case kDelimited:
      field.delimited = true;
      return input.ReadVarintSizeAsInt(&field.length);
    default:
      return false;
  }
}

void AppendFieldStart(int number, size_t length, std::string& serialized) {
  uint8_t start[16];
  uint8_t* end = CodedOutputStream::WriteTagToArray(number * 8 + kDelimited, start);
  end = CodedOutputStream::WriteVarint64ToArray(length, end);
  serialized.append(reinterpret_cast<const char*>(start), end - start);
}

void AppendSubrange(const Pieces& pieces, int64_t begin, int64_t end, Pieces& out) {
  for (const Bytes piece : pieces) {
    const int64_t first = std::max<int64_t>(begin, 0);
    const int64_t last = std::min(end, std::ssize(piece));
    if (first < last) out.push_back(piece.subspan(first, last - first));
    begin -= std::ssize(piece);
    end -= std::ssize(piece);
  }
}

absl::Status ParsePieces(const Pieces& pieces, Message& message) {
  PieceReader reader(pieces);
  CodedInputStream input(&reader);
  input.SetRecursionLimit(kMaxMessageDepth);
  if (message.ParseFromCodedStream(&input) && input.ConsumedEntireMessage()) return {};
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ", message.GetTypeName()));
}

// memcpy does this only for single copies that are larger than a chunk.
void CopyPastCaches(Bytes bytes, std::byte* out) {
  size_t done = 0;
#ifdef __SSE2__
  done = std::min(bytes.size(), -reinterpret_cast<uintptr_t>(out) % kLineBytes);
  CopyBytes(bytes.first(done), out);
  for (const std::byte* in = bytes.data(); done + kLineBytes <= bytes.size(); done += kLineBytes) {
    const auto* from = reinterpret_cast<const __m128i*>(in + done);
    auto* to = reinterpret_cast<__m128i*>(out + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
  }
  _mm_sfence();
#endif
  CopyBytes(bytes.subspan(done), out + done);
}

// Counts up to the first malformed field.
int64_t StringBytes(CodedInputStream& input, const Descriptor& type) {
  int64_t total = 0;
  for (FieldStart start; ReadFieldStart(input, start);) {
    const FieldDescriptor* field = start.delimited ? type.FindFieldByNumber(start.number) : nullptr;
    if (field != nullptr && field->message_type() != nullptr) {
      const auto [limit, depth_left] = input.IncrementRecursionDepthAndPushLimit(start.length);
      if (depth_left < 0) break;
      total += StringBytes(input, *field->message_type());
      if (!input.DecrementRecursionDepthAndPopLimit(limit)) break;
    } else if (!input.Skip(start.length)) {
      break;
    } else if (field != nullptr && field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      total += start.length;
    }
  }
  return total;
}

void AppendCopy(const Pieces& pieces, int64_t begin, int64_t end, std::string& out) {
  Pieces range;
  AppendSubrange(pieces, begin, end, range);
  for (const Bytes piece : range)
    out.append(reinterpret_cast<const char*>(piece.data()), piece.size());
}

// A serialised message without the long fields that lie `depth` messages further in.
std::string Abridged(const Pieces& pieces, int depth) {
  std::string out;
  int64_t copied_to = 0;
  PieceReader reader(pieces);
  CodedInputStream input(&reader);
  for (FieldStart field;;) {
    const int64_t begin = input.CurrentPosition();
    if (!ReadFieldStart(input, field) || !input.Skip(field.length)) break;
    if (field.length <= kLongFieldBytes) continue;
    AppendCopy(pieces, copied_to, begin, out);
    copied_to = input.CurrentPosition();
    if (depth == 0) continue;
    Pieces contents;
    AppendSubrange(pieces, copied_to - field.length, copied_to, contents);
    const std::string inner = Abridged(contents, depth - 1);
    AppendFieldStart(field.number, inner.size(), out);
    out += inner;
  }
  AppendCopy(pieces, copied_to, TotalSize(pieces), out);
  return out;
}

}  // namespace

int64_t TotalSize(const Pieces& pieces) {
  int64_t size = 0;
  for (const Bytes piece : pieces) size += std::ssize(piece);
  return size;
}

void CopyPieces(const Pieces& pieces, std::span<std::byte> tensor, int64_t offset) {
  std::byte* out = tensor.data() + offset;
  for (const Bytes piece : pieces) {
    if (tensor.size() >= kLargerThanCachesBytes) {
      CopyPastCaches(piece, out);
    } else {
      CopyBytes(piece, out);
    }
    out += piece.size();
  }
}

void CopyFromFar(Bytes bytes, std::byte* out) {
  constexpr size_t kStreams = 4;
  constexpr size_t kStreamBytes = size_t{64} << 10;
  constexpr size_t kBlockBytes = kStreams * kStreamBytes;
  for (; bytes.size() >= kBlockBytes; bytes = bytes.subspan(kBlockBytes), out += kBlockBytes) {
    for (size_t line = 0; line < kStreamBytes; line += kLineBytes) {
      for (size_t at = line; at < kBlockBytes; at += kStreamBytes) {
        __builtin_prefetch(bytes.data() + at + 8 * kLineBytes);
        std::memcpy(out + at, bytes.data() + at, kLineBytes);
      }
    }
  }
  CopyBytes(bytes, out);
}

Outgoing Serialize(const Message& message) { return {.head = message.SerializeAsString()}; }

Outgoing Serialize(const Message& message, Bytes data, std::shared_ptr<const void> owner) {
  Outgoing outgoing{message.SerializeAsString(), data, std::move(owner), /*more_follows=*/true};
  if (!data.empty()) AppendFieldStart(kDataField, data.size(), outgoing.head);
  return outgoing;
}

Outgoing Share(std::shared_ptr<const std::string> serialized) {
  const Bytes bytes = AsBytes(*serialized);
  return {.data = bytes, .owner = std::move(serialized)};
}

void AppendElement(int number, const Message& element, std::string& serialized) {
  const size_t size = element.ByteSizeLong();
  AppendFieldStart(number, size, serialized);
  const size_t start = serialized.size();
  serialized.resize(start + size);
  element.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(&serialized[start]));
}

absl::Status Parse(const Incoming& incoming, Message& message) {
  return ParsePieces(incoming.pieces, message);
}

absl::StatusOr<Pieces> ParseAroundData(const Incoming& incoming, Message& message) {
  Pieces rest;
  Pieces data;
  int64_t rest_begin = 0;
  PieceReader reader(incoming.pieces);
  CodedInputStream input(&reader);
  // A malformed field is left in `rest`, where the parser reports it.
  for (FieldStart field;;) {
    const int64_t begin = input.CurrentPosition();
    if (!ReadFieldStart(input, field) || !input.Skip(field.length)) break;
    if (field.number != kDataField || !field.delimited) continue;
    if (rest_begin > 0) return absl::InvalidArgumentError("the message has two `data` fields");
    rest_begin = input.CurrentPosition();
    AppendSubrange(incoming.pieces, 0, begin, rest);
    AppendSubrange(incoming.pieces, rest_begin - field.length, rest_begin, data);
  }
  AppendSubrange(incoming.pieces, rest_begin, TotalSize(incoming.pieces), rest);
  TD_RETURN_IF_ERROR(ParsePieces(rest, message));
  return data;
}

absl::StatusOr<std::vector<int>> ParseAbridged(const Incoming& incoming, int number,
                                               Message& batch) {
  const std::string abridged = Abridged(incoming.pieces, /*depth=*/2);
  TD_RETURN_IF_ERROR(ParsePieces({AsBytes(abridged)}, batch));
  std::vector<int> long_elements;
  int position = 0;
  PieceReader reader(incoming.pieces);
  CodedInputStream input(&reader);
  for (FieldStart field; ReadFieldStart(input, field) && input.Skip(field.length);) {
    if (field.number != number || !field.delimited) continue;
    if (field.length > kLongFieldBytes) long_elements.push_back(position);
    ++position;
  }
  return long_elements;
}

int64_t StructureBytes(const Incoming& incoming, const Message& message) {
  PieceReader reader(incoming.pieces);
  CodedInputStream input(&reader);
  return TotalSize(incoming.pieces) - StringBytes(input, *message.GetDescriptor());
}

}  // namespace tensord::wire
