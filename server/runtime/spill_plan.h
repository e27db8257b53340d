// Which tensors leave a device that is short of memory, and where they go.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "server/runtime/freed_room.h"
#include "server/runtime/storage.h"
#include "server/store/state_folder.h"

namespace tensord::server {

// Where one device's tensors can go. Either may be null.
struct SpillPlaces {
  std::shared_ptr<HostMemory> host;
  StateFolder* disk = nullptr;
  // The storages of all devices, which share those places.
  std::function<Storages()> list_all_storages;
  // For a CPU device: where GPUs spill to, which takes from its own memory.
  std::shared_ptr<HostMemory> lent_to_gpus;
};

// A view of one device's storages at one moment, for one request. Not thread-safe.
class SpillPlan {
 public:
  // The request's own `inputs` stay. They are sorted.
  SpillPlan(const StorageList& storages, SessionHoldings& asker, const backends::Device& device,
            const std::vector<std::shared_ptr<Storage>>& inputs, SpillPlaces places);

  // The bytes of the device that can be freed: at once; when other sessions' running work has
  // ended; and after `ending` too.
  int64_t free_now() const { return free_now_; }
  int64_t free_later() const { return free_later_; }
  int64_t FreeAfter(const Ending& ending, const Storages& of_all_devices) const;

  // Spills about `bytes`: first those of absent sessions, then of the sessions that have been idle
  // longest, each one's least recently used first. Blocks. A place that fails is logged, and set to
  // null in the result.
  SpillPlaces Spill(int64_t bytes, const std::atomic<bool>& is_cancelled);

 private:
  struct Candidate {
    std::shared_ptr<Storage> storage;
    std::pair<Clock::time_point, Clock::time_point> rank;  // The lowest goes first.
    bool is_busy = false;
    int64_t frees = 0;  // Of the device.
    bool is_on_host = false;
  };

  static Candidate Rank(std::shared_ptr<Storage> storage, const SessionHoldings& asker,
                        Clock::time_point now);

  int64_t HostRoom() const;
  int64_t DiskRoom() const;
  // The size of the `wanted` that find a place, given some more room.
  int64_t CountPlaceable(absl::FunctionRef<bool(const Candidate&)> wanted,
                         FreedRoom more = {}) const;
  // Moves lower ranks from the host to the disk, until the host has room for `candidate`.
  void MakeRoomOnHost(const Candidate& candidate);
  bool MoveToHost(Storage& storage);
  bool MoveToDisk(const Candidate& candidate);

  SpillPlaces places_;
  // By rank. For a CPU device, the first includes what GPUs have spilled into its memory.
  std::vector<Candidate> on_device_;
  std::vector<Candidate> on_host_;
  size_t next_on_host_ = 0;
  int64_t free_now_ = 0;
  int64_t free_later_ = 0;
  int64_t others_scratch_bytes_ = 0;  // Less all that the asker's own running work holds.
};

}  // namespace tensord::server
