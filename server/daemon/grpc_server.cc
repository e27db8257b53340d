#include "server/daemon/grpc_server.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/synchronization/mutex.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security_constants.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/codegen/method_handler.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>
#include <utility>

#include "core/status_macros.h"
#include "proto/grpc_bytes.h"
#include "proto/protocol.h"
#include "server/daemon/listen.h"
#include "server/log.h"
#include "server/shared_memory.h"

namespace tensord::server {
namespace {

using ByteStream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

constexpr int kKeepaliveMs = 10'000;
constexpr int kProbeThreads = 8;
constexpr int kMaxProbeBytes = 4096;
// Escaped, a status message must fit in the 8 KiB of metadata that clients accept by default.
constexpr size_t kMaxStatusMessageBytes = 2000;
constexpr std::chrono::milliseconds kShutdownGrace{500};

class GrpcServerStream final : public wire::ServerStream {
 public:
  GrpcServerStream(grpc::ServerContext& context, ByteStream& stream)
      : context_(context), stream_(stream) {}

  std::string session() const override { return Metadata(wire::kSessionMetadata); }

  wire::Caller caller() const override {
    wire::Caller caller;
    const std::string header = Metadata(wire::kTokenMetadata);
    if (absl::StartsWithIgnoreCase(header, wire::kTokenPrefix)) {
      caller.token = header.substr(std::strlen(wire::kTokenPrefix));
    }
    if (const auto peer = context_.auth_context(); peer != nullptr && peer->IsPeerAuthenticated()) {
      const auto names = peer->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
      if (names.size() == 1) caller.certificate_name.assign(names[0].data(), names[0].size());
    }
    return caller;
  }

  std::optional<wire::Incoming> Read() override {
    grpc::ByteBuffer buffer;
    if (!stream_.Read(&buffer)) return std::nullopt;
    return wire::FromByteBuffer(buffer);
  }

  bool Write(wire::Outgoing message) override {
    // The first write carries the headers, and would not end while gRPC holds those back.
    message.more_follows &= std::exchange(has_written_, true);
    const grpc::WriteOptions options = wire::WriteOptionsOf(message);
    return stream_.Write(wire::ToByteBuffer(std::move(message)), options);
  }

  bool IsCancelled() override { return context_.IsCancelled(); }
  void Cancel() override { context_.TryCancel(); }

 private:
  std::string Metadata(const char* key) const {
    const auto found = context_.client_metadata().find(key);
    if (found == context_.client_metadata().end()) return "";
    return {found->second.data(), found->second.size()};
  }

  grpc::ServerContext& context_;
  ByteStream& stream_;
  bool has_written_ = false;
};

grpc::Status ToGrpc(const absl::Status& status) {
  const std::string message(status.message().substr(0, kMaxStatusMessageBytes));
  return {static_cast<grpc::StatusCode>(status.code()), wire::ValidUtf8(message)};
}

// Registers the methods as generated code does, but as streams of bytes, so that tensor data need
// not pass through protobuf. On the wire a unary call is a stream of one message.
class ByteService final : public grpc::Service {
 public:
  explicit ByteService(wire::CallHandler& handler) {
    using Handler =
        grpc::internal::BidiStreamingHandler<ByteService, grpc::ByteBuffer, grpc::ByteBuffer>;
    for (const std::string& method : server::Service::Methods()) {
      const auto serve = [&handler, method](ByteService*, grpc::ServerContext* context,
                                            ByteStream* bytes) {
        GrpcServerStream stream(*context, *bytes);
        const absl::Status status = handler.Serve(method, stream);
        if (!status.ok()) Log(LogLevel::kDebug, absl::StrCat(method, ": ", status.ToString()));
        return ToGrpc(status);
      };
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.emplace_back(wire::MethodPath(method)).c_str(),
          grpc::internal::RpcMethod::BIDI_STREAMING, new Handler(serve, this)));
    }
  }

 private:
  std::deque<std::string> paths_;
};

// A stream of the reflection service takes a thread, and asks for no token.
class WithoutReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins,
                  [](const auto& plugin) { return plugin->name() == "proto_server_reflection"; });
  }
};

void Configure(grpc::ServerBuilder& builder, const ServiceOptions& options) {
  if (!options.tenants_file.empty()) builder.SetOption(std::make_unique<WithoutReflection>());
  constexpr int64_t kLargestInt = std::numeric_limits<int>::max();
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, wire::kMaxSocketReadBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_WRITE_BUFFER_SIZE, wire::kGatheredWriteBytes);
  builder.SetMaxReceiveMessageSize(static_cast<int>(
      std::min(std::min(options.limits.max_program_bytes, kLargestInt) + 2 * kMaxStructureBytes,
               kLargestInt)));
  // Pings find a vanished client, so that its lease can start. Clients may ping as they like.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 2 * kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Each call in progress has a thread, and no tenant may have more than half of them.
  grpc::ResourceQuota quota;
  quota.SetMaxThreads(static_cast<int>(2 * MaxCallsFor(options.max_sessions)));
  builder.SetResourceQuota(quota);
}

class RunningServer final : public GrpcServer {
 public:
  RunningServer(Service& service, const DaemonOptions& options)
      : service_(service),
        methods_(service),
        addresses_(options.addresses),
        health_address_(options.health_address) {
    if (!options.tls.certificate.empty()) tls_.emplace(options.tls);
  }

  ~RunningServer() override {
    for (const auto& server : servers_) {
      server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    }
  }

  absl::Status Listen(const ServiceOptions& options) {
    TD_RETURN_IF_ERROR(ReloadCertificates());
    grpc::ServerBuilder builder;
    Configure(builder, options);
    builder.RegisterService(&methods_);
    for (wire::Address& address : addresses_) AddPort(builder, address);
    TD_RETURN_IF_ERROR(Build(builder));
    for (const wire::Address& address : addresses_) {
      if (address.is_unix()) OfferSharedMemory(wire::SharedMemorySocket(address.path));
    }
    return health_address_ ? ListenForProbes() : absl::OkStatus();
  }

  const std::vector<wire::Address>& addresses() const override { return addresses_; }
  const std::optional<wire::Address>& health_address() const override { return health_address_; }

  absl::Status ReloadCertificates() override { return tls_ ? tls_->Load() : absl::OkStatus(); }

  void ReportNotServing() override {
    for (const auto& server : servers_) server->GetHealthCheckService()->Shutdown();
  }

 private:
  void AddPort(grpc::ServerBuilder& builder, wire::Address& address) {
    credentials_.push_back(address.tls ? tls_->MakeCredentials()
                                       : grpc::InsecureServerCredentials());
    builder.AddListeningPort(address.ToUri(), credentials_.back(),
                             address.is_unix() ? nullptr : &address.port);
  }

  absl::Status Build(grpc::ServerBuilder& builder) {
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (server == nullptr) return absl::UnavailableError("cannot listen: see the log above");
    server->GetHealthCheckService()->SetServingStatus("tensord.v1.Tensord", true);
    servers_.push_back(std::move(server));
    return {};
  }

  // Kubernetes' probes speak no TLS, so they get a server that has nothing to protect.
  absl::Status ListenForProbes() {
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kProbeThreads));
    builder.SetMaxReceiveMessageSize(kMaxProbeBytes);
    builder.SetOption(std::make_unique<WithoutReflection>());
    builder.RegisterCallbackGenericService(&no_methods_);  // gRPC wants one besides health.
    AddPort(builder, *health_address_);
    return Build(builder);
  }

  void OfferSharedMemory(const std::string& path) {
    absl::Status status = ClaimAddress({.path = path});
    if (status.ok()) {
      auto listener =
          SharedMemoryListener::Start(path, [this](const std::string& session, int socket) {
            return service_.ShareMemory(session, socket);
          });
      if (listener.ok()) return shared_memory_.push_back(*std::move(listener));
      status = listener.status();
    }
    Log(LogLevel::kWarning, absl::StrCat("clients get no shared memory: ", status.message()));
  }

  Service& service_;
  ByteService methods_;
  grpc::CallbackGenericService no_methods_;
  std::vector<wire::Address> addresses_;
  std::optional<wire::Address> health_address_;
  std::optional<Tls> tls_;
  std::vector<std::shared_ptr<grpc::ServerCredentials>> credentials_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  std::vector<std::unique_ptr<SharedMemoryListener>> shared_memory_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Service& service,
                                                              const DaemonOptions& options) {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Log(entry->severity == GPR_LOG_SEVERITY_ERROR ? LogLevel::kWarning : LogLevel::kDebug,
        absl::StrCat("gRPC: ", entry->message));
  });
  // Debian builds Abseil with this debugging aid on, so each of gRPC's locks takes a global one.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc_init();  // Never undone: gRPC's own shutdown can wait ten seconds for an idle poller.
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto server = std::make_unique<RunningServer>(service, options);
  // Changing the socket files' mode afterwards would leave a moment in which anyone could connect.
  const mode_t previous_mask = umask(ACCESSPERMS & ~options.socket_mode);
  const absl::Status status = server->Listen(options.service);
  umask(previous_mask);
  TD_RETURN_IF_ERROR(status);
  return server;
}

}  // namespace tensord::server
