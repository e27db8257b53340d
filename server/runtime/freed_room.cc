#include "server/runtime/freed_room.h"

namespace tensord::server {

FreedRoom FreedRoom::By(const Ending& ending, const Storages& of_all_devices) {
  FreedRoom room;
  for (const std::shared_ptr<Storage>& storage : of_all_devices) {
    const Tier tier = storage->tier();
    if (tier == Tier::kDevice || !IsFreed(*storage, ending)) continue;
    if (tier == Tier::kHost) room.host_bytes += storage->size();
    // A published file stays for as long as any tensor in it does.
    const std::shared_ptr<const Extent> extent = storage->extent();
    if (extent != nullptr && !extent->file()->is_durable()) {
      room.disk_bytes += SpillFile::SpaceFor(storage->size());
    }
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
