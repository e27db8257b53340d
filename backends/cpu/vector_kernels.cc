#include "backends/cpu/vector_kernels_impl.h"

namespace tensord::backends {

const VectorKernels& HostVectorKernels() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4")) return Avx512VectorKernels();
  if (__builtin_cpu_supports("x86-64-v3")) return Avx2VectorKernels();
#endif
  return VectorKernelsFor<4, 6>::Get();
}

Epilogue EpilogueFrom(const Epilogue& epilogue, int64_t row, int64_t column) {
  Epilogue part = epilogue;
  part.out += row * part.stride + column;
  if (part.bias != nullptr) part.bias += column;
  if (part.addend != nullptr) part.addend += row * part.stride + column;
  return part;
}

}  // namespace tensord::backends
