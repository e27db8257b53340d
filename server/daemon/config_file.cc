#include "server/daemon/config_file.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/settings/settings.h"
#include "proto/wire/protocol.h"

namespace tensord::server {
namespace {

// Text that is copied from a web page or a document brings these along.
constexpr char kNoBreakSpace[] = "\u00a0";
constexpr const char* kCurlyQuotes[] = {"\u2018", "\u2019", "\u201c", "\u201d", "\u201e"};

class ConfigParser {
 public:
  // The text's lines end in \n.
  explicit ConfigParser(absl::string_view text) : rest_(text) {}

  absl::StatusOr<std::vector<ConfigEntry>> ParseAll() {
    std::vector<ConfigEntry> entries;
    while (SkipEmptyLines(), !rest_.empty()) {
      if (absl::StartsWith(rest_, ";")) {
        SkipRestOfLine();
      } else if (absl::StartsWith(rest_, "[")) {
        TD_RETURN_IF_ERROR(ParseSection());
      } else {
        TD_ASSIGN_OR_RETURN(entries.emplace_back(), ParseEntry());
      }
    }
    return entries;
  }

 private:
  absl::Status ParseSection() {
    if (!absl::StartsWithIgnoreCase(rest_, "[default]")) return Expected("no section");
    rest_.remove_prefix(rest_.find(']') + 1);
    return AtEndOfLine() ? absl::OkStatus() : Expected("the end of the line");
  }

  absl::StatusOr<ConfigEntry> ParseEntry() {
    ConfigEntry entry{.line = line_};
    const absl::string_view whole_line = rest_;
    TD_ASSIGN_OR_RETURN(entry.name, ParseWord("="));
    if (AtEndOfLine()) {
      entry.values = {"true"};
      return entry;
    }
    if (entry.name.empty() || !absl::ConsumePrefix(&rest_, "=")) {
      rest_ = whole_line;
      return Expected("`name = value`");
    }
    SkipSpaces();
    if (AtList()) {
      TD_RETURN_IF_ERROR(ParseList(entry));
    } else {
      TD_RETURN_IF_ERROR(ParseValues(entry));
    }
    return entry;
  }

  absl::Status ParseValues(ConfigEntry& entry) {
    do {
      TD_ASSIGN_OR_RETURN(entry.values.emplace_back(), ParseWord(","));
      entry.comment_touches_value = absl::StartsWith(rest_, "#") && !last_word_was_quoted_;
      SkipSpaces();
      absl::ConsumePrefix(&rest_, ",");
    } while (!AtEndOfLine());
    return {};
  }

  // It may take several lines.
  absl::Status ParseList(ConfigEntry& entry) {
    rest_.remove_prefix(1);
    while (SkipEmptyLines(), !absl::ConsumePrefix(&rest_, "]")) {
      if (rest_.empty()) {
        return absl::InvalidArgumentError(absl::StrCat("line ", entry.line, ": the list has no ]"));
      }
      TD_ASSIGN_OR_RETURN(entry.values.emplace_back(), ParseWord(",]"));
      SkipEmptyLines();
      absl::ConsumePrefix(&rest_, ",");
    }
    return AtEndOfLine() ? absl::OkStatus() : Expected("the end of the line after a list");
  }

  // Without quotes it ends at a space, at a comment, or at one of `ends`.
  absl::StatusOr<std::string> ParseWord(absl::string_view ends) {
    last_word_was_quoted_ = rest_.find_first_of("\"'`") == 0;
    if (last_word_was_quoted_) return ParseQuotedWord();
    if (std::ranges::any_of(kCurlyQuotes, [&](auto q) { return absl::StartsWith(rest_, q); })) {
      return Expected("straight quotes, not curly ones");
    }
    const size_t end = rest_.find_first_of(absl::StrCat(" \t\n#", ends), Ipv6HostLength());
    std::string word(rest_.substr(0, std::min(end, rest_.find(kNoBreakSpace))));
    if (absl::EndsWith(word, "\"") || absl::EndsWith(word, "'")) {
      return Expected("a quote at both ends of the value");
    }
    rest_.remove_prefix(word.size());
    return word;
  }

  // A backslash escapes the quote, and nothing else.
  absl::StatusOr<std::string> ParseQuotedWord() {
    const char quote = rest_[0];
    std::string word;
    for (size_t i = 1; i < rest_.size() && rest_[i] != '\n'; word += rest_[i++]) {
      if (rest_[i] == quote) {
        rest_.remove_prefix(i + 1);
        return word;
      }
      if (rest_[i] == '\\' && i + 1 < rest_.size() && rest_[i + 1] == quote) ++i;
    }
    return Expected("a closing quote");
  }

  // The length of the `[::1]` in `[::1]:7470`, if the text goes on with such an address.
  size_t Ipv6HostLength() const {
    const size_t close = rest_.find_first_of("[]\"' \n", 1);
    const bool is_host = absl::StartsWith(rest_, "[") && close != absl::string_view::npos &&
                         rest_.substr(close, 2) == "]:";
    return is_host ? close + 1 : 0;
  }

  bool AtList() const { return absl::StartsWith(rest_, "[") && Ipv6HostLength() == 0; }

  // Passes over spaces and a comment.
  bool AtEndOfLine() {
    SkipSpaces();
    if (absl::StartsWith(rest_, "#")) SkipRestOfLine();
    return rest_.empty() || rest_[0] == '\n';
  }

  void SkipSpaces() {
    while (absl::ConsumePrefix(&rest_, " ") || absl::ConsumePrefix(&rest_, "\t") ||
           absl::ConsumePrefix(&rest_, kNoBreakSpace)) {
    }
  }

  void SkipRestOfLine() { rest_.remove_prefix(RestOfLine().size()); }

  void SkipEmptyLines() {
    while (AtEndOfLine() && absl::ConsumePrefix(&rest_, "\n")) ++line_;
  }

  absl::string_view RestOfLine() const { return rest_.substr(0, rest_.find('\n')); }

  absl::Status Expected(const char* what) const {
    return absl::InvalidArgumentError(absl::StrCat("line ", line_, ": expected ", what, ", got ",
                                                   wire::Quoted(std::string(RestOfLine()))));
  }

  absl::string_view rest_;
  int line_ = 1;
  bool last_word_was_quoted_ = false;
};

}  // namespace

absl::StatusOr<std::vector<ConfigEntry>> ParseConfig(const std::string& bytes) {
  TD_ASSIGN_OR_RETURN(const std::string text, settings::AsText(bytes));
  return ConfigParser(text).ParseAll();
}

}  // namespace tensord::server
