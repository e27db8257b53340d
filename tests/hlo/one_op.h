// Programs of a line or two, for tests that are tables of them.
#pragma once

#include <string>
#include <vector>

#include "tests/support/literals.h"

namespace tensord::hlo {

// An entry whose parameters a, b, c... have these shapes, with `r = <instruction>` as its root. It
// may call add, max and sub of f32; and iadd, isub, lt and ge of s32.
std::string OneOpText(const std::string& instruction, const std::vector<std::string>& shapes);

// The values are as ParseLiteral takes them.
struct OneOpCase {
  std::string instruction;
  std::vector<std::string> arguments;
  std::vector<std::string> expected;
};

// Also checks that each program means the same after printing and parsing.
void ExpectResults(const std::vector<OneOpCase>& cases, Tolerance tolerance = Tolerance::kExact);

}  // namespace tensord::hlo
