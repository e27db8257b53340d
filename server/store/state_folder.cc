// Writing to the state folder.
#include "server/store/state_folder.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "core/array/packing.h"
#include "core/base/status_macros.h"
#include "core/formats/safetensors.h"
#include "proto/wire/convert.h"
#include "server/compile/digest.h"
#include "server/store/file_io.h"
#include "server/store/random_text.h"

namespace tensord::server {
namespace {

// No client's text goes into a path.
std::string StemOf(const std::string& owner, const std::string& name) {
  return absl::StrCat(kPublishedFolder, "/", Digest({owner, name}));
}

// What safetensors cannot describe is there as plain bytes. The manifest has every true shape.
absl::StatusOr<std::string> HeaderFor(const std::vector<StateFolder::TensorToPublish>& tensors) {
  std::vector<SafetensorsEntry> entries;
  for (const auto& tensor : tensors) {
    const Shape& shape = *tensor.shape;
    const SafetensorsEntry plain = {.shape = shape};
    const bool fits =
        shape.layout().is_row_major() && !IsPacked(shape) && SafetensorsHeader({&plain, 1}).ok();
    // The format reserves this key.
    const std::string key = tensor.key == "__metadata__" ? tensor.key + RandomHex(64) : tensor.key;
    entries.push_back({key, fits ? shape : Shape(ElementType::kU8, {DeviceBytes(shape)})});
  }
  return SafetensorsHeader(entries);
}

}  // namespace

StateFolder::StateFolder(std::string path, FileDescriptor lock)
    : path_(std::move(path)),
      lock_(std::move(lock)),
      spill_file_(std::make_shared<SpillFile>(path_, space_)) {}

int64_t StateFolder::Room(DiskUse use) const {
  // For records, and for the file system's own needs.
  constexpr int64_t kSpareBytes = int64_t{16} << 20;
  // The disk's free space would then not grow as tensors go.
  if (!spill_file_->is_sparse()) return space_->Room(use);
  std::error_code error;
  const auto available = static_cast<int64_t>(std::filesystem::space(path_, error).available);
  return error ? space_->Room(use) : std::min(space_->Room(use), available - kSpareBytes);
}

std::string StateFolder::ManifestPath(const std::string& owner, const std::string& name) const {
  return absl::StrCat(path_, "/", StemOf(owner, name), kManifestSuffix);
}

absl::StatusOr<StateFolder::Draft> StateFolder::WriteDraft(
    const std::string& owner, const std::string& name,
    const std::vector<TensorToPublish>& tensors) {
  TD_ASSIGN_OR_RETURN(const std::string header_bytes, HeaderFor(tensors));
  int64_t total = std::ssize(header_bytes);
  for (const TensorToPublish& tensor : tensors) total += DeviceBytes(*tensor.shape);
  Sweep();
  TD_RETURN_IF_ERROR(space_->Take(total, DiskUse::kKeeping));
  Draft draft = {.file = std::make_shared<PublishedFile>(
                     path_, absl::StrCat(StemOf(owner, name), ".", RandomHex(64), kTensorsSuffix),
                     total, wastebasket_)};
  TD_RETURN_IF_ERROR(OpenFile(draft.file->path(), O_WRONLY | O_CREAT | O_EXCL).status());

  Extent header(draft.file, 0, std::ssize(header_bytes));
  TD_RETURN_IF_ERROR(header.Write([&](int64_t offset, std::span<std::byte> out) {
    std::ranges::copy(std::as_bytes(std::span(header_bytes)).subspan(offset, out.size()),
                      out.begin());
    return absl::OkStatus();
  }));
  draft.manifest.set_owner(owner);
  draft.manifest.set_name(name);
  *draft.manifest.mutable_header() = header.ToRecord();
  int64_t offset = header.size();
  for (const TensorToPublish& tensor : tensors) {
    const auto extent = std::make_shared<Extent>(draft.file, offset, DeviceBytes(*tensor.shape));
    TD_RETURN_IF_ERROR(extent->Write(tensor.read));
    offset += extent->size();
    state::Tensor& record = (*draft.manifest.mutable_tensors())[tensor.key];
    *record.mutable_shape() = wire::ToArrayProto(*tensor.shape);
    record.set_device(tensor.device);
    *record.mutable_bytes() = extent->ToRecord();
    draft.extents.push_back(extent);
  }
  TD_RETURN_IF_ERROR(Sync(draft.file->path()));
  TD_RETURN_IF_ERROR(Sync(absl::StrCat(path_, "/", kPublishedFolder)));
  return draft;
}

absl::Status StateFolder::Publish(const Draft& draft) {
  const std::string path = ManifestPath(draft.manifest.owner(), draft.manifest.name());
  absl::Status status = WriteRecord(path, draft.manifest);
  // If only the last step failed, the next daemon may find either manifest, and needs both files.
  state::Manifest found;
  draft.file->set_has_manifest(
      status.ok() || (ReadRecord(path, found).ok() && found.header().file() == draft.file->name()));
  return status;
}

absl::Status StateFolder::Unpublish(const std::string& owner, const std::string& name) {
  return RemoveFile(ManifestPath(owner, name));
}

absl::Status StateFolder::SaveSession(const state::Session& record) {
  TD_RETURN_IF_ERROR(Sync(spill_file_->path()));
  return WriteRecord(absl::StrCat(path_, "/", kSessionsFolder, "/",
                                  Digest({record.owner(), record.name()}), kSessionSuffix),
                     record);
}

absl::Status StateFolder::SaveRoll(const state::Roll& roll) {
  return WriteRecord(absl::StrCat(path_, "/", kRollFile), roll);
}

absl::Status StateFolder::RemoveRoll() { return RemoveFile(absl::StrCat(path_, "/", kRollFile)); }

void StateFolder::Sweep() {
  wastebasket_->Empty();
  spill_file_->Sweep();
}

void StateFolder::KeepEverything() {
  wastebasket_->Close();
  spill_file_->KeepEverything();
}

}  // namespace tensord::server
