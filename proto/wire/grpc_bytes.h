// Between the transport's messages and gRPC's buffers, without copying. For the two files that
// implement the transport on gRPC.
#pragma once

#include <grpcpp/impl/codegen/call_op_set.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <memory>
#include <utility>
#include <vector>

#include "proto/wire/transport.h"

namespace tensord::wire {

// For GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE: received bytes are then still in the cache when they are
// copied out.
inline constexpr int kMaxSocketReadBytes = 256 << 10;

// For GRPC_ARG_HTTP2_WRITE_BUFFER_SIZE: how much is gathered while more follows.
inline constexpr int kGatheredWriteBytes = 512 << 10;

inline grpc::WriteOptions WriteOptionsOf(const Outgoing& message) {
  return message.more_follows ? grpc::WriteOptions().set_buffer_hint() : grpc::WriteOptions();
}

inline grpc::ByteBuffer ToByteBuffer(Outgoing message) {
  using Owner = std::shared_ptr<const void>;
  grpc::Slice slices[2];
  size_t count = 0;
  if (!message.head.empty() || message.data.empty()) slices[count++] = grpc::Slice(message.head);
  if (!message.data.empty()) {
    slices[count++] = grpc::Slice(
        const_cast<std::byte*>(message.data.data()), message.data.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); },
        new Owner(std::move(message.owner)));
  }
  return {slices, count};
}

// Empties `buffer`.
inline Incoming FromByteBuffer(grpc::ByteBuffer& buffer) {
  auto slices = std::make_shared<std::vector<grpc::Slice>>();
  buffer.Dump(slices.get());
  buffer.Clear();
  Incoming message;
  message.pieces.reserve(slices->size());
  for (const grpc::Slice& slice : *slices) {
    message.pieces.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
  }
  message.owner = std::move(slices);
  return message;
}

}  // namespace tensord::wire
