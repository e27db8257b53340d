// The room for tensors that ending sessions would give back.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "server/runtime/reclaimer.h"
#include "server/runtime/storage.h"
#include "server/store/state_folder.h"

namespace tensord::server {

using Storages = std::vector<std::shared_ptr<Storage>>;

inline bool IsFreed(const Storage& storage, const Ending& ending) {
  return ending.Frees(&storage, storage.owner()->session());
}

// Of the places that all devices share.
struct FreedRoom {
  static FreedRoom By(const Ending& ending, const Storages& of_all_devices);

  int64_t host_bytes = 0;
  int64_t disk_bytes = 0;
};

// What the folder lacks to take `bytes` more, of names or of saved sessions.
Shortage ShortageInFolder(StateFolder& folder, int64_t bytes,
                          const std::function<Storages()>& list_all_storages);

}  // namespace tensord::server
