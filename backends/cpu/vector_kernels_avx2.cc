#include "backends/cpu/vector_kernels_impl.h"

namespace tensord::backends {

#ifdef __x86_64__
const VectorKernels& Avx2VectorKernels() { return VectorKernelsFor<8, 6>::Get(); }
#endif

}  // namespace tensord::backends
