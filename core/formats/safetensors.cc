#include "core/formats/safetensors.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <string_view>
#include <tuple>
#include <utility>

#include "core/base/status_macros.h"

namespace tensord {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kSafetensorsPrefixBytes = sizeof(uint64_t);
constexpr char kSafetensorsMetadataKey[] = "__metadata__";
constexpr uint64_t kMaxSafetensorsHeaderBytes = uint64_t{32} << 20;

constexpr std::pair<std::string_view, ElementType> kSafetensorsTypes[] = {
    {"BOOL", ElementType::kPred},
    {"I8", ElementType::kS8},
    {"I16", ElementType::kS16},
    {"I32", ElementType::kS32},
    {"I64", ElementType::kS64},
    {"U8", ElementType::kU8},
    {"U16", ElementType::kU16},
    {"U32", ElementType::kU32},
    {"U64", ElementType::kU64},
    {"F16", ElementType::kF16},
    {"BF16", ElementType::kBF16},
    {"F32", ElementType::kF32},
    {"F64", ElementType::kF64},
    {"C64", ElementType::kC64},
    {"F8_E4M3", ElementType::kF8E4M3FN},
    {"F8_E5M2", ElementType::kF8E5M2},
    {"F8_E8M0", ElementType::kF8E8M0FNU},
    {"F8_E4M3FNUZ", ElementType::kF8E4M3FNUZ},
    {"F8_E5M2FNUZ", ElementType::kF8E5M2FNUZ},
};

std::string QuotedKey(const std::string& text) {
  return absl::StrCat("'", absl::Utf8SafeCEscape(text.substr(0, 200)), "'");
}

absl::Status InTensor(const std::string& key, const absl::Status& error) {
  return {error.code(), absl::StrCat("tensor ", QuotedKey(key), ": ", error.message())};
}

absl::StatusOr<ElementType> ReadDtype(const nlohmann::json& tensor) {
  const auto dtype = tensor.find("dtype");
  if (dtype == tensor.end() || !dtype->is_string()) {
    return absl::InvalidArgumentError("expected a string for `dtype`");
  }
  const auto& name = dtype->get_ref<const std::string&>();
  for (const auto& [known, type] : kSafetensorsTypes) {
    if (known == name) return type;
  }
  return absl::UnimplementedError(absl::StrCat("dtype ", QuotedKey(name), " is not supported"));
}

absl::StatusOr<Dims> ReadSizes(const nlohmann::json& tensor, const char* field) {
  const auto is_size = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  const auto list = tensor.find(field);
  if (list == tensor.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return absl::InvalidArgumentError(absl::StrCat("expected a list of sizes for `", field, "`"));
  }
  return list->get<Dims>();
}

absl::StatusOr<SafetensorsEntry> ReadEntry(const std::string& key, const nlohmann::json& tensor,
                                           int64_t data_start, int64_t file_bytes) {
  TD_ASSIGN_OR_RETURN(const ElementType type, ReadDtype(tensor));
  TD_ASSIGN_OR_RETURN(const Dims dims, ReadSizes(tensor, "shape"));
  TD_ASSIGN_OR_RETURN(const Dims range, ReadSizes(tensor, "data_offsets"));
  const Shape shape(type, dims);
  TD_RETURN_IF_ERROR(shape.Validate());
  if (range.size() != 2 || range[1] - range[0] != shape.byte_size()) {
    return absl::InvalidArgumentError(absl::StrFormat("`data_offsets` must span the %d bytes of %s",
                                                      shape.byte_size(), shape.ToString()));
  }
  if (range[1] > file_bytes - data_start) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the file is truncated: the tensor ends at byte %d of the data, but the file "
        "holds only %d",
        range[1], file_bytes - data_start));
  }
  return SafetensorsEntry{key, shape, data_start + range[0]};
}

absl::StatusOr<std::string> ReadSafetensorsHeader(int64_t file_bytes, const ReadAt& read) {
  uint64_t length = 0;
  TD_RETURN_IF_ERROR(read(0, std::as_writable_bytes(std::span(&length, 1))));
  const uint64_t most =
      std::min<uint64_t>(kMaxSafetensorsHeaderBytes, file_bytes - kSafetensorsPrefixBytes);
  if (length > most) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it is truncated, or not a safetensors file: it declares a header of %d bytes, and at "
        "most %d are possible",
        length, most));
  }
  std::string header(length, '\0');
  TD_RETURN_IF_ERROR(read(kSafetensorsPrefixBytes, std::as_writable_bytes(std::span(header))));
  return header;
}

// Tensors that shared bytes would let a small file fill any amount of memory.
absl::Status CheckDisjoint(const std::vector<SafetensorsEntry>& sorted) {
  for (size_t i = 1; i < sorted.size(); ++i) {
    const SafetensorsEntry& before = sorted[i - 1];
    if (sorted[i].offset < before.offset + before.shape.byte_size()) {
      return InTensor(sorted[i].key, absl::InvalidArgumentError(absl::StrCat(
                                         "its bytes overlap those of ", QuotedKey(before.key))));
    }
  }
  return {};
}

absl::StatusOr<std::string_view> DtypeName(ElementType type) {
  for (const auto& [name, known] : kSafetensorsTypes) {
    if (known == type) return name;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("safetensors cannot hold ", AbslView(Name(type)), " elements; .npz can"));
}

}  // namespace

absl::StatusOr<std::vector<SafetensorsEntry>> ReadSafetensorsIndex(int64_t file_bytes,
                                                                   const ReadAt& read) {
  TD_ASSIGN_OR_RETURN(const std::string header, ReadSafetensorsHeader(file_bytes, read));
  const auto index = nlohmann::json::parse(header, nullptr, /*allow_exceptions=*/false);
  if (!index.is_object()) {
    return absl::InvalidArgumentError("not a safetensors file: its header is not a JSON object");
  }
  const int64_t data_start = kSafetensorsPrefixBytes + header.size();
  std::vector<SafetensorsEntry> entries;
  for (auto item = index.begin(); item != index.end(); ++item) {
    if (item.key() == kSafetensorsMetadataKey) continue;
    auto entry = ReadEntry(item.key(), *item, data_start, file_bytes);
    if (!entry.ok()) return InTensor(item.key(), entry.status());
    entries.push_back(*std::move(entry));
  }
  std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) {
    return std::tuple(entry.offset, entry.shape.byte_size(), std::string_view(entry.key));
  });
  TD_RETURN_IF_ERROR(CheckDisjoint(entries));
  return entries;
}

absl::StatusOr<std::string> SafetensorsHeader(std::span<const SafetensorsEntry> entries) {
  nlohmann::json index = nlohmann::json::object();
  int64_t offset = 0;
  for (const SafetensorsEntry& entry : entries) {
    const absl::StatusOr<std::string_view> dtype = DtypeName(entry.shape.element_type());
    if (!dtype.ok()) return InTensor(entry.key, dtype.status());
    if (entry.key == kSafetensorsMetadataKey) {
      return InTensor(entry.key, absl::InvalidArgumentError("safetensors reserves this key"));
    }
    const int64_t end = offset + entry.shape.byte_size();
    index[entry.key] = {
        {"dtype", *dtype}, {"shape", entry.shape.dims()}, {"data_offsets", Dims{offset, end}}};
    offset = end;
  }
  std::string text;
  try {
    text = index.dump();
  } catch (const nlohmann::json::type_error&) {
    return absl::InvalidArgumentError("the keys of a safetensors file must be valid UTF-8");
  }
  text.append(-text.size() % kSafetensorsPrefixBytes, ' ');  // Aligns the data.
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

}  // namespace tensord
