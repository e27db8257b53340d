// Runs the expanders on a program, and checks the outcome against the interpreter.
#pragma once

#include <gtest/gtest.h>

#include <complex>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "hlo/ir/module.h"
#include "tensord/literal.h"

namespace tensord::compiler {

// The value of an argument's element, given the argument's number and the element's position.
using Filler = std::function<std::complex<double>(int64_t argument, int64_t position)>;

// Fillers that look random: integers from -limit to limit, and fractions between -2 and 2.
Filler Integers(int limit);
Filler Fractions();

// How far a result may be from the interpreter's. With neither, even the signs of zeros must agree.
struct Closeness {
  double of_element = 0;  // A share of the expected element's magnitude.
  double of_array = 0;    // A share of the largest finite magnitude in the expected array.
};

class Expansion {
 public:
  // Fails the test if a pass does, or leaves an invalid module or an op that it should remove.
  explicit Expansion(std::string program);

  bool Uses(hlo::Opcode opcode) const;
  const hlo::Module& module() const { return expanded_; }

  std::vector<Literal> Run(const Filler& filler) const;
  testing::AssertionResult KeepsResults(const Filler& filler, Closeness closeness = {}) const;

 private:
  void Expand();

  std::string program_;
  hlo::Module original_;
  hlo::Module expanded_;
};

// The elements of a row-major array of a real type.
std::vector<double> Numbers(const Literal& array);

}  // namespace tensord::compiler
