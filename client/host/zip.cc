#include "client/host/zip.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <limits>

#include "core/base/status_macros.h"

namespace tensord::host {
namespace {

absl::Status ZipError(absl::string_view what, zip_error_t* error) {
  return absl::InvalidArgumentError(absl::StrCat(what, ": ", zip_error_strerror(error)));
}

// Null if it fails.
zip_source_t* ZipSourceOf(const InputFile& file, zip_error_t* error) {
  if (!file.descriptor().valid()) {
    return zip_source_buffer_create(file.piped().data(), file.size(), /*freep=*/0, error);
  }
  const int copy = fcntl(file.descriptor().get(), F_DUPFD_CLOEXEC, 0);
  std::FILE* stream = fdopen(copy, "rb");
  if (stream == nullptr) {
    zip_error_set(error, ZIP_ER_OPEN, errno);
    close(copy);
    return nullptr;
  }
  zip_source_t* source = zip_source_filep_create(stream, 0, file.size(), error);
  if (source == nullptr) std::fclose(stream);
  return source;
}

absl::Status ReadZipMember(zip_file_t* member, std::span<std::byte> out, bool is_last) {
  const zip_int64_t count = zip_fread(member, out.data(), out.size());
  // The checksum is compared only when a read meets the end.
  std::byte beyond;
  const zip_int64_t surplus = count >= 0 && is_last ? zip_fread(member, &beyond, 1) : 0;
  if (count < 0 || surplus < 0) return ZipError("it is damaged", zip_file_get_error(member));
  if (count == std::ssize(out) && surplus == 0) return {};
  return absl::InvalidArgumentError("it is truncated or damaged: the archive misstates its size");
}

bool AddZipMember(zip_t* archive, const ZipMember& member) {
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::string_view part : member.parts) {
    if (part.empty()) continue;
    fragments.push_back(
        {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(part.data())), part.size()});
  }
  zip_source_t* source =
      zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), /*freep=*/0);
  if (source == nullptr) return false;
  const zip_int64_t index = zip_file_add(archive, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
}

}  // namespace

absl::StatusOr<ZipReader> ZipReader::Open(const InputFile& file) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, decltype(&zip_error_fini)> finish(&error, zip_error_fini);
  zip_source_t* source = ZipSourceOf(file, &error);
  zip_t* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive == nullptr) {
    zip_source_free(source);
    return ZipError("it is a truncated or damaged .npz file", &error);
  }
  ZipReader reader;
  reader.archive_.reset(archive, zip_discard);
  return reader;
}

std::vector<std::string> ZipReader::Names() const {
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    if (const char* name = zip_get_name(archive_.get(), i, 0)) names.emplace_back(name);
  }
  return names;
}

absl::StatusOr<ByteStream> ZipReader::OpenMember(const std::string& name) const {
  zip_t* archive = archive_.get();
  zip_stat_t info;
  zip_file_t* opened = zip_stat(archive, name.c_str(), 0, &info) == 0
                           ? zip_fopen_index(archive, info.index, 0)
                           : nullptr;
  if (opened == nullptr) return ZipError("it cannot be unpacked", zip_get_error(archive));
  const std::shared_ptr<zip_file_t> member(opened, zip_fclose);
  const int64_t size = std::min<uint64_t>(info.size, std::numeric_limits<int64_t>::max());
  return ByteStream(size, [member, size](int64_t offset, std::span<std::byte> out) {
    return ReadZipMember(member.get(), out, offset + std::ssize(out) == size);
  });
}

absl::Status WriteZip(const std::string& path, const std::vector<ZipMember>& members) {
  // libzip would delete an archive of no members. That is the 22 bytes of its closing record.
  const std::string no_members = std::string("PK\5\6") + std::string(18, '\0');
  // Also for other archives, this checks that the path can be written.
  TD_ASSIGN_OR_RETURN(PendingFile empty, PendingFile::Write(path, {no_members}));
  if (members.empty()) return empty.Commit();

  int code = 0;
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code);
  if (archive == nullptr) return FileError("write", path);
  const auto add = [&](const ZipMember& member) { return AddZipMember(archive, member); };
  if (std::ranges::all_of(members, add) && zip_close(archive) == 0) return {};
  absl::Status failure =
      absl::UnavailableError(absl::StrCat("cannot write '", path, "': ", zip_strerror(archive)));
  zip_discard(archive);
  return failure;
}

}  // namespace tensord::host
