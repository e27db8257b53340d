#pragma once

#include <string>

namespace tensord::backends {

// The address of a function that generated code may call, or null: those of libm and libmvec,
// memcpy, memmove, memset, and the compiler's arithmetic helpers.
void* RuntimeSymbol(const std::string& name);

}  // namespace tensord::backends
