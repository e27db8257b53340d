// What the daemon keeps on disk. docs/state.md describes the files.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "server/store/published_file.h"
#include "server/store/spill_file.h"
#include "state.pb.h"
#include "tensord/shape.h"

namespace tensord::server {

// The extents that a record refers to. It keeps their bytes from being freed.
class RecordExtents {
 public:
  // By file, offset and size.
  using Key = std::tuple<std::string, int64_t, int64_t>;
  // An error if its file is missing or damaged.
  using Found = absl::StatusOr<std::shared_ptr<const Extent>>;

  static Key KeyOf(const state::Extent& record) {
    return {record.file(), record.offset(), record.size()};
  }

  void Add(const state::Extent& record, Found extent) {
    extents_.emplace(KeyOf(record), std::move(extent));
  }
  const Found& Find(const state::Extent& record) const { return extents_.at(KeyOf(record)); }

 private:
  std::map<Key, Found> extents_;
};

// What an earlier daemon left for one owner.
struct Inheritance {
  struct Name {
    state::Manifest manifest;
    RecordExtents extents;
    std::shared_ptr<PublishedFile> file;
  };
  struct Session {
    state::Session record;
    RecordExtents extents;
    std::string path;  // Of the record.
  };

  std::vector<Name> names;
  std::vector<Session> sessions;
};

// Only one daemon has a folder open at a time. Thread-safe. All that touches the disk blocks.
class StateFolder {
 public:
  // What it held when it was opened.
  struct Contents {
    std::map<std::string, Inheritance> by_owner;
    // Why each of these sessions was not saved, by its name.
    std::map<std::string, std::string> unsaved;
  };

  struct TensorToPublish {
    std::string key;
    const Shape* shape;
    std::string device;
    // Of the bytes as they are on the device.
    std::function<absl::Status(int64_t offset, std::span<std::byte> out)> read;
  };
  // A file that is whole and on disk, but that no manifest names yet.
  struct Draft {
    state::Manifest manifest;
    std::shared_ptr<PublishedFile> file;
    std::vector<std::shared_ptr<const Extent>> extents;  // For each tensor.
  };

  // Makes the folder if need be. Damaged files are set aside, and those of unfinished writes
  // removed. A limit of zero follows the free space.
  static absl::StatusOr<std::unique_ptr<StateFolder>> Open(const std::string& path,
                                                           int64_t limit_bytes, Contents& contents);

  const DiskSpace& space() const { return *space_; }
  // What both the limit and the disk itself leave.
  int64_t Room(DiskUse use) const;
  // The size of all tenants' names, which their stores keep up to date.
  std::atomic<int64_t>& named_bytes() { return named_bytes_; }
  SpillFile& spill_file() const { return *spill_file_; }

  absl::StatusOr<Draft> WriteDraft(const std::string& owner, const std::string& name,
                                   const std::vector<TensorToPublish>& tensors);
  // The draft replaces whatever the name had. Calls for one name must not overlap.
  absl::Status Publish(const Draft& draft);
  absl::Status Unpublish(const std::string& owner, const std::string& name);

  // Its tensors have been written.
  absl::Status SaveSession(const state::Session& record);
  absl::Status SaveRoll(const state::Roll& roll);
  // Call it before any saved session is taken up, since the roll would call that one unsaved.
  absl::Status RemoveRoll();

  // Gives back the space of what is no longer used.
  void Sweep();
  // For a daemon that is stopping: from now on no tensor's bytes are freed.
  void KeepEverything();

 private:
  class Reader;

  StateFolder(std::string path, FileDescriptor lock);
  std::string ManifestPath(const std::string& owner, const std::string& name) const;

  const std::string path_;
  const FileDescriptor lock_;
  const std::shared_ptr<DiskSpace> space_ = std::make_shared<DiskSpace>();
  const std::shared_ptr<Wastebasket> wastebasket_ = std::make_shared<Wastebasket>(space_);
  const std::shared_ptr<SpillFile> spill_file_;
  std::atomic<int64_t> named_bytes_ = 0;
};

// The names of the folder's files.
inline constexpr char kPublishedFolder[] = "published";
inline constexpr char kSessionsFolder[] = "sessions";
inline constexpr char kManifestSuffix[] = ".manifest";
inline constexpr char kTensorsSuffix[] = ".safetensors";
inline constexpr char kSessionSuffix[] = ".session";
inline constexpr char kRollFile[] = "sessions/roll";

}  // namespace tensord::server
