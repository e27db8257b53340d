#include "hlo/import/stablehlo_text/lexer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <charconv>

#include "core/base/status_macros.h"

namespace tensord::hlo::stablehlo {
namespace {

bool IsNameCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '$' || c == '-';
}

}  // namespace

void Lexer::Advance(size_t count) {
  if (count == 0 || !ok()) return;
  Rewind(position() + count - 1);
  Consume(Peek());
}

std::string_view Lexer::PeekWord() {
  const std::string_view word = Word();
  Rewind(word.data());
  return word;
}

bool Lexer::ConsumeWord(std::string_view word) {
  if (!rest().starts_with(word)) return false;
  const Position start = position();
  if (Word() == word) return true;
  Rewind(start);
  return false;
}

void Lexer::ExpectWord(std::string_view word) {
  if (!ConsumeWord(word)) FailExpecting(absl::StrCat("'", AbslView(word), "'"));
}

bool Lexer::ConsumeArrow() {
  if (!rest().starts_with("->")) return false;
  Advance(2);
  return true;
}

void Lexer::ExpectArrow() {
  if (!ConsumeArrow()) FailExpecting("'->'");
}

std::string_view Lexer::NameAfter(char sigil) {
  Expect(sigil);
  const std::string_view text = rest();
  size_t size = 0;
  while (size < text.size() && IsNameCharacter(text[size])) ++size;
  if (size == 0) FailExpecting("a name");
  Advance(size);
  return text.substr(0, size);
}

std::string_view Lexer::RawString() {
  if (Peek() != '"') FailExpecting("a quoted string");
  const std::string_view text = rest();
  size_t end = 1;
  while (end < text.size() && text[end] != '"' && text[end] != '\n') {
    end += text[end] == '\\' ? 2 : 1;
  }
  if (end >= text.size() || text[end] != '"') {
    Fail(position(), "the string is never closed");
    return {};
  }
  Advance(end + 1);
  return text.substr(1, end - 1);
}

std::string Lexer::String() {
  const std::string_view raw = RawString();
  std::string text;
  for (size_t i = 0; i < raw.size(); ++i) {
    if (raw[i] != '\\') {
      text += raw[i];
      continue;
    }
    const char kind = raw[++i];
    if (kind == '\\' || kind == '"' || kind == 'n' || kind == 't') {
      text += kind == 'n' ? '\n' : kind == 't' ? '\t' : kind;
      continue;
    }
    // Any other byte is two hexadecimal digits. The closing quote is there to be read at worst.
    const char* digits = raw.data() + i++;
    uint8_t byte = 0;
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) {
      Fail(digits - 1, "the string has an invalid escape sequence");
      return {};
    }
    text += static_cast<char>(byte);
  }
  return text;
}

std::string Lexer::Symbol() {
  if (!rest().starts_with("@\"")) return std::string(NameAfter('@'));
  Expect('@');
  return String();
}

int64_t Lexer::IntegerOrTruth() {
  if (ConsumeWord("true")) return 1;
  return ConsumeWord("false") ? 0 : Integer();
}

Dims Lexer::BracketedIntegers() {
  Dims values;
  Expect('[');
  for (bool first = true; More(']', first);) {
    values.push_back(IntegerOrTruth());
    Spend(1);
  }
  return values;
}

void Lexer::SkipToClose() {
  const Position start = position();
  for (int64_t open = 1; open > 0 && ok();) {
    const char c = Peek();
    if (bytes_left() == 0) return Fail(start, "the bracket before this is never closed");
    if (c == '"') {
      RawString();
    } else if (!ConsumeArrow()) {
      if (c == '(' || c == '[' || c == '{' || c == '<') ++open;
      if (c == ')' || c == ']' || c == '}' || c == '>') --open;
      Advance(1);
    }
  }
}

void Lexer::Refuse(Position where, const std::string& what) {
  Fail(where, absl::UnimplementedError(absl::StrCat(what, " is not supported")));
}

bool Lexer::RequireDepth(int64_t depth, std::string_view of_what) {
  if (!budget_.RequireDepth(depth, of_what)) Fail(position(), budget_.status());
  return ok();
}

void Lexer::Spend(int64_t count) {
  budget_.Spend(count);
  if (!budget_.ok()) Fail(position(), budget_.status());
}

}  // namespace tensord::hlo::stablehlo
