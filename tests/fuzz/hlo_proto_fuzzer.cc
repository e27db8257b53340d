#include <cstddef>
#include <cstdint>

#include "hlo/import/proto/reader.h"
#include "tests/fuzz/check_program.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (!tensord::hlo::IsHloProto(bytes)) return -1;  // Keeps it out of the corpus.
  tensord::hlo::CheckProgram(bytes);
  return 0;
}
