#include "client/link/grpc_transport.h"

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "client/link/forked_sockets.h"
#include "client/link/grpc_socket_hook.h"
#include "client/link/process.h"
#include "proto/wire/grpc_bytes.h"
#include "proto/wire/protocol.h"

namespace tensord::client {
namespace {

// How long a destructor waits for gRPC to let go of a cancelled call.
constexpr std::chrono::milliseconds kDrainTime{200};

gpr_timespec ToDeadline(wire::Clock::time_point until) {
  const auto left = std::chrono::ceil<std::chrono::microseconds>(until - wire::Clock::now());
  if (left.count() <= 0) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(left.count(), GPR_TIMESPAN));
}

// All that gRPC refers to while an operation is under way.
struct GrpcCall {
  // False if operations are still under way at the deadline.
  bool Drain(gpr_timespec deadline) {
    void* tag = nullptr;
    bool ok = false;
    while (true) {
      const auto next = queue.AsyncNext(&tag, &ok, deadline);
      if (next != grpc::CompletionQueue::GOT_EVENT) return next == grpc::CompletionQueue::SHUTDOWN;
    }
  }

  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  grpc::ByteBuffer received;  // Its address is the tag of reads,
  grpc::Status status;        // this one's that of the end, and the context's that of writes.
};

class GrpcClientStream final : public wire::ClientStream {
 public:
  GrpcClientStream(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                   const std::string& session, const std::string& token) {
    if (!token.empty())
      call_->context.AddMetadata(wire::kTokenMetadata, wire::kTokenPrefix + token);
    if (!session.empty()) call_->context.AddMetadata(wire::kSessionMetadata, session);
    // The headers then go out with the first message, and starting the call is no operation.
    call_->context.set_initial_metadata_corked(true);
    call_->stream = grpc::GenericStub(channel).PrepareCall(&call_->context,
                                                           wire::MethodPath(method), &call_->queue);
    call_->stream->StartCall(nullptr);
  }

  ~GrpcClientStream() override {
    call_->context.TryCancel();
    call_->queue.Shutdown();
    if (call_->Drain(ToDeadline(wire::Clock::now() + kDrainTime))) return;
    // A write to a peer that reads nothing ends only with the connection.
    const InsideLibrary do_not_join;
    GrpcCall* const stuck = call_.release();
    const auto finish = [stuck] {
      stuck->Drain(gpr_inf_future(GPR_CLOCK_MONOTONIC));
      delete stuck;
    };
    ThreadGroup().Start(finish).IgnoreError();
  }

  void Write(wire::Outgoing message) override { Enqueue(std::move(message)); }
  void CloseWrites() override { Enqueue(std::nullopt); }

  int unfinished_writes() override {
    const std::lock_guard lock(mutex_);
    return static_cast<int>(waiting_.size()) + (writing_ ? 1 : 0);
  }

  Polled Poll(wire::Clock::time_point until) override {
    if (end_) return {.end = end_};
    if (!std::exchange(reading_, true)) call_->stream->Read(&call_->received, &call_->received);
    void* tag = nullptr;
    bool ok = false;
    while (call_->queue.AsyncNext(&tag, &ok, ToDeadline(until)) ==
           grpc::CompletionQueue::GOT_EVENT) {
      if (tag == &call_->status) {
        end_ = absl::Status(static_cast<absl::StatusCode>(call_->status.error_code()),
                            call_->status.error_message());
        return {.end = end_};
      }
      if (tag == &call_->context) {
        const std::lock_guard lock(mutex_);
        writing_ = false;
        writable_ &= ok;
        WriteNext();
        return {};
      }
      if (ok) {
        reading_ = false;
        return {.message = wire::FromByteBuffer(call_->received)};
      }
      const std::lock_guard lock(mutex_);
      writable_ = false;
      call_->stream->Finish(&call_->status, &call_->status);
    }
    return {};
  }

 private:
  // Nothing stands for the end of the writes.
  void Enqueue(std::optional<wire::Outgoing> message) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(message));
    WriteNext();
  }

  void WriteNext() {
    if (writing_ || !writable_ || waiting_.empty()) return;
    writing_ = true;
    std::optional<wire::Outgoing> message = std::move(waiting_.front());
    waiting_.pop_front();
    if (message) {
      const grpc::WriteOptions options = wire::WriteOptionsOf(*message);
      call_->stream->Write(wire::ToByteBuffer(*std::move(message)), options, &call_->context);
    } else {
      call_->stream->WritesDone(&call_->context);
    }
  }

  std::unique_ptr<GrpcCall> call_ = std::make_unique<GrpcCall>();
  // These belong to the thread that polls.
  bool reading_ = false;
  std::optional<absl::Status> end_;

  std::mutex mutex_;
  std::deque<std::optional<wire::Outgoing>> waiting_;
  bool writing_ = false;
  bool writable_ = true;
};

class GrpcChannel final : public wire::Channel {
 public:
  GrpcChannel(std::shared_ptr<grpc::Channel> channel, std::string token)
      : channel_(std::move(channel)), token_(std::move(token)) {}

  std::unique_ptr<wire::ClientStream> Open(const std::string& method,
                                           const std::string& session) override {
    return std::make_unique<GrpcClientStream>(channel_, method, session, token_);
  }

 private:
  const std::shared_ptr<grpc::Channel> channel_;
  const std::string token_;
};

grpc::ChannelArguments StartGrpcFor(const wire::ChannelOptions& options) {
  // Never undone: gRPC's shutdown is slow, and can hang or crash a process that is exiting.
  [[maybe_unused]] static const bool started = (grpc_init(), true);
  const int half_stall_ms =
      static_cast<int>(std::clamp<int64_t>(options.stall_timeout.count() / 2, 50, 1 << 30));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A connection of its own.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, options.use_proxy ? 1 : 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, half_stall_ms);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, half_stall_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, wire::kMaxSocketReadBytes);
  arguments.SetInt(GRPC_ARG_HTTP2_WRITE_BUFFER_SIZE, wire::kGatheredWriteBytes);
  arguments.SetMaxReceiveMessageSize(-1);
  return arguments;
}

class GrpcTransport final : public wire::Transport {
 public:
  std::unique_ptr<wire::Channel> Connect(const wire::Address& address,
                                         const wire::ChannelOptions& options) override {
    grpc::ChannelArguments arguments = StartGrpcFor(options);
    SetSocketHook(arguments, KeepFromForkedChildren);
    if (!options.server_name.empty()) arguments.SetSslTargetNameOverride(options.server_name);
    const auto credentials =
        address.tls ? grpc::SslCredentials({options.authority, options.key, options.certificate})
                    : grpc::InsecureChannelCredentials();
    return std::make_unique<GrpcChannel>(
        grpc::CreateCustomChannel(address.ToUri(), credentials, arguments), options.token);
  }
};

}  // namespace

std::shared_ptr<wire::Transport> MakeGrpcTransport() { return std::make_shared<GrpcTransport>(); }

std::unique_ptr<wire::Channel> MakeGrpcChannelOver(int socket,
                                                   const wire::ChannelOptions& options) {
  KeepFromForkedChildren(socket);
  grpc::ChannelArguments arguments = StartGrpcFor(options);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  return std::make_unique<GrpcChannel>(
      grpc::CreateCustomInsecureChannelFromFd("localhost", socket, arguments), options.token);
}

}  // namespace tensord::client
