// The meaning of each elementwise op, on scalars or vectors.
#pragma once

#include "compiler/codegen/formats.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

class Elementwise {
 public:
  // Weights are about to be rounded to 16 bits, so their exponentials need be no better than that.
  enum class Accuracy : uint8_t { kFull, kForWeights };

  Elementwise(Ir& ir, const Machine& machine, Accuracy accuracy = Accuracy::kFull)
      : ir_(ir), machine_(machine), formats_(ir, machine), accuracy_(accuracy) {}

  const Formats& formats() const { return formats_; }

  // Also takes a bitcast-convert between types of one width.
  Value Emit(const hlo::Instruction& op, Values operands) const;
  // The results of a computation of such ops on scalars, lane by lane.
  Values Apply(const hlo::Computation& computation, const Values& arguments) const;
  Value Select(ElementType type, Value predicate, Value a, Value b) const;
  // For accumulators: the result in the form that arithmetic takes, not rounded to a narrow type.
  Value Unrounded(hlo::Opcode opcode, ElementType type, Values x) const;

 private:
  Value Arithmetic(hlo::Opcode opcode, ElementType type, Values x) const;
  Value FloatOp(hlo::Opcode opcode, ElementType type, const Values& x) const;
  Value FloatExtreme(bool maximum, Value a, Value b) const;
  Value IntegerOp(hlo::Opcode opcode, bool is_signed, const Values& x) const;
  Value IntegerDivision(bool remainder, bool is_signed, Value a, Value b) const;
  Value IntegerPower(bool is_signed, Value base, Value exponent) const;
  Value Compare(ElementType type, const hlo::Comparison& comparison, Values x) const;

  Ir& ir_;
  const Machine& machine_;
  Formats formats_;
  Accuracy accuracy_;
};

}  // namespace tensord::compiler
