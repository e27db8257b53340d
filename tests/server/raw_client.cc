#include "tests/server/raw_client.h"

#include <csignal>

#include "client/link/grpc_transport.h"
#include "proto/wire/convert.h"

namespace tensord {

RawCall::RawCall(const std::string& address, const std::string& method, const std::string& session,
                 const std::string& token)
    : stream_(client::MakeGrpcTransport()
                  ->Connect(wire::Address::Parse(address).value(),
                            {.stall_timeout = std::chrono::minutes(1), .token = token})
                  ->Open(method, session)) {}

void RawCall::FinishWrites() {
  while (stream_->unfinished_writes() > 0) {
    wire::ClientStream::Polled polled = stream_->Poll(wire::Clock::now() + std::chrono::seconds(1));
    if (polled.end) return;
    if (polled.message) unread_.push_back(*std::move(polled.message));
  }
}

absl::Status RawCall::ReceiveInto(google::protobuf::Message& message,
                                  std::chrono::milliseconds limit) {
  for (const auto until = wire::Clock::now() + limit; unread_.empty();) {
    if (wire::Clock::now() >= until) return absl::DeadlineExceededError("no message came");
    wire::ClientStream::Polled polled = stream_->Poll(until);
    if (polled.end) return polled.end->ok() ? absl::OutOfRangeError("the end") : *polled.end;
    if (polled.message) unread_.push_back(*std::move(polled.message));
  }
  const wire::Incoming next = std::move(unread_.front());
  unread_.pop_front();
  return wire::Parse(next, message);
}

void RawSession::Send(const std::string& batch) {
  call_.Send(FromText<v1::SessionRequest>(batch));
  call_.FinishWrites();
}

RawSession::RawSession(const std::string& address, const std::string& resumed,
                       const std::string& token)
    : call_(address, "Session", "", token) {
  Send("hello { protocol_version: 1 session: '" + resumed + "' }");
  first_ = call_.Receive<v1::SessionReply>().value();
}

absl::StatusOr<v1::Reply> RawSession::ReplyTo(uint64_t id, std::chrono::milliseconds limit) {
  while (true) {
    TD_ASSIGN_OR_RETURN(const auto batch, call_.Receive<v1::SessionReply>(limit));
    for (const v1::Reply& reply : batch.replies()) {
      if (reply.id() != id) continue;
      if (reply.has_error()) return wire::FromProto(reply.error());
      return reply;
    }
  }
}

void ProtocolTest::TearDown() { EXPECT_EQ(daemon_->process().Finish(SIGINT), 0); }

void ProtocolTest::Restart(std::vector<std::string> flags) {
  daemon_ = nullptr;
  flags.insert(flags.end(), {"--backends", "cpu", "--cpu-threads", "1"});
  daemon_ = harness::DaemonProcess::Start(flags, {"127.0.0.1:0", "unix:" + socket_path()}).value();
}

absl::StatusOr<std::string> ProtocolTest::Download(const std::string& request,
                                                   const std::string& session) {
  RawCall call(address(), "TransferToClient", session, token_);
  call.Send(FromText<v1::TransferToClientRequest>(request));
  for (std::string data;;) {
    const auto reply = call.Receive<v1::TransferToClientReply>();
    if (absl::IsOutOfRange(reply.status())) return data;
    TD_RETURN_IF_ERROR(reply.status());
    data += reply->data();
  }
}

int64_t ProtocolTest::MemoryUsed() {
  const auto reply = Call<v1::ListDevicesRequest, v1::ListDevicesReply>("ListDevices", {""});
  return reply.value().devices(0).memory_used_bytes();
}

}  // namespace tensord
