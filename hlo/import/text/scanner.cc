#include "hlo/import/text/scanner.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <charconv>
#include <cstring>

#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo {
namespace {

bool IsWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || c == '_' ||
         c == '.' || c == '-' || c == '+';
}

bool IsSpace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace

bool ToInteger(std::string_view text, int64_t& value) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end;
}

Scanner::Scanner(std::string_view text)
    : begin_(WithoutByteOrderMark(text).data()),
      end_(text.data() + text.size()),
      next_(begin_),
      counted_(begin_),
      line_start_(begin_) {
  SkipSpace();
}

void Scanner::Fail(const absl::Status& error) {
  if (!ok_) return;
  status_ = error;
  ok_ = false;
  next_ = end_;
}

void Scanner::Fail(Position where, const absl::Status& error) {
  if (ok_ && !error.ok()) Fail(Located(OriginOf(where), error));
}

void Scanner::Fail(Position where, const std::string& cause) {
  Fail(where, absl::InvalidArgumentError(cause));
}

void Scanner::FailExpecting(const std::string& what) {
  const Position start = next_;
  if (start == end_)
    return Fail(start, absl::StrCat("expected ", what, ", got the end of the text"));
  const std::string_view word = Word();
  const std::string_view token = word.empty() ? std::string_view(start, 1) : word;
  Fail(start, absl::StrCat("expected ", what, ", got '", Excerpt(token), "'"));
}

void Scanner::Rewind(Position where) {
  if (ok_) next_ = where;
}

Origin Scanner::OriginOf(Position where) {
  if (where < counted_) {
    counted_ = line_start_ = begin_;
    line_ = 1;
  }
  while (counted_ < where) {
    const void* newline = std::memchr(counted_, '\n', where - counted_);
    if (newline == nullptr) break;
    counted_ = line_start_ = static_cast<Position>(newline) + 1;
    ++line_;
  }
  counted_ = where;
  return {line_, static_cast<int32_t>(where - line_start_ + 1)};
}

bool Scanner::Consume(char symbol) {
  if (next_ == end_ || *next_ != symbol) return false;
  ++next_;
  SkipSpace();
  return true;
}

void Scanner::Expect(char symbol) {
  if (!Consume(symbol)) FailExpecting({'\'', symbol, '\''});
}

bool Scanner::More(char close, bool& first) {
  if (Consume(close)) return false;
  if (!first && !Consume(',')) FailExpecting(std::string("',' or '") + close + "'");
  first = false;
  return ok_;
}

std::string_view Scanner::Word() {
  const Position start = next_;
  while (next_ < end_ && IsWordCharacter(*next_)) ++next_;
  const std::string_view word(start, next_ - start);
  SkipSpace();
  return word;
}

bool Scanner::ConsumeKeyword(std::string_view keyword) {
  const Position start = next_;
  if (Word() == keyword && Peek() != '=') return true;
  Rewind(start);
  return false;
}

std::string_view Scanner::Identifier(const char* what) {
  Consume('%');
  const std::string_view word = Word();
  if (word.empty()) FailExpecting(what);
  return word;
}

int64_t Scanner::Integer() {
  const Position start = next_;
  int64_t value = 0;
  if (ToInteger(Word(), value)) return value;
  Rewind(start);
  FailExpecting("an integer of at most 64 bits");
  return 0;
}

Dims Scanner::IntegerList() {
  Dims values;
  Expect('{');
  for (bool first = true; More('}', first);) values.push_back(Integer());
  return values;
}

std::string Scanner::QuotedString() {
  const Position start = next_;
  if (Peek() != '"') FailExpecting("a quoted string");
  if (ok_) SkipQuoted();
  if (!ok_) return {};
  std::string text;
  if (!absl::CUnescape(absl::string_view(start + 1, next_ - start - 2), &text)) {
    Fail(start, "the string has an invalid escape sequence");
  }
  SkipSpace();
  return text;
}

std::string_view Scanner::RawValue() {
  const Position start = next_;
  int64_t depth = 0;
  while (next_ < end_) {
    const char c = *next_;
    const bool closes = c == '}' || c == ']' || c == ')';
    if (depth == 0 && (closes || c == ',' || IsSpace(c))) break;
    const Position before = next_;
    if (c == '"') SkipQuoted();
    if (c == '/') SkipSpace();
    if (next_ != before) continue;
    if (c == '{' || c == '[' || c == '(') ++depth;
    if (closes) --depth;
    ++next_;
  }
  if (depth > 0) Fail(start, "a bracket in this value is never closed");
  if (next_ == start) FailExpecting("a value");
  const std::string_view value(start, next_ - start);
  SkipSpace();
  return ok_ ? value : std::string_view();
}

void Scanner::SkipSpace() {
  while (true) {
    while (next_ < end_ && IsSpace(*next_)) ++next_;
    if (end_ - next_ < 2 || next_[0] != '/' || (next_[1] != '/' && next_[1] != '*')) return;
    const std::string_view rest(next_, end_ - next_);
    const std::string_view terminator = next_[1] == '/' ? "\n" : "*/";
    const size_t found = rest.find(terminator, 2);
    if (found == std::string_view::npos && next_[1] == '*')
      Fail(next_, "the comment is never closed");
    next_ = found == std::string_view::npos ? end_ : next_ + found + terminator.size();
  }
}

void Scanner::SkipQuoted() {
  const Position start = next_++;
  while (next_ < end_ && *next_ != '"') next_ += *next_ == '\\' && next_ + 1 < end_ ? 2 : 1;
  if (next_ == end_) return Fail(start, "the string is never closed");
  ++next_;
}

}  // namespace tensord::hlo
