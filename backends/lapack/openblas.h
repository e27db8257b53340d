// OpenBLAS, which has LAPACK too. It is opened at run time, once for the process.
#pragma once

#include <string>

#include "backends/runtime/shared_library.h"

namespace tensord::backends {

// Null, with one warning, if it is not installed. It starts no thread yet.
const SharedLibrary* OpenBlas();
// Its version, and the processor that its kernels are for.
std::string OpenBlasVersion();

// The first call counts. Without one, OpenBLAS computes on its caller's thread alone.
void SetOpenBlasThreads(int threads);
int OpenBlasThreads();
// Starts those threads, unless that has been done. Must come before any of its routines.
void StartOpenBlasThreads();

}  // namespace tensord::backends
