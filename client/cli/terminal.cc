#include "client/cli/terminal.h"

#include <cstdio>

#include "core/base/file.h"
#include "proto/wire/protocol.h"
#include "tensord/absl_status.h"

namespace tensord::cli {

absl::Status Print(const std::string& text) {
  if (std::fputs(wire::PrintableLines(text).c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    return FileError("write", "standard output");
  }
  return absl::OkStatus();
}

void PrintError(const std::string& message) {
  std::fprintf(stderr, "tensorctl: %s\n", wire::PrintableLines(message).c_str());
}

void PrintError(const absl::Status& error) { PrintError(FromAbsl(error).ToString()); }

}  // namespace tensord::cli
