#include "backends/cpu/vector_kernels_impl.h"

namespace tensord::backends {

#ifdef __x86_64__
const VectorKernels& Avx512VectorKernels() { return VectorKernelsFor<16, 12>::Get(); }
#endif

}  // namespace tensord::backends
