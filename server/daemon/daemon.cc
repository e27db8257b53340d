#include "server/daemon/daemon.h"

#include <absl/strings/str_cat.h>
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iostream>
#include <thread>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/compile/sandbox.h"
#include "server/daemon/grpc_server.h"
#include "server/daemon/metrics_server.h"
#include "server/daemon/secrets_folder.h"
#include "server/daemon/signals.h"

namespace tensord::server {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{100};
// After a device has failed: time for clients to learn why, and for probes to see it.
constexpr std::chrono::seconds kLastWordsTime{2};
// For work to stop and memory to be freed, once the daemon is shutting down.
constexpr std::chrono::seconds kLongestShutdown{3};

// gRPC allocates a buffer for every read. By default glibc hands freed ones straight back to the
// system, and faulting them in again costs more than receiving the bytes.
void KeepFreedBuffers() {
  mallopt(M_ARENA_MAX, 4);
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

absl::Status CheckSetUp(const DaemonOptions& options) {
  const SecretsFolder folder{options.secrets_dir};
  if (folder.path.empty() || options.service.tenants_file != folder.tenants() ||
      access(folder.tenants().c_str(), F_OK) == 0 || errno != ENOENT) {
    return {};
  }
  return absl::FailedPreconditionError(
      absl::StrCat(wire::Quoted(folder.path),
                   " has no tenants.json. Run `tensord init` with this --secrets-dir ",
                   "first, or give --secrets-dir '' to do without TLS and tenants"));
}

void WarnOfWeakSpots(const DaemonOptions& options) {
  for (const wire::Address& address : options.addresses) {
    if (!IsExposed(address, options)) continue;
    Log(LogLevel::kWarning,
        absl::StrCat(address.ToString(), " is open to the network without TLS or authentication"));
  }
  if (const std::string missing = MissingSandboxFeatures();
      !missing.empty() && !options.is_private) {
    Log(LogLevel::kWarning,
        absl::StrCat("compile workers are not fully confined: this system lacks ", missing));
  }
}

// Scripts, and the client of a private daemon, wait for these lines.
void PrintAddresses(const GrpcServer& server, const MetricsServer* metrics) {
  for (const wire::Address& address : server.addresses()) {
    std::cout << "listening on " << address.ToString() << '\n';
  }
  if (server.health_address())
    std::cout << "health on " << server.health_address()->ToString() << '\n';
  if (metrics != nullptr) std::cout << "metrics on " << metrics->address().ToString() << '\n';
  std::cout.flush();
}

void Reload(Service& service, GrpcServer& server) {
  bool whole = true;
  for (const absl::Status& status : {server.ReloadCertificates(), service.ReloadTenants()}) {
    if (status.ok()) continue;
    Log(LogLevel::kError, absl::StrCat("keeping the old settings: ", status.message()));
    whole = false;
  }
  if (whole) Log(LogLevel::kInfo, "reloaded");
}

void Drain(Service& service, const Signals& signals, std::chrono::milliseconds limit) {
  Log(LogLevel::kInfo, "draining");
  service.RefuseNewSessions();
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (service.IsInUse() && std::chrono::steady_clock::now() < deadline &&
         signals.Wait(kWatchInterval) != Signal::kStop) {
  }
}

absl::Status ServeUntilStopped(Service& service, GrpcServer& server, const Signals& signals,
                               const DaemonOptions& options, ExitDeadline& exit_deadline) {
  while (true) {
    const Signal signal = signals.Wait(kWatchInterval);
    if (signal == Signal::kReload) Reload(service, server);
    if (signal == Signal::kDrain || signal == Signal::kStop) {
      server.ReportNotServing();
      if (signal == Signal::kStop) return {};
      if (options.service.state_dir.empty()) {
        Drain(service, signals, options.drain_time);
      } else {
        Log(LogLevel::kInfo, "saving sessions");
        exit_deadline.Set(
            std::chrono::ceil<std::chrono::seconds>(options.save_time) + kLongestShutdown, 1);
        service.SaveSessions(options.drain_time, options.save_time);
      }
      return {};
    }
    if (absl::Status health = service.CheckDevices(); !health.ok()) {
      server.ReportNotServing();
      service.Shutdown(absl::StrCat(health.message(), ", and all sessions' tensors are lost"));
      std::this_thread::sleep_for(kLastWordsTime);
      return health;
    }
  }
}

absl::Status StartAndServe(const DaemonOptions& options) {
  TD_ASSIGN_OR_RETURN(const Signals signals, Signals::Watch(options.is_private));
  TD_RETURN_IF_ERROR(CheckSetUp(options));
  TD_ASSIGN_OR_RETURN(const ConnectionLimits limits, FitToSystemLimits(options));
  umask(S_IRWXG | S_IRWXO);  // The files of the compile cache hold tenants' programs.
  KeepFreedBuffers();
  ExitDeadline exit_deadline;  // Outlives the service, whose destructor waits for the devices.
  TD_ASSIGN_OR_RETURN(const auto service, Service::Create(options.service));
  std::unique_ptr<MetricsServer> metrics;
  if (options.metrics_address) {
    TD_ASSIGN_OR_RETURN(metrics, MetricsServer::Start(*service, *options.metrics_address));
  }
  TD_ASSIGN_OR_RETURN(const auto server, GrpcServer::Start(*service, options, limits));
  WarnOfWeakSpots(options);
  PrintAddresses(*server, metrics.get());
  absl::Status outcome = ServeUntilStopped(*service, *server, signals, options, exit_deadline);
  Log(LogLevel::kInfo, "shutting down");
  exit_deadline.Set(kLongestShutdown, outcome.ok() ? 0 : 1);
  service->Shutdown("the daemon is shutting down");
  return outcome;
}

}  // namespace

absl::Status RunDaemon(const DaemonOptions& options) {
  try {
    return StartAndServe(options);
  } catch (const std::system_error& error) {
    return OutOfThreads(error);
  }
}

}  // namespace tensord::server
