#include "core/base/sizes.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <utility>

namespace tensord {
namespace {

constexpr std::pair<const char*, double> kSizeUnits[] = {
    {"TiB", 0x1p40}, {"GiB", 0x1p30}, {"MiB", 0x1p20}, {"KiB", 0x1p10}, {"TB", 1e12},
    {"GB", 1e9},     {"MB", 1e6},     {"kB", 1e3},     {"B", 1},        {"", 1}};

}  // namespace

std::optional<int64_t> ParseSize(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  for (const auto& [unit, bytes] : kSizeUnits) {
    absl::string_view number = lower;
    double value = 0;
    if (absl::ConsumeSuffix(&number, absl::AsciiStrToLower(unit)) &&
        absl::SimpleAtod(number, &value) && value * bytes >= 1 && value * bytes <= 0x1p60) {
      return static_cast<int64_t>(value * bytes);
    }
  }
  return std::nullopt;
}

std::string FormatSize(int64_t size) {
  for (const auto& [unit, bytes] : kSizeUnits) {
    const auto whole = static_cast<int64_t>(bytes);
    if (size != 0 && size % whole == 0) return absl::StrCat(size / whole, unit);
  }
  return "";
}

}  // namespace tensord
