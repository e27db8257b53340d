// What the user asked tensorctl to do.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensord/client.h"

namespace tensord::cli {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitWrongUsage = 2;

struct CommandLine {
  absl::Status (*command)(const CommandLine&) = nullptr;

  ClientOptions client;
  std::optional<std::chrono::nanoseconds> timeout;
  bool json = false;

  std::string program_path;
  CompileOptions compile;
  std::string target;

  std::vector<std::string> input_paths;
  std::string output_dir;
  int iterations = 10;
  int depth = 1;
};

// Gives an exit status instead if it has printed help, the version or a mistake.
std::variant<CommandLine, int> ParseCommandLine(int argc, const char* const* argv);

}  // namespace tensord::cli
