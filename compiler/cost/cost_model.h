// How long work takes on a target, from the target's rates. The times are rough: good enough to
// choose between two plans, and to cut work into parts.
#pragma once

#include <cstdint>

#include "compiler/fusion/analysis.h"
#include "core/plan/target.h"

namespace tensord::compiler {

// For the whole kernel, on one compute unit.
double EstimateNanoseconds(const KernelAnalysis& kernel, const Target& target);

// To read or write so many bytes, on one compute unit.
double MemoryNanoseconds(double bytes, const Target& target);

// What one more kernel adds to a GPU's program, if all it does is move so many bytes.
double CopyKernelNanoseconds(double bytes, const Target& target);

// What a GPU library's product loses if its rows do not start on multiples of 16 bytes.
double UnalignedProductNanoseconds(double multiply_adds, const Target& target);

// Whether the kernel is a scatter that must apply its updates one element at a time.
bool ScattersSingleElements(const KernelAnalysis& kernel, const Target& target);

// How many bytes of one operand a CPU's product should keep in the cache while the other passes.
int64_t CachedOperandBytes(const Target& target);

}  // namespace tensord::compiler
