// Bytes in the state folder that are checked whenever they are read.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "state.pb.h"

namespace tensord::server {

// A file that holds extents. They share it, and so keep it. Thread-safe.
class DataFile {
 public:
  // `name` is relative to the state folder.
  DataFile(const std::string& folder, std::string name)
      : name_(std::move(name)), path_(folder + "/" + name_) {}
  virtual ~DataFile() = default;

  const std::string& name() const { return name_; }
  const std::string& path() const { return path_; }
  // Whether a tensor keeps its extent here when it returns to its device.
  virtual bool is_durable() const = 0;

  // An error if it has been set aside.
  virtual absl::Status health() const { return {}; }
  virtual void ReportDamage(const absl::Status& damage) = 0;
  // Called as an extent goes, on any thread. It does not wait for the disk.
  virtual void Release(int64_t /*offset*/, int64_t /*size*/) {}

 private:
  const std::string name_;
  const std::string path_;
};

// It is written once. From then on it is constant, and thread-safe. Reading and writing block.
class Extent {
 public:
  // Fills `out` from this offset of what is being written.
  using Source = absl::FunctionRef<absl::Status(int64_t offset, std::span<std::byte> out)>;

  // Each checksum covers this much.
  static constexpr int64_t kChunkBytes = int64_t{1} << 20;
  // The most that one call of a Source is asked for.
  static constexpr int64_t kPieceBytes = 4 * kChunkBytes;

  Extent(std::shared_ptr<DataFile> file, int64_t offset, int64_t size,
         std::vector<uint64_t> checksums = {})
      : file_(std::move(file)), offset_(offset), size_(size), checksums_(std::move(checksums)) {}
  Extent(const Extent&) = delete;
  Extent& operator=(const Extent&) = delete;
  ~Extent() { file_->Release(offset_, size_); }

  const std::shared_ptr<DataFile>& file() const { return file_; }
  int64_t size() const { return size_; }
  state::Extent ToRecord() const;

  // Does not sync the file.
  absl::Status Write(Source source);
  // Fails with DATA_LOSS unless the bytes are those that were written. No others reach `out`.
  absl::Status Read(int64_t offset, std::span<std::byte> out) const;

 private:
  absl::Status ReadChunks(int64_t offset, std::span<std::byte> out) const;

  const std::shared_ptr<DataFile> file_;
  const int64_t offset_;
  const int64_t size_;
  std::vector<uint64_t> checksums_;
};

}  // namespace tensord::server
