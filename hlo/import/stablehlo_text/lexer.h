// A cursor over MLIR text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/plan/limits.h"
#include "hlo/import/stablehlo/cursor.h"
#include "hlo/import/text/scanner.h"

namespace tensord::hlo::stablehlo {

// Adds MLIR's tokens to the scanner of HLO text, and treats errors as that does: the first is kept
// with its line and column, and after it every read gives nothing.
class Lexer : public Scanner {
 public:
  Lexer(std::string_view text, const ProgramLimits& limits) : Scanner(text), budget_(limits) {}

  const ProgramLimits& limits() const { return budget_.limits(); }
  std::string_view rest() const { return {position(), static_cast<size_t>(bytes_left())}; }
  // Moves over that many characters, and the space after them.
  void Advance(size_t count);

  std::string_view PeekWord();
  bool ConsumeWord(std::string_view word);
  void ExpectWord(std::string_view word);
  bool ConsumeArrow();
  void ExpectArrow();

  // The name that follows a '%', '#', '!' or '^'.
  std::string_view NameAfter(char sigil);
  // What is between the quotes, with its escapes as they are written.
  std::string_view RawString();
  std::string String();
  // `@name` or `@"name"`.
  std::string Symbol();
  // "[1, 2, 3]". Takes `true` and `false` for 1 and 0.
  Dims BracketedIntegers();
  int64_t IntegerOrTruth();

  // Skips up to and including the bracket that closes one that was consumed already.
  void SkipToClose();

  // UNIMPLEMENTED: "<what> is not supported".
  void Refuse(Position where, const std::string& what);
  // False, and an error, if the depth is over the limit on nesting.
  bool RequireDepth(int64_t depth, std::string_view of_what);
  // Counts things that take much more memory than text. Their total follows max-instructions.
  void Spend(int64_t count);

 private:
  Reading budget_;
};

}  // namespace tensord::hlo::stablehlo
