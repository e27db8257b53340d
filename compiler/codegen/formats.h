// How each element type is held in memory and in registers.
//
// In registers a pred is an i1 and an integer has its own width. A float narrower than f32 is
// either its bits, as an integer, or an f32 of the same value, whichever its producer had at hand.
// Only the accumulator of a sum or product may hold an f32 that the narrow type does not.
#pragma once

#include "compiler/codegen/machine.h"
#include "hlo/ir/attributes.h"
#include "tensord/element_type.h"

namespace tensord::compiler {

class Formats {
 public:
  Formats(Ir& ir, const Machine& machine) : ir_(ir), machine_(machine) {}

  llvm::Type* MemoryType(ElementType type) const;
  Value FromMemory(ElementType type, Value value) const;
  Value ToMemory(ElementType type, Value value) const;
  Value Constant(const Literal& scalar) const;

  // The form that arithmetic takes: f32 for the narrow floats.
  Value Widen(ElementType type, Value value) const;
  // Rounded to the type: the bits, for the narrow floats.
  Value Round(ElementType type, Value value) const;
  Value Convert(ElementType from, ElementType to, Value value) const;
  Value ReducePrecision(ElementType type, Value value, const hlo::ReducedPrecision& spec) const;

 private:
  Value Decode(ElementType type, Value bits) const;
  Value Encode(ElementType type, Value value) const;  // Of an f32 or f64.
  Value EncodeInSoftware(ElementType type, Value value) const;

  Ir& ir_;
  const Machine& machine_;
};

inline bool IsNarrowFloat(ElementType type) { return IsFloat(type) && ByteWidth(type) < 4; }

}  // namespace tensord::compiler
