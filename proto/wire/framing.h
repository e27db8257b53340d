// Between protobuf messages and the transport's bytes. Tensor data goes around protobuf: it is the
// `data` field on the wire, but is never copied into or out of a message object.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "proto/wire/transport.h"

namespace google::protobuf {
class Message;
}

namespace tensord::wire {

using Pieces = std::vector<Bytes>;

int64_t TotalSize(const Pieces& pieces);
// Copies them to `offset` of a tensor's memory, which must have room. One that is too large to stay
// in the processor's caches is written past them, which is faster.
void CopyPieces(const Pieces& pieces, std::span<std::byte> tensor, int64_t offset);

// For bytes that are in no cache. Reading several places at once hides more of memory's latency.
void CopyFromFar(Bytes bytes, std::byte* out);

Outgoing Serialize(const google::protobuf::Message& message);
// As if `data` were the message's field of that name. More of the call must follow at once.
Outgoing Serialize(const google::protobuf::Message& message, Bytes data,
                   std::shared_ptr<const void> owner);
// Sends bytes that the sender also keeps.
Outgoing Share(std::shared_ptr<const std::string> serialized);

// Adds one element to the repeated message field `number` of a serialised message.
void AppendElement(int number, const google::protobuf::Message& element, std::string& serialized);

absl::Status Parse(const Incoming& incoming, google::protobuf::Message& message);
// Parses all but the `data` field, and gives where its bytes lie in `incoming`.
absl::StatusOr<Pieces> ParseAroundData(const Incoming& incoming,
                                       google::protobuf::Message& message);

// For a batch that there is no memory to parse. Its repeated field `number` holds messages, each of
// which holds one more. Parses it without the long fields of those innermost messages, and gives
// the positions of the elements that are long.
absl::StatusOr<std::vector<int>> ParseAbridged(const Incoming& incoming, int number,
                                               google::protobuf::Message& batch);

// The bytes of a serialised `message` that are not the contents of string or bytes fields. Only
// these can take much more memory once parsed.
int64_t StructureBytes(const Incoming& incoming, const google::protobuf::Message& message);

}  // namespace tensord::wire
