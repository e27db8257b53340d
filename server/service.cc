#include "server/service.h"

#include <absl/strings/str_format.h>

#include <condition_variable>
#include <optional>
#include <thread>
#include <utility>

#include "core/status_macros.h"
#include "server/calls.h"
#include "server/log.h"

namespace tensord::server {
namespace {

constexpr std::chrono::milliseconds kLeaseCheckInterval{200};

class DaemonService final : public Service {
 public:
  DaemonService(ServiceOptions options, OwnedDevices devices,
                std::unique_ptr<CompileService> compiler)
      : options_(std::move(options)),
        devices_(std::move(devices)),
        machine_(std::in_place, options_, devices_, std::move(compiler)),
        tenant_(*machine_),
        lease_keeper_([this](const std::stop_token& stop) { KeepLeases(stop); }) {}

  ~DaemonService() override {
    lease_keeper_ = {};
    tenant_.EndAllSessions();
    machine_.reset();  // Its threads finish the sessions' work, which refers to the tenant.
  }

  absl::Status Serve(const std::string& method, wire::ServerStream& stream) override {
    if (method == wire::kSessionMethod) return ServeSession(*machine_, tenant_, stream);
    TD_ASSIGN_OR_RETURN(const Visit record, tenant_.FindSession(stream.session()));
    if (method == wire::kUploadMethod) return ServeUpload(*record, stream);
    if (method == wire::kDownloadMethod) return ServeDownload(*record, stream);
    return ServeUnary(method, *record->session, stream);
  }

  absl::Status ShareMemory(const std::string& session, int socket) override {
    TD_ASSIGN_OR_RETURN(const Visit record, tenant_.FindSession(session));
    return record->shared_memory.SendTo(socket);
  }

  void Shutdown() override { tenant_.EndAllSessions(); }

 private:
  void KeepLeases(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (
        !stopped.wait_for(lock, stop, kLeaseCheckInterval, [&] { return stop.stop_requested(); })) {
      tenant_.EndExpiredSessions();
    }
  }

  const ServiceOptions options_;
  const OwnedDevices devices_;
  std::optional<Machine> machine_;
  Tenant tenant_;  // Every caller is this one.
  std::jthread lease_keeper_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Create(ServiceOptions options) {
  TD_ASSIGN_OR_RETURN(OwnedDevices devices, backends::OpenDevices(options.backends));
  std::string warmed_backend;
  for (const auto& device : devices) {
    const backends::DeviceInfo& info = device->info();
    Log(LogLevel::kInfo, absl::StrFormat("%s: %s, %d compute units, %d MiB", info.name, info.model,
                                         info.compute_units, info.memory_limit_bytes >> 20));
    if (std::exchange(warmed_backend, info.backend) == info.backend) continue;
    if (auto target = device->target(); target.ok()) {
      options.compile.warm_targets.push_back(*std::move(target));
    }
  }
  TD_ASSIGN_OR_RETURN(auto compiler, CompileService::Create(options.compile));
  return std::make_unique<DaemonService>(std::move(options), std::move(devices),
                                         std::move(compiler));
}

std::vector<std::string> Service::Methods() {
  const auto& service = *v1::Request::descriptor()->file()->service(0);
  std::vector<std::string> methods;
  for (int i = 0; i < service.method_count(); ++i) methods.push_back(service.method(i)->name());
  return methods;
}

}  // namespace tensord::server
