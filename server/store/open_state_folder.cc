// Opening the state folder, and reading what an earlier daemon left there.
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/store/file_io.h"
#include "server/store/state_folder.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSubfolders[] = {kPublishedFolder, kSessionsFolder, "damaged"};

absl::Status MakeFolder(const std::string& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) return DiskError("make", path);
  return {};
}

absl::StatusOr<FileDescriptor> LockFolder(const std::string& folder) {
  std::error_code ignored;  // Making the folder itself then fails, and says why.
  fs::create_directories(fs::path(folder).parent_path(), ignored);
  TD_RETURN_IF_ERROR(MakeFolder(folder));
  TD_ASSIGN_OR_RETURN(FileDescriptor lock, OpenFile(folder + "/lock", O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return DiskError("lock", folder);
  return absl::FailedPreconditionError("another daemon is using it, or is still saving to it");
}

absl::Status CheckVersion(const std::string& folder) {
  const std::string path = folder + "/version";
  if (!fs::exists(path)) {
    // The daemon removes files from these.
    for (const char* name : kSubfolders) {
      if (!fs::exists(fs::path(folder) / name)) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "it has '", name, "' but no 'version', so it may belong to another program"));
    }
    return ReplaceFile(path, absl::StrCat(kStateVersion, "\n"));
  }
  TD_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(path));
  uint32_t version = 0;
  if (!absl::SimpleAtoi(text, &version) || version == 0) return Damaged(path, "it holds no number");
  if (version == kStateVersion) return {};
  return absl::FailedPreconditionError(absl::StrFormat(
      "it has version %d, from a newer daemon; this one reads version %d", version, kStateVersion));
}

}  // namespace

class StateFolder::Reader {
 public:
  Reader(StateFolder& folder, Contents& contents) : folder_(folder), contents_(contents) {}

  absl::Status Read() {
    for (const char* name : kSubfolders) {
      TD_RETURN_IF_ERROR(MakeFolder(PathOf(name)));
      chmod(PathOf(name).c_str(), S_IRWXU);  // A volume's driver may have opened it to a group.
    }
    for (const char* name : {kPublishedFolder, kSessionsFolder}) {
      for (const fs::path& path : List(name, kUnfinishedSuffix)) fs::remove(path);
    }
    // Those that no record turns out to name are removed after this reader has gone.
    for (const fs::path& path : List(kPublishedFolder, kTensorsSuffix)) {
      const std::string name = kPublishedFolder / path.filename();
      const auto bytes = static_cast<int64_t>(fs::file_size(path));
      folder_.space_->Add(bytes);
      files_[name] =
          std::make_shared<PublishedFile>(folder_.path_, name, bytes, folder_.wastebasket_);
    }
    for (const fs::path& path : List(kPublishedFolder, kManifestSuffix)) {
      TD_RETURN_IF_ERROR(SetAsideIfDamaged(path, ReadName(path)));
    }
    if (const std::string roll = PathOf(kRollFile); fs::exists(roll)) {
      TD_RETURN_IF_ERROR(SetAsideIfDamaged(roll, ReadRoll(roll)));
    }
    for (const fs::path& path : List(kSessionsFolder, kSessionSuffix)) {
      TD_RETURN_IF_ERROR(SetAsideIfDamaged(path, ReadSession(path)));
    }
    TD_RETURN_IF_ERROR(folder_.spill_file_->FinishOpening());
    return Sync(folder_.path_);
  }

 private:
  using Found = RecordExtents::Found;

  std::string PathOf(const std::string& name) const { return folder_.path_ + "/" + name; }

  std::vector<fs::path> List(const char* subfolder, const char* suffix) const {
    std::vector<fs::path> paths;
    for (const fs::directory_entry& entry : fs::directory_iterator(PathOf(subfolder))) {
      if (entry.path().extension() == suffix) paths.push_back(entry.path());
    }
    return paths;
  }

  // Any other error may pass, so it keeps the daemon from starting.
  absl::Status SetAsideIfDamaged(const fs::path& record, const absl::Status& status) {
    if (!absl::IsDataLoss(status)) return status;
    SetAside(folder_.path_, record, status);
    const std::string stem = (kPublishedFolder / record.stem()).string() + ".";
    for (auto file = files_.lower_bound(stem);
         file != files_.end() && file->first.starts_with(stem); ++file) {
      file->second->ReportDamage(status);
    }
    return {};
  }

  // Records that share bytes share one Extent.
  const Found& Adopt(const state::Extent& record) {
    const auto [entry, is_new] = extents_.try_emplace(RecordExtents::KeyOf(record));
    if (is_new) entry->second = NewExtent(record);
    return entry->second;
  }

  Found NewExtent(const state::Extent& record) {
    const std::string path = PathOf(record.file());
    if (record.offset() < 0 || record.size() < 0 ||
        record.checksums_size() !=
            (record.size() + Extent::kChunkBytes - 1) / Extent::kChunkBytes) {
      return Damaged(path, "a record describes it wrongly");
    }
    std::shared_ptr<DataFile> file = folder_.spill_file_;
    if (record.file() == SpillFile::kName) {
      folder_.spill_file_->Reserve(record.offset(), record.size());
    } else if (const auto found = files_.find(record.file()); found == files_.end()) {
      return Damaged(path, "it is missing");
    } else if (record.size() > found->second->bytes() - record.offset()) {
      return Damaged(path, "it ends too soon");
    } else {
      file = found->second;
    }
    return std::make_shared<const Extent>(
        file, record.offset(), record.size(),
        std::vector<uint64_t>(record.checksums().begin(), record.checksums().end()));
  }

  // The tensors are checked when they are read.
  absl::Status ReadName(const std::string& path) {
    Inheritance::Name name;
    TD_RETURN_IF_ERROR(ReadRecord(path, name.manifest));
    absl::Status status = ReadHeader(name.manifest.header());
    for (const auto& [key, tensor] : name.manifest.tensors()) {
      status.Update(Adopt(tensor.bytes()).status());
      name.extents.Add(tensor.bytes(), Adopt(tensor.bytes()));
    }
    if (!status.ok()) {
      return {status.code(), absl::StrCat(wire::Quoted(name.manifest.name()), " of ",
                                          name.manifest.owner(), ": ", status.message())};
    }
    name.file = files_.at(name.manifest.header().file());
    name.file->set_has_manifest(true);
    contents_.by_owner[name.manifest.owner()].names.push_back(std::move(name));
    return {};
  }

  absl::Status ReadHeader(const state::Extent& record) {
    TD_ASSIGN_OR_RETURN(const auto header, Adopt(record));
    std::vector<std::byte> bytes(header->size());
    return header->Read(0, bytes);
  }

  absl::Status ReadRoll(const std::string& path) {
    state::Roll roll;
    TD_RETURN_IF_ERROR(ReadRecord(path, roll));
    for (const auto& [name, reason] : roll.reasons()) contents_.unsaved[name] = reason;
    return {};
  }

  absl::Status ReadSession(const std::string& path) {
    Inheritance::Session session = {.path = path};
    TD_RETURN_IF_ERROR(ReadRecord(path, session.record));
    const auto adopt = [&](const state::Tensor& tensor) {
      if (tensor.has_bytes()) session.extents.Add(tensor.bytes(), Adopt(tensor.bytes()));
    };
    for (const state::Session::Handle& handle : session.record.handles()) adopt(handle.tensor());
    for (const state::Session::Request& request : session.record.requests())
      adopt(request.partial());
    for (const auto& [id, tensor] : session.record.downloads()) adopt(tensor);
    contents_.unsaved.erase(session.record.name());
    contents_.by_owner[session.record.owner()].sessions.push_back(std::move(session));
    return {};
  }

  StateFolder& folder_;
  Contents& contents_;
  std::map<std::string, std::shared_ptr<PublishedFile>> files_;
  std::map<RecordExtents::Key, Found> extents_;
};

absl::StatusOr<std::unique_ptr<StateFolder>> StateFolder::Open(const std::string& path,
                                                               int64_t limit_bytes,
                                                               Contents& contents) {
  const auto open = [&]() -> absl::StatusOr<std::unique_ptr<StateFolder>> {
    const std::string whole_path = fs::absolute(path);
    TD_ASSIGN_OR_RETURN(FileDescriptor lock, LockFolder(whole_path));
    TD_RETURN_IF_ERROR(CheckVersion(whole_path));
    std::unique_ptr<StateFolder> folder(new StateFolder(whole_path, std::move(lock)));
    TD_RETURN_IF_ERROR(Reader(*folder, contents).Read());
    folder->Sweep();
    // The rest of the machine needs some of the disk too.
    const int64_t all =
        static_cast<int64_t>(fs::space(whole_path).available) + folder->space().used();
    folder->space_->set_limit(limit_bytes > 0 ? limit_bytes : all / 5 * 4);
    return folder;
  };
  absl::Status failure;
  try {
    auto folder = open();
    if (folder.ok()) return folder;
    failure = folder.status();
  } catch (const fs::filesystem_error& error) {
    failure = absl::FailedPreconditionError(wire::Printable(error.what()));
  }
  return absl::Status(failure.code(),
                      absl::StrCat("--state-dir ", wire::Quoted(path), ": ", failure.message()));
}

}  // namespace tensord::server
