#include "server/daemon/grpc_methods.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/impl/codegen/method_handler.h>
#include <grpcpp/server_context.h>

#include <cstring>
#include <deque>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/grpc_bytes.h"
#include "proto/wire/protocol.h"
#include "server/daemon/acceptor.h"
#include "server/rpc/service.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

namespace hooks = grpc::experimental;

using ByteStream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// Escaped, a status message must fit in the 8 KiB of metadata that clients accept by default.
constexpr size_t kMaxStatusMessageBytes = 2000;

// Keeps a message's buffers, and tells the meter when they go.
class MeteredMessage {
 public:
  MeteredMessage(std::shared_ptr<const void> buffers, int64_t bytes,
                 std::shared_ptr<ReceiveMeter> meter)
      : buffers_(std::move(buffers)), bytes_(bytes), meter_(std::move(meter)) {}
  MeteredMessage(const MeteredMessage&) = delete;
  MeteredMessage& operator=(const MeteredMessage&) = delete;
  ~MeteredMessage() { meter_->Release(bytes_); }

 private:
  const std::shared_ptr<const void> buffers_;
  const int64_t bytes_;
  const std::shared_ptr<ReceiveMeter> meter_;
};

class GrpcServerStream final : public wire::ServerStream {
 public:
  GrpcServerStream(grpc::ServerContext& context, ByteStream& stream, Connections& connections)
      : context_(context),
        stream_(stream),
        connections_(connections),
        connection_(ConnectionName(context.peer())) {}

  // Call it first.
  absl::Status FindConnection() {
    TD_ASSIGN_OR_RETURN(const Peer peer, connections_.PeerOf(connection_));
    unix_user_ = peer.user;
    TD_ASSIGN_OR_RETURN(meter_, connections_.MeterOf(connection_));
    return {};
  }

  std::string session() const override { return Metadata(wire::kSessionMetadata); }

  wire::Caller caller() const override {
    wire::Caller caller{.unix_user = unix_user_};
    const std::string header = Metadata(wire::kTokenMetadata);
    if (absl::StartsWithIgnoreCase(header, wire::kTokenPrefix)) {
      caller.token = header.substr(std::strlen(wire::kTokenPrefix));
    }
    if (const auto peer = context_.auth_context(); peer != nullptr && peer->IsPeerAuthenticated()) {
      caller.has_certificate = true;
      const auto names = peer->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
      if (names.size() == 1) caller.certificate_name.assign(names[0].data(), names[0].size());
    }
    return caller;
  }

  absl::Status Admit(const std::string& tenant) override {
    TD_ASSIGN_OR_RETURN(ticket_, connections_.AdmitCall(connection_, tenant));
    return {};
  }

  std::optional<wire::Incoming> Read() override {
    grpc::ByteBuffer buffer;
    if (!stream_.Read(&buffer)) return std::nullopt;
    const auto bytes = static_cast<int64_t>(buffer.Length());
    wire::Incoming message = wire::FromByteBuffer(buffer);
    message.owner = std::make_shared<MeteredMessage>(std::move(message.owner), bytes, meter_);
    return message;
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
  Connections& connections_;
  const std::string connection_;
  SocketOwner unix_user_;
  std::shared_ptr<ReceiveMeter> meter_;
  Connections::Ticket ticket_;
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
  ByteService(wire::CallHandler& handler, Connections& connections) {
    using Handler =
        grpc::internal::BidiStreamingHandler<ByteService, grpc::ByteBuffer, grpc::ByteBuffer>;
    for (const std::string& method : server::Service::Methods()) {
      const auto serve = [&handler, &connections, method](
                             ByteService*, grpc::ServerContext* context, ByteStream* bytes) {
        GrpcServerStream stream(*context, *bytes, connections);
        absl::Status status = stream.FindConnection();
        if (status.ok()) status = handler.Serve(method, stream);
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

// gRPC destroys it when the call ends.
class AnonymousCall final : public hooks::Interceptor {
 public:
  AnonymousCall(grpc::ServerContextBase& context, Connections& connections)
      : context_(context), connections_(connections) {}

  void Intercept(hooks::InterceptorBatchMethods* step) override {
    if (step->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
      ticket_ = connections_.AdmitAnonymousCall(ConnectionName(context_.peer()));
      if (!ticket_.ok()) {
        Log(LogLevel::kDebug, std::string(ticket_.status().message()));
        context_.TryCancel();
      }
    }
    step->Proceed();
  }

 private:
  grpc::ServerContextBase& context_;
  Connections& connections_;
  absl::StatusOr<Connections::Ticket> ticket_;
};

class AnonymousCallLimiter final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit AnonymousCallLimiter(Connections& connections) : connections_(connections) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    const absl::string_view method = absl::NullSafeStringView(call->method());
    if (!absl::StartsWith(method, "/grpc.reflection.") &&
        method != "/grpc.health.v1.Health/Watch") {
      return nullptr;
    }
    return new AnonymousCall(*call->server_context(), connections_);
  }

 private:
  Connections& connections_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeGrpcMethods(wire::CallHandler& handler,
                                               Connections& connections) {
  return std::make_unique<ByteService>(handler, connections);
}

std::unique_ptr<hooks::ServerInterceptorFactoryInterface> MakeAnonymousCallLimiter(
    Connections& connections) {
  return std::make_unique<AnonymousCallLimiter>(connections);
}

}  // namespace tensord::server
