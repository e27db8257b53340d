#include "server/safetensors.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "core/status_macros.h"
#include "proto/protocol.h"

namespace tensord::server {
namespace {

constexpr uint64_t kMaxSafetensorsHeaderBytes = uint64_t{32} << 20;

constexpr std::pair<std::string_view, ElementType> kSafetensorsTypes[] = {
    {"BOOL", ElementType::kPred},         {"I8", ElementType::kS8},
    {"I16", ElementType::kS16},           {"I32", ElementType::kS32},
    {"I64", ElementType::kS64},           {"U8", ElementType::kU8},
    {"U16", ElementType::kU16},           {"U32", ElementType::kU32},
    {"U64", ElementType::kU64},           {"F16", ElementType::kF16},
    {"BF16", ElementType::kBF16},         {"F32", ElementType::kF32},
    {"F64", ElementType::kF64},           {"C64", ElementType::kC64},
    {"F8_E4M3", ElementType::kF8E4M3FN},  {"F8_E5M2", ElementType::kF8E5M2},
    {"F8_E8M0", ElementType::kF8E8M0FNU},
};

absl::StatusOr<ElementType> ReadDtype(const nlohmann::json& tensor) {
  const auto dtype = tensor.find("dtype");
  if (dtype == tensor.end() || !dtype->is_string()) {
    return absl::InvalidArgumentError("expected a string for `dtype`");
  }
  const auto& name = dtype->get_ref<const std::string&>();
  for (const auto& [known, type] : kSafetensorsTypes) {
    if (known == name) return type;
  }
  return absl::UnimplementedError(absl::StrCat("dtype ", wire::Quoted(name), " is not supported"));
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
    return absl::InvalidArgumentError(
        absl::StrFormat("it ends at byte %d of the data, but the file holds only %d", range[1],
                        file_bytes - data_start));
  }
  return SafetensorsEntry{key, shape, data_start + range[0]};
}

}  // namespace

absl::StatusOr<int64_t> SafetensorsHeaderBytes(
    std::span<const std::byte, kSafetensorsPrefixBytes> prefix, int64_t file_bytes) {
  uint64_t length = 0;
  for (size_t i = 0; i < prefix.size(); ++i) length |= static_cast<uint64_t>(prefix[i]) << (8 * i);
  const uint64_t most = std::min<uint64_t>(kMaxSafetensorsHeaderBytes, file_bytes - prefix.size());
  if (length > most) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "not a safetensors file: it declares a header of %d bytes, and at most %d are possible",
        length, most));
  }
  return length;
}

absl::StatusOr<std::vector<SafetensorsEntry>> ParseSafetensorsHeader(const std::string& header,
                                                                     int64_t file_bytes) {
  const auto index = nlohmann::json::parse(header, nullptr, /*allow_exceptions=*/false);
  if (!index.is_object()) {
    return absl::InvalidArgumentError("not a safetensors file: its header is not a JSON object");
  }
  const int64_t data_start = kSafetensorsPrefixBytes + header.size();
  std::vector<SafetensorsEntry> entries;
  for (auto item = index.begin(); item != index.end(); ++item) {
    if (item.key() == "__metadata__") continue;
    auto entry = ReadEntry(item.key(), *item, data_start, file_bytes);
    if (!entry.ok()) {
      return absl::Status(entry.status().code(), absl::StrCat("tensor ", wire::Quoted(item.key()),
                                                              ": ", entry.status().message()));
    }
    entries.push_back(*std::move(entry));
  }
  // Reading in the file's order is kinder to a disk.
  std::ranges::sort(entries, {}, &SafetensorsEntry::offset);
  return entries;
}

}  // namespace tensord::server
