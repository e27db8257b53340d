// tensord: lends this machine's devices over gRPC.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <string_view>

#include "proto/wire/protocol.h"
#include "server/compile/compile_service.h"
#include "server/daemon/daemon.h"
#include "server/daemon/flags.h"

namespace tensord::server {
namespace {

int ExitStatusOf(const absl::Status& status) {
  if (!status.ok())
    std::cerr << "tensord: " << wire::Printable(std::string(status.message())) << '\n';
  return status.ok() ? 0 : 1;
}

int Serve(const DaemonOptions& options) {
  SetLogLevel(options.log_level);
  SetLogFormat(options.log_format);
  const absl::Status status = RunDaemon(options);
  for (const wire::Address& address : options.addresses) {
    if (options.is_private && address.is_unix()) {
      rmdir(std::filesystem::path(address.path).parent_path().c_str());
    }
  }
  if (status.ok() || options.log_format == LogFormat::kText) return ExitStatusOf(status);
  Log(LogLevel::kError, std::string(status.message()));
  return 1;
}

int RunCommandLine(int argc, char** argv) {
  const std::variant<DaemonOptions, Subcommand, int> parsed = ParseFlags(argc, argv);
  if (const auto* options = std::get_if<DaemonOptions>(&parsed)) return Serve(*options);
  if (const auto* run = std::get_if<Subcommand>(&parsed)) return ExitStatusOf((*run)());
  return std::get<int>(parsed);
}

}  // namespace
}  // namespace tensord::server

int main(int argc, char** argv) {
  // A write that passes `ulimit -f` then fails like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  if (argc == 2 && std::string_view(argv[1]) == tensord::server::kCompileWorkerFlag) {
    return tensord::server::RunCompileWorker();
  }
  return tensord::server::RunCommandLine(argc, argv);
}
