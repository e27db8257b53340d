#include "tensord/array_file.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <deque>

#include "client/host/array_source.h"
#include "client/host/keys.h"
#include "client/host/zip.h"
#include "core/base/status_macros.h"
#include "core/formats/safetensors.h"
#include "proto/wire/protocol.h"

namespace tensord {
namespace host {
namespace {

absl::Status InFile(const std::string& path, std::string_view key, const absl::Status& error) {
  return {error.code(),
          absl::StrCat("'", path, "'", key.empty() ? "" : ", array " + wire::Quoted(key), ": ",
                       error.message())};
}

absl::StatusOr<ArraySource::OpenArray> OpenChecked(ArraySource& source, size_t index,
                                                   std::optional<ElementType> untyped) {
  constexpr int64_t kMaxFileRank = 64;  // As in NumPy.
  TD_ASSIGN_OR_RETURN(ArraySource::OpenArray array, source.Open(index, untyped));
  const int64_t rank = array.contents.shape.rank();
  if (rank <= kMaxFileRank) return array;
  return absl::InvalidArgumentError(
      absl::StrCat("it has ", rank, " dimensions, and at most ", kMaxFileRank, " are possible"));
}

// Calls `use` on the open array, and gives its result.
template <typename T, typename Use>
Result<T> WithArray(const std::string& path, ArraySource& source, std::string_view key,
                    std::optional<ElementType> untyped, Use use) {
  const std::optional<size_t> index = source.IndexOf(key);
  if (!index) {
    return Status(StatusCode::kNotFound,
                  absl::StrCat("'", path, "' has no array ", wire::Quoted(key), "; it holds ",
                               ListKeys(source.keys())));
  }
  const std::lock_guard lock(source.mutex());
  absl::StatusOr<ArraySource::OpenArray> array = OpenChecked(source, *index, untyped);
  absl::StatusOr<T> result = array.ok() ? use(*array) : array.status();
  if (!result.ok()) return FromAbsl(InFile(path, key, result.status()));
  return *std::move(result);
}

absl::StatusOr<NamedLiterals> InRowMajorOrder(NamedLiterals literals) {
  for (auto& [key, literal] : literals) {
    TD_ASSIGN_OR_RETURN(literal, literal.WithLayout(Layout::RowMajor(literal.shape().rank())));
  }
  return literals;
}

absl::Status WriteWhole(const std::string& path, const std::vector<std::string_view>& parts) {
  TD_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Write(path, parts));
  return file.Commit();
}

absl::Status WriteNpz(const std::string& path, const NamedLiterals& given) {
  TD_ASSIGN_OR_RETURN(const NamedLiterals literals, InRowMajorOrder(given));
  std::deque<std::string> headers;
  std::vector<ZipMember> members;
  for (const auto& [key, literal] : literals) {
    headers.push_back(NpyHeader(literal.shape()));
    members.push_back({key + ".npy", {headers.back(), AsText(literal.bytes())}});
  }
  return WriteZip(path, members);
}

absl::Status WriteSafetensors(const std::string& path, const NamedLiterals& given) {
  TD_ASSIGN_OR_RETURN(const NamedLiterals literals, InRowMajorOrder(given));
  std::vector<SafetensorsEntry> entries;
  for (const auto& [key, literal] : literals) entries.push_back({key, literal.shape()});
  // The format allows no gaps, so only this order aligns every tensor.
  std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) {
    return std::pair(-ByteWidth(entry.shape.element_type()), std::string_view(entry.key));
  });
  const absl::StatusOr<std::string> header = SafetensorsHeader(entries);
  if (!header.ok()) return InFile(path, "", header.status());
  std::vector<std::string_view> parts = {*header};
  for (const SafetensorsEntry& entry : entries) {
    parts.push_back(AsText(literals.at(entry.key).bytes()));
  }
  return WriteWhole(path, parts);
}

}  // namespace
}  // namespace host

Result<ArrayFile> ArrayFile::Open(const std::string& path) {
  const auto file = host::InputFile::Open(path);
  if (!file.ok()) return FromAbsl(file.status());
  const auto source = host::ArraySource::Of(*file);
  if (!source.ok()) return FromAbsl(host::InFile(path, "", source.status()));
  return ArrayFile(path, *source);
}

const std::vector<std::string>& ArrayFile::keys() const { return source_->keys(); }

Result<Shape> ArrayFile::ShapeOf(std::string_view key, std::optional<ElementType> untyped) const {
  return host::WithArray<Shape>(path_, *source_, key, untyped, [](const auto& array) {
    const Shape& stored = array.contents.shape;
    return absl::StatusOr<Shape>(Shape(stored.element_type(), stored.dims()));
  });
}

Result<Literal> ArrayFile::Read(std::string_view key, std::optional<ElementType> untyped) const {
  return host::WithArray<Literal>(path_, *source_, key, untyped, [](auto& array) {
    return host::ReadElements(array.elements, array.contents);
  });
}

Result<Literal> LoadNpy(const std::string& path, std::optional<ElementType> untyped) {
  const Result<ArrayFile> file = ArrayFile::Open(path);
  if (!file.ok()) return file.status();
  if (file->keys() == std::vector<std::string>{""}) return file->Read("", untyped);
  return Status(StatusCode::kInvalidArgument,
                absl::StrCat("'", path, "' is not a .npy file; it holds ",
                             host::ListKeys(file->keys()), ", which LoadArrays reads"));
}

Result<NamedLiterals> LoadArrays(const std::string& path, std::optional<ElementType> untyped) {
  const Result<ArrayFile> file = ArrayFile::Open(path);
  if (!file.ok()) return file.status();
  NamedLiterals literals;
  for (const std::string& key : file->keys()) {
    Result<Literal> literal = file->Read(key, untyped);
    if (!literal.ok()) return literal.status();
    literals[key] = *std::move(literal);
  }
  return literals;
}

Status SaveNpy(const std::string& path, const Literal& literal) {
  const Result<Literal> saved = literal.WithLayout(Layout::RowMajor(literal.shape().rank()));
  if (!saved.ok()) return saved.status();
  return FromAbsl(
      host::WriteWhole(path, {host::NpyHeader(saved->shape()), host::AsText(saved->bytes())}));
}

Status SaveNpz(const std::string& path, const NamedLiterals& literals) {
  return FromAbsl(host::WriteNpz(path, literals));
}

Status SaveSafetensors(const std::string& path, const NamedLiterals& literals) {
  return FromAbsl(host::WriteSafetensors(path, literals));
}

}  // namespace tensord
