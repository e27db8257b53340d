// What the CPU's tile kernels share.
#pragma once

#include <llvm/Analysis/VectorUtils.h>

#include "compiler/codegen/arrays.h"

namespace tensord::compiler {

inline Array NewStackArray(Ir& ir, llvm::Type* element, int64_t count) {
  llvm::AllocaInst* slot = ir.NewSlot(llvm::ArrayType::get(element, count));
  slot->setAlignment(llvm::Align(kKernelBufferAlignment));
  return {slot, element, count};
}

// Into the second-level cache.
inline void PrefetchLine(Ir& ir, Value address) {
  constexpr int kLocality = 2;
  ir.CreateIntrinsic(
      llvm::Intrinsic::prefetch, {ir.getPtrTy()},
      {address, /*write=*/ir.getInt32(0), ir.getInt32(kLocality), /*data=*/ir.getInt32(1)});
}

// A vector of the sums of each vector's lanes, which are a power of two. Taking them all at once
// keeps the registers full.
inline Value SumsOfLanes(Ir& ir, Values vectors) {
  const int count = static_cast<int>(vectors.size());
  const int lanes = LanesOf(vectors[0]);
  for (int unsummed = lanes; unsummed > 1; unsummed /= 2) {
    Values halved;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const auto every_other = [&](unsigned first) {
        return ir.CreateShuffleVector(vectors[i], vectors[std::min(i + 1, vectors.size() - 1)],
                                      llvm::createStrideMask(first, 2, lanes));
      };
      Value even = every_other(0);
      halved.push_back(ir.CreateFAdd(even, every_other(1)));
    }
    vectors = halved;
  }
  return ir.Lanes(vectors.size() == 1 ? vectors[0] : llvm::concatenateVectors(ir, vectors), 0,
                  count);
}

}  // namespace tensord::compiler
