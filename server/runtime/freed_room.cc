#include "server/runtime/freed_room.h"

#include <absl/container/flat_hash_map.h>

namespace tensord::server {

FreedRoom FreedRoom::By(const Ending& ending, const Storages& of_all_devices) {
  FreedRoom room;
  // A published file stays for as long as a name or any tensor in it does.
  absl::flat_hash_map<std::shared_ptr<DataFile>, bool> is_file_freed;
  for (const std::shared_ptr<Storage>& storage : of_all_devices) {
    const bool is_freed = IsFreed(*storage, ending);
    if (is_freed && storage->tier() == Tier::kHost) room.host_bytes += storage->size();
    const std::shared_ptr<const Extent> extent = storage->extent();
    if (extent == nullptr) continue;
    if (extent->file()->is_durable()) {
      is_file_freed.try_emplace(extent->file(), true).first->second &= is_freed;
    } else if (is_freed) {
      room.disk_bytes += SpillFile::SpaceFor(storage->size());
    }
  }
  for (const auto& [file, is_freed] : is_file_freed) {
    const auto& published = dynamic_cast<const PublishedFile&>(*file);
    if (is_freed && !published.has_manifest()) room.disk_bytes += published.bytes();
  }
  return room;
}

Shortage ShortageInFolder(StateFolder& folder, int64_t bytes,
                          const std::function<Storages()>& list_all_storages) {
  folder.Sweep();
  const int64_t missing = bytes - folder.Room(DiskUse::kKeeping);
  if (missing <= 0) return {};
  return {.what = "room in the state folder",
          .makes_room = [missing, storages = list_all_storages()](const Ending& ending) {
            return FreedRoom::By(ending, storages).disk_bytes >= missing;
          }};
}

}  // namespace tensord::server
