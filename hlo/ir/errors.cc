#include "hlo/ir/errors.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "core/base/status_macros.h"

namespace tensord::hlo {

std::string Excerpt(std::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::CHexEscape(AbslView(text.substr(0, kLongest))) +
         (text.size() > kLongest ? "..." : "");
}

std::string Excerpt(const Shape& shape) { return Excerpt(shape.ToString()); }

std::string Excerpt(const Dims& dims) {
  return Excerpt(absl::StrCat("{", absl::StrJoin(dims, ","), "}"));
}

absl::Status LimitError(std::string_view what, std::string_view name, int64_t limit) {
  return absl::ResourceExhaustedError(
      absl::StrCat(AbslView(what), " exceeds the limit ", AbslView(name), " of ", limit));
}

absl::Status Located(const Origin& origin, const absl::Status& status) {
  if (status.ok() || origin.line == 0) return status;
  return {status.code(),
          absl::StrFormat("line %d, column %d: %s", origin.line, origin.column, status.message())};
}

absl::Status Located(const Instruction& instruction, const absl::Status& status) {
  if (status.ok()) return status;
  std::string subject(Name(instruction.opcode));
  if (!instruction.name.empty()) absl::StrAppend(&subject, " '", Excerpt(instruction.name), "'");
  return Located(instruction.origin,
                 {status.code(), absl::StrCat(subject, ": ", status.message())});
}

}  // namespace tensord::hlo
