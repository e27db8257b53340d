#include "hlo/import/stablehlo/cursor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <bit>

#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

constexpr int64_t kElementsPerInstruction = 16;

uint64_t LittleEndian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    value |= uint64_t{static_cast<uint8_t>(bytes[i])} << 8 * i;
  return value;
}

}  // namespace

Reading::Reading(const ProgramLimits& limits, const char* form)
    : limits_(limits),
      form_(form),
      budget_(std::clamp<int64_t>(limits.max_instructions, 1 << 12, int64_t{1} << 40) *
              kElementsPerInstruction) {}

bool Reading::Require(bool condition, std::string_view otherwise) {
  if (!condition && ok()) {
    status_ = absl::InvalidArgumentError(
        absl::StrCat("the StableHLO ", form_, " is malformed: ", AbslView(otherwise)));
  }
  return condition;
}

bool Reading::RequireDepth(int64_t depth, std::string_view of_what) {
  if (depth <= limits_.max_nesting) return true;
  Update(LimitError(absl::StrCat("the depth of ", AbslView(of_what)), "max-nesting",
                    limits_.max_nesting));
  return false;
}

void Reading::Refuse(std::string_view what) {
  Update(absl::UnimplementedError(absl::StrCat(AbslView(what), " is not supported")));
}

void Reading::AddContext(std::string_view position, std::string_view context) {
  const absl::string_view cause = absl::StripPrefix(status_.message(), AbslView(position));
  status_ = {status_.code(), absl::StrCat(AbslView(position), AbslView(context), ": ", cause)};
}

void Reading::Spend(int64_t elements) {
  spent_ += elements;
  if (spent_ > budget_ && ok()) {
    status_ = LimitError("the total size of the program's tuples and attributes",
                         "(which follows max-instructions)", budget_);
  }
}

std::string_view Cursor::Bytes(uint64_t size) {
  const std::string_view bytes = rest_.substr(0, AsCount(size));
  rest_.remove_prefix(bytes.size());
  return bytes;
}

uint8_t Cursor::Byte() { return LittleEndian(Bytes(1)); }

// The first byte's trailing zeros count the bytes that follow.
uint64_t Cursor::Unsigned() {
  const uint8_t first = Byte();
  const int following = std::countr_zero(first);
  const uint64_t high = LittleEndian(Bytes(following));
  return following == 8 ? high : (high << 8 | first) >> (following + 1);
}

int64_t Cursor::Signed() {
  const auto [magnitude, negative] = WithFlag();
  return static_cast<int64_t>(negative ? ~magnitude : magnitude);
}

Cursor::Flagged Cursor::WithFlag() {
  const uint64_t number = Unsigned();
  return {number >> 1, (number & 1) != 0};
}

uint64_t Cursor::AsCount(uint64_t count) {
  reading_->Require(count <= rest_.size(), "it is truncated, or a size in it is wrong");
  return reading_->ok() ? count : 0;
}

}  // namespace tensord::hlo::stablehlo
