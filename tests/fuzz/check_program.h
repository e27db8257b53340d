// What must hold for any bytes that a client sends as a program.
#pragma once

#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>

#include "hlo/import/read.h"
#include "hlo/import/text/printer.h"

namespace tensord::hlo {

// The bytes are refused as the client's fault, or give a module whose text is read back too.
inline void CheckProgram(std::string_view bytes) {
  // Lower than the default, so that programs which reach it fit the fuzzer's time and memory.
  const absl::StatusOr<Module> module =
      ReadProgram(bytes, {.max_instructions = 20'000}, {.argument_sizes = {{5, 4}}});
  absl::Status fault = module.status();
  if (absl::IsInvalidArgument(fault) || absl::IsUnimplemented(fault) ||
      absl::IsResourceExhausted(fault)) {
    return;
  }
  if (module.ok()) fault = ReadProgram(ToText(*module)).status();
  if (fault.ok()) return;
  std::cerr << fault << '\n' << (module.ok() ? ToText(*module) : "");
  std::abort();
}

}  // namespace tensord::hlo
