// A cursor over HLO text.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "hlo/ir/module.h"

namespace tensord::hlo {

// Always rests on the start of a token: white space and comments are skipped as they come. The
// first error is kept and moves the cursor to the end, so callers may carry on and check once.
class Scanner {
 public:
  using Position = const char*;

  explicit Scanner(std::string_view text);

  bool ok() const { return ok_; }
  const absl::Status& status() const { return status_; }
  void Fail(const absl::Status& error);
  void Fail(Position where, const absl::Status& error);
  // With INVALID_ARGUMENT.
  void Fail(Position where, const std::string& cause);
  // "expected <what>, got <the next token>".
  void FailExpecting(const std::string& what);

  Position position() const { return next_; }
  void Rewind(Position where);
  int64_t bytes_left() const { return end_ - next_; }
  // Takes constant time, on average, while positions ascend.
  Origin OriginOf(Position where);

  // The next character, or 0 at the end.
  char Peek() const { return next_ < end_ ? *next_ : '\0'; }
  bool AtDigit() const { return Peek() >= '0' && Peek() <= '9'; }
  bool Consume(char symbol);
  void Expect(char symbol);
  // Steps through "a, b, c" up to and including `close`: for (bool first = true; More(...);) {...}.
  bool More(char close, bool& first);

  // Letters, digits and "_.-+", so also a number or "3x3". Empty if there are none.
  std::string_view Word();
  // Consumes the word unless it is the name of what follows, as in "ROOT = ...".
  bool ConsumeKeyword(std::string_view keyword);
  // A word, with or without '%'.
  std::string_view Identifier(const char* what);
  int64_t Integer();
  // "{1,2,3}".
  Dims IntegerList();
  std::string QuotedString();
  // Any attribute's value, as written: up to a comma, space or closing bracket outside brackets.
  std::string_view RawValue();

 private:
  void SkipSpace();
  void SkipQuoted();

  Position begin_;
  Position end_;
  Position next_;
  bool ok_ = true;
  absl::Status status_;
  // What OriginOf has counted so far.
  Position counted_;
  Position line_start_;
  int32_t line_ = 1;
};

// False unless all of the text is a decimal integer that fits.
bool ToInteger(std::string_view text, int64_t& value);

}  // namespace tensord::hlo
