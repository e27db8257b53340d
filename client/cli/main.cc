#include "client/cli/command_line.h"
#include "client/cli/report.h"

int main(int argc, char** argv) {
  namespace cli = tensord::cli;
  const std::variant<cli::CommandLine, int> parsed = cli::ParseCommandLine(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const auto& line = std::get<cli::CommandLine>(parsed);
  const absl::Status status = line.command(line);
  if (status.ok()) return cli::kExitDone;
  cli::PrintError(status);
  return cli::kExitFailed;
}
