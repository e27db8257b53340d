#include "backends/cpu/runtime_symbols.h"

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "backends/runtime/shared_library.h"
#include "core/array/float_format.h"

namespace tensord::backends {
namespace {

// libgcc has these only from version 13. A bf16 is returned in the low bits of a float register.
template <typename Float>
float TruncateToBf16(Float value) {
  return std::bit_cast<float>(static_cast<uint32_t>(EncodeFloat(ElementType::kBF16, value)));
}

const std::vector<SharedLibrary>& ArithmeticLibraries() {
  static const auto* const kLibraries = [] {
    auto* libraries = new std::vector<SharedLibrary>;
    for (const char* name : {"libm.so.6", "libmvec.so.1", "libgcc_s.so.1"}) {
      if (auto library = SharedLibrary::Open({name}); library.ok()) libraries->push_back(*library);
    }
    return libraries;
  }();
  return *kLibraries;
}

}  // namespace

void* RuntimeSymbol(const std::string& name) {
  if (name == "memcpy") return reinterpret_cast<void*>(&std::memcpy);
  if (name == "memmove") return reinterpret_cast<void*>(&std::memmove);
  if (name == "memset") return reinterpret_cast<void*>(&std::memset);
  if (name == "__truncsfbf2") return reinterpret_cast<void*>(&TruncateToBf16<float>);
  if (name == "__truncdfbf2") return reinterpret_cast<void*>(&TruncateToBf16<double>);
  for (const SharedLibrary& library : ArithmeticLibraries()) {
    if (void* address = library.Find(name.c_str())) return address;
  }
  return nullptr;
}

}  // namespace tensord::backends
