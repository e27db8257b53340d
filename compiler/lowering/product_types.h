// The element types in which a device's library runs a dot or a convolution.
#pragma once

#include <optional>

#include "compiler/job.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

// The operands convert to these without loss.
struct ProductTypes {
  ElementType left;
  ElementType right;
  ElementType output;  // The op's own type, or one that the result is then converted from.

  bool are_bytes() const { return ByteWidth(left) == 1; }
};

// The fastest types that give the op's result, or none if no library has such.
std::optional<ProductTypes> LibraryTypes(const hlo::Instruction& product, const Job& job);

// The same for a dot that is a ragged product. On a GPU, a generated kernel runs that, and takes
// an operand of f32 in pieces of bf16.
std::optional<ProductTypes> RaggedTypes(const hlo::Instruction& dot, const Target& target);

// Whether a library gains anything on a dot of these sizes, against generated code that fuses with
// its neighbours.
bool IsLargeEnoughForGemm(const hlo::Instruction& dot, const Target& target);

// Whether a product of this size may use tensor cores that keep fewer digits than f32 has, unless
// it asks for more precision: TF32 operands, or the short sums of f8.
bool MayLoseDigits(double multiply_adds, const Job& job);
bool IsLargeEnoughToLoseDigits(double multiply_adds);

// Whether the library would take this dot, if its operands were s8 and its result s32.
bool SuitsInt8Gemm(const hlo::Instruction& dot, const Target& target);

}  // namespace tensord::compiler
