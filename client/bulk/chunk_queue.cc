#include "client/bulk/chunk_queue.h"

#include <algorithm>
#include <utility>

#include "proto/wire/protocol.h"

namespace tensord::client {

bool ChunkQueue::Add(std::shared_ptr<Transfer> transfer) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  const int64_t size = transfer->size();
  bytes_ += size;
  transfers_.push_back(std::move(transfer));
  size > wire::kChunkBytes ? changed_.notify_all() : changed_.notify_one();
  return true;
}

std::optional<Chunk> ChunkQueue::Take(int64_t most_bytes) {
  const std::lock_guard lock(mutex_);
  while (!transfers_.empty()) {
    Chunk chunk{transfers_.front(), front_offset_, transfers_.front()->size() - front_offset_};
    const bool wanted = !chunk.transfer->ended();
    if (wanted) chunk.size = std::min(chunk.size, most_bytes);
    bytes_ -= chunk.size;
    front_offset_ += chunk.size;
    if (front_offset_ == chunk.transfer->size()) {
      transfers_.pop_front();
      front_offset_ = 0;
    }
    if (wanted) return chunk;
  }
  return std::nullopt;
}

bool ChunkQueue::WaitForChunks() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closed_ || !transfers_.empty(); });
  return !transfers_.empty();
}

void ChunkQueue::WaitForChunks(std::chrono::milliseconds longest) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, longest, [&] { return closed_ || !transfers_.empty(); });
}

int64_t ChunkQueue::bytes() {
  const std::lock_guard lock(mutex_);
  return bytes_;
}

void ChunkQueue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

}  // namespace tensord::client
