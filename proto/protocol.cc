#include "proto/protocol.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "core/status_macros.h"

namespace tensord::wire {
namespace {

// The length of the well-formed character that `text` starts with; zero if there is none.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xC0 || lead > 0xF4) return 0;
  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0U) != 0x80) return 0;
    code = code << 6U | (next & 0x3FU);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return code < kSmallest[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

}  // namespace

std::string_view ReleaseVersion() { return TENSORD_VERSION; }

std::string MethodPath(std::string_view method) {
  return absl::StrCat("/tensord.v1.Tensord/", AbslView(method));
}

absl::Status ProgramTooLarge(int64_t bytes, int64_t max_program_bytes) {
  return absl::ResourceExhaustedError(
      absl::StrFormat("the program has %d bytes, more than the limit max-program-bytes of %d",
                      bytes, max_program_bytes));
}

std::string ValidUtf8(std::string_view text) {
  std::string valid;
  valid.reserve(text.size());
  while (!text.empty()) {
    if (const size_t length = CharacterLength(text); length > 0) {
      valid += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      absl::StrAppendFormat(&valid, "\\x%02x", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    }
  }
  return valid;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  const std::string escaped = absl::Utf8SafeCEscape(AbslView(text.substr(0, kLongest)));
  return absl::StrCat("'", ValidUtf8(escaped), text.size() > kLongest ? "...'" : "'");
}

}  // namespace tensord::wire
