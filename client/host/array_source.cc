#include "client/host/array_source.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "client/host/zip.h"
#include "core/base/status_macros.h"
#include "core/formats/safetensors.h"

namespace tensord::host {
namespace {

using FilePointer = std::shared_ptr<const InputFile>;
using SourceOrError = absl::StatusOr<std::shared_ptr<ArraySource>>;

absl::StatusOr<ArraySource::OpenArray> OpenNpy(ByteStream stream,
                                               std::optional<ElementType> untyped) {
  TD_ASSIGN_OR_RETURN(StoredArray contents, ReadNpyHeader(stream, untyped));
  return ArraySource::OpenArray{std::move(contents), std::move(stream)};
}

class NpySource : public ArraySource {
 public:
  explicit NpySource(FilePointer file) : file_(std::move(file)) { AddKey(""); }

  absl::StatusOr<OpenArray> Open(size_t, std::optional<ElementType> untyped) override {
    return OpenNpy(file_->StreamFrom(0), untyped);
  }

 private:
  FilePointer file_;
};

class NpzSource : public ArraySource {
 public:
  static SourceOrError Of(FilePointer file) {
    auto source = std::make_shared<NpzSource>();
    source->file_ = std::move(file);
    TD_ASSIGN_OR_RETURN(source->zip_, ZipReader::Open(*source->file_));
    for (const std::string& name : source->zip_.Names()) {
      if (name.ends_with("/data.pkl")) {
        return absl::InvalidArgumentError(
            "it is a PyTorch checkpoint of pickled Python objects; save it as safetensors");
      }
      // The Finder's "Compress" adds a file of attributes for each member.
      if (name.ends_with(kSuffix) && !name.starts_with("__MACOSX/")) {
        source->AddKey(name.substr(0, name.size() - kSuffix.size()));
      }
    }
    return source;
  }

  absl::StatusOr<OpenArray> Open(size_t index, std::optional<ElementType> untyped) override {
    TD_ASSIGN_OR_RETURN(ByteStream member, zip_.OpenMember(keys()[index] + std::string(kSuffix)));
    return OpenNpy(std::move(member), untyped);
  }

 private:
  static constexpr std::string_view kSuffix = ".npy";

  FilePointer file_;
  ZipReader zip_;
};

class SafetensorsSource : public ArraySource {
 public:
  static SourceOrError Of(FilePointer file) {
    auto source = std::make_shared<SafetensorsSource>();
    TD_ASSIGN_OR_RETURN(
        source->entries_,
        ReadSafetensorsIndex(file->size(), std::bind_front(&InputFile::Read, file)));
    for (const SafetensorsEntry& entry : source->entries_) source->AddKey(entry.key);
    source->file_ = std::move(file);
    return source;
  }

  absl::StatusOr<OpenArray> Open(size_t index, std::optional<ElementType>) override {
    return OpenArray{{entries_[index].shape}, file_->StreamFrom(entries_[index].offset)};
  }

 private:
  FilePointer file_;
  std::vector<SafetensorsEntry> entries_;
};

// What is often passed for an array file, by its first bytes.
constexpr std::pair<std::string_view, const char*> kOtherFormats[] = {
    {"\x80", "it holds pickled Python objects, not numbers"},
    {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
    {"\x89HDF", "it is an HDF5 file, not a .npy, .npz or safetensors file"},
    {"version https://git-lfs", "it is a Git LFS pointer; fetch the file with `git lfs pull`"},
};

}  // namespace

SourceOrError ArraySource::Of(FilePointer file) {
  if (file->size() == 0) return absl::InvalidArgumentError("it is empty");
  std::string start(std::min<int64_t>(file->size(), 32), '\0');
  TD_RETURN_IF_ERROR(file->Read(0, std::as_writable_bytes(std::span(start))));
  if (start.starts_with(kNpyMagic) || kNpyMagic.starts_with(start)) {
    return std::make_shared<NpySource>(std::move(file));
  }
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) {
    return NpzSource::Of(std::move(file));
  }
  if (start.size() > 8 && start[8] == '{') return SafetensorsSource::Of(std::move(file));
  for (const auto& [magic, problem] : kOtherFormats) {
    if (start.starts_with(magic)) return absl::InvalidArgumentError(problem);
  }
  return absl::InvalidArgumentError("it is not a .npy, .npz or safetensors file");
}

}  // namespace tensord::host
