// The transfers of one direction, cut into chunks for whichever connection is free.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "client/bulk/transfer.h"

namespace tensord::client {

struct Chunk {
  std::shared_ptr<Transfer> transfer;
  int64_t offset = 0;
  int64_t size = 0;
};

// First in, first out. Thread-safe.
class ChunkQueue {
 public:
  // False if the queue is closed.
  bool Add(std::shared_ptr<Transfer> transfer);
  // Passes over transfers that have ended.
  std::optional<Chunk> Take(int64_t most_bytes);
  // False once the queue is closed and empty.
  bool WaitForChunks();
  void WaitForChunks(std::chrono::milliseconds longest);
  int64_t bytes();

  void Close();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Transfer>> transfers_;
  int64_t front_offset_ = 0;
  int64_t bytes_ = 0;
  bool closed_ = false;
};

}  // namespace tensord::client
