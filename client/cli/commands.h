// The commands of tensorctl. They print their results, and leave errors to the caller.
#pragma once

#include <absl/status/status.h>

#include "client/cli/command_line.h"

namespace tensord::cli {

absl::Status DevicesCommand(const CommandLine& line);
absl::Status CompileCommand(const CommandLine& line);
absl::Status RunCommand(const CommandLine& line);
absl::Status BenchCommand(const CommandLine& line);

}  // namespace tensord::cli
