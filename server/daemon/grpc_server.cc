#include "server/daemon/grpc_server.h"

#include <absl/strings/str_cat.h>
#include <absl/synchronization/mutex.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/grpc_bytes.h"
#include "proto/wire/posix.h"
#include "server/daemon/acceptor.h"
#include "server/daemon/grpc_methods.h"
#include "server/daemon/limited_warnings.h"
#include "server/daemon/shared_memory_server.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

using grpc::experimental::ExternalConnectionAcceptor;

constexpr int kKeepaliveMs = 10'000;
// HTTP/2 recommends at least 100. A gRPC client holds further calls back until one has ended.
constexpr int kMaxCallsPerConnection = 128;
constexpr int kMaxProbesPerConnection = 16;
constexpr int kMaxProbeBytes = 4096;
constexpr int64_t kProbeBufferBytes = int64_t{256} << 20;
// Connections ends whoever passes max-receive-bytes. gRPC's own quota, at which it cancels anyone's
// calls, lies above that by more than can arrive between two checks.
constexpr int64_t kReceiveHeadroomBytes = int64_t{2} << 30;
constexpr std::chrono::milliseconds kShutdownGrace{500};

// Reflection asks for no token.
class WithoutReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins,
                  [](const auto& plugin) { return plugin->name() == "proto_server_reflection"; });
  }
};

// gRPC checks the size of a message only once it holds all of it, and has decompressed it. So it
// gets a quota of memory, beyond which it cancels calls, and may decompress nothing.
//
// The quota has no limit on threads, since gRPC never gets back the share of one that failed to
// start. Connections limits the calls instead.
void LimitMessages(grpc::ServerBuilder& builder, int64_t largest_message, int64_t all_buffers) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(largest_message));
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(all_buffers));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
}

void LimitCalls(grpc::ServerBuilder& builder, int per_connection, Connections& connections) {
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, per_connection);
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> limiters;
  limiters.push_back(MakeAnonymousCallLimiter(connections));
  builder.experimental().SetInterceptorCreators(std::move(limiters));
}

void Configure(grpc::ServerBuilder& builder, const DaemonOptions& options,
               Connections& connections) {
  LimitCalls(builder, kMaxCallsPerConnection, connections);
  if (!options.service.tenants_file.empty()) {
    builder.SetOption(std::make_unique<WithoutReflection>());
  }
  LimitMessages(builder, LargestMessageBytes(options),
                connections.max_receive_bytes() + kReceiveHeadroomBytes);
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, wire::kMaxSocketReadBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_WRITE_BUFFER_SIZE, wire::kGatheredWriteBytes);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kSilenceLimitMs);
  // Pings find a vanished client, so that its lease can start. Clients may ping as they like.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kSilenceLimitMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
}

// gRPC reports an error for each failed handshake or malformed call, which anyone can cause.
void LogForGrpc(gpr_log_func_args* entry) {
  static auto* const warnings = new LimitedWarnings();
  const std::string text = absl::StrCat("gRPC: ", entry->message);
  entry->severity == GPR_LOG_SEVERITY_ERROR ? warnings->Warn(text) : Log(LogLevel::kDebug, text);
}

class RunningServer final : public GrpcServer {
 public:
  RunningServer(Service& service, const DaemonOptions& options, const ConnectionLimits& limits)
      : service_(service), connections_(limits), methods_(MakeGrpcMethods(service, connections_)) {
    if (!options.tls.certificate.empty()) tls_.emplace(options.tls);
  }

  ~RunningServer() override {
    acceptor_.reset();
    listeners_.clear();
    for (const auto& server : servers_) {
      server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    }
  }

  absl::Status Listen(const DaemonOptions& options) {
    TD_RETURN_IF_ERROR(ReloadCertificates());
    TD_ASSIGN_OR_RETURN(grpc::Server* const server, StartMainServer(options));
    std::vector<Acceptor::Port> ports;
    for (const wire::Address& address : options.addresses) {
      TD_ASSIGN_OR_RETURN(ports.emplace_back(), OpenPort(address, options.socket_mode, *server));
      addresses_.push_back(ports.back().listener->address());
      if (address.is_unix()) OfferSharedMemory(address.path, options.socket_mode);
    }
    if (options.health_address) {
      TD_ASSIGN_OR_RETURN(grpc::Server* const probed, StartProbeServer());
      TD_ASSIGN_OR_RETURN(ports.emplace_back(),
                          OpenPort(*options.health_address, options.socket_mode, *probed));
      health_address_ = ports.back().listener->address();
    }
    TD_ASSIGN_OR_RETURN(acceptor_,
                        Acceptor::Start(std::move(ports), options.socket_mode, connections_));
    return {};
  }

  const std::vector<wire::Address>& addresses() const override { return addresses_; }
  const std::optional<wire::Address>& health_address() const override { return health_address_; }

  absl::Status ReloadCertificates() override { return tls_ ? tls_->Load() : absl::OkStatus(); }

  void ReportNotServing() override {
    for (const auto& server : servers_) server->GetHealthCheckService()->Shutdown();
  }

 private:
  absl::StatusOr<grpc::Server*> StartMainServer(const DaemonOptions& options) {
    grpc::ServerBuilder builder;
    Configure(builder, options, connections_);
    builder.RegisterService(methods_.get());
    if (tls_) {
      tls_entrance_ = builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          tls_->MakeCredentials());
    }
    return Build(builder);
  }

  // Kubernetes' probes speak no TLS, so they get a server that has nothing to protect.
  absl::StatusOr<grpc::Server*> StartProbeServer() {
    grpc::ServerBuilder builder;
    LimitCalls(builder, kMaxProbesPerConnection, connections_);
    LimitMessages(builder, kMaxProbeBytes, kProbeBufferBytes);
    builder.SetOption(std::make_unique<WithoutReflection>());
    builder.RegisterCallbackGenericService(&no_methods_);  // gRPC wants one besides health.
    return Build(builder);
  }

  absl::StatusOr<grpc::Server*> Build(grpc::ServerBuilder& builder) {
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (server == nullptr) return absl::UnavailableError("cannot start gRPC: see the log above");
    server->GetHealthCheckService()->SetServingStatus("tensord.v1.Tensord", true);
    return servers_.emplace_back(std::move(server)).get();
  }

  absl::StatusOr<Acceptor::Port> OpenPort(const wire::Address& address, mode_t socket_mode,
                                          grpc::Server& server) {
    TD_ASSIGN_OR_RETURN(auto listener, Listener::Open(address, socket_mode));
    const auto serve = [this, &server, tls = address.tls](int socket) {
      // Only this way gives a connection on a Unix socket a name of its own.
      if (!tls) return grpc::AddInsecureChannelFromFd(&server, socket);
      ExternalConnectionAcceptor::NewConnectionParameters connection{.fd = socket};
      tls_entrance_->HandleNewConnection(&connection);
    };
    return Acceptor::Port{listeners_.emplace_back(std::move(listener)).get(), serve};
  }

  void OfferSharedMemory(const std::string& path, mode_t socket_mode) {
    auto listener = Listener::Open({.path = wire::SharedMemorySocket(path)}, socket_mode);
    if (!listener.ok()) {
      return Log(LogLevel::kWarning,
                 absl::StrCat("clients get no shared memory: ", listener.status().message()));
    }
    shared_memory_.push_back(
        std::make_unique<SharedMemoryServer>(*std::move(listener), socket_mode, service_));
  }

  Service& service_;
  Connections connections_;
  const std::unique_ptr<grpc::Service> methods_;
  grpc::CallbackGenericService no_methods_;
  std::vector<wire::Address> addresses_;
  std::optional<wire::Address> health_address_;
  std::optional<Tls> tls_;
  std::unique_ptr<ExternalConnectionAcceptor> tls_entrance_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::vector<std::unique_ptr<SharedMemoryServer>> shared_memory_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Service& service,
                                                              const DaemonOptions& options,
                                                              const ConnectionLimits& limits) {
  TD_RETURN_IF_ERROR(CheckThreadsCanStart());  // gRPC aborts if it cannot start its first ones.
  gpr_set_log_function(LogForGrpc);
  // Debian builds Abseil with this debugging aid on, so each of gRPC's locks takes a global one.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc_init();  // Never undone: gRPC's own shutdown can wait ten seconds for an idle poller.
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto server = std::make_unique<RunningServer>(service, options, limits);
  TD_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace tensord::server
