// Speaks the protocol message by message, as a client in another language would.
#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/text_format.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "proto/wire/framing.h"
#include "tensord/v1/tensord.pb.h"
#include "tests/server/harness/child_process.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace tensord {

template <typename Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

class RawCall {
 public:
  RawCall(const std::string& address, const std::string& method, const std::string& session = "",
          const std::string& token = "");

  void Send(const google::protobuf::Message& message) { SendBytes(message.SerializeAsString()); }
  void SendBytes(std::string bytes) { stream_->Write({.head = std::move(bytes)}); }
  // Writes only go on while someone polls.
  void FinishWrites();
  void CloseWrites() { stream_->CloseWrites(); }

  // At the end of the call this gives its error, or OUT_OF_RANGE if it had none.
  template <typename Message>
  absl::StatusOr<Message> Receive(std::chrono::milliseconds limit = std::chrono::seconds(60)) {
    Message message;
    TD_RETURN_IF_ERROR(ReceiveInto(message, limit));
    return message;
  }

 private:
  absl::Status ReceiveInto(google::protobuf::Message& message, std::chrono::milliseconds limit);

  std::unique_ptr<wire::ClientStream> stream_;
  std::deque<wire::Incoming> unread_;
};

// A Session stream that has been welcomed.
class RawSession {
 public:
  explicit RawSession(const std::string& address, const std::string& resumed = "",
                      const std::string& token = "");

  const std::string& name() const { return first_.welcome().session(); }
  const v1::SessionReply& first() const { return first_; }
  RawCall& call() { return call_; }

  // Takes a SessionRequest in text format.
  void Send(const std::string& batch);
  // Passes over other replies. An error reply is given as its status.
  absl::StatusOr<v1::Reply> ReplyTo(uint64_t id,
                                    std::chrono::milliseconds limit = std::chrono::seconds(60));

 private:
  RawCall call_;
  v1::SessionReply first_;
};

// A daemon on TCP and on a Unix socket.
class ProtocolTest : public testing::Test {
 protected:
  void SetUp() override { Restart({}); }
  void TearDown() override;
  void Restart(std::vector<std::string> flags);
  // Gives the exit status.
  int Stop(int signal) { return daemon_->process().Finish(signal); }

  const std::string& address() const { return daemon_->address(); }
  std::string socket_path() const { return folder_.PathOf("socket"); }

  // Sends the requests, which are in text format, and gives the first reply.
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(const std::string& method, const std::vector<std::string>& requests,
                             const std::string& session = "") {
    RawCall call(address(), method, session, token_);
    for (const std::string& request : requests) call.Send(FromText<Request>(request));
    call.CloseWrites();
    return call.Receive<Reply>();
  }
  absl::StatusOr<v1::TransferToServerReply> Upload(const std::vector<std::string>& requests,
                                                   const std::string& session = "") {
    return Call<v1::TransferToServerRequest, v1::TransferToServerReply>("TransferToServer",
                                                                        requests, session);
  }
  // Gives all the data.
  absl::StatusOr<std::string> Download(const std::string& request, const std::string& session = "");
  int64_t MemoryUsed();

  ScratchFolder folder_;
  std::string token_;  // For Call, Upload and Download.

 private:
  std::unique_ptr<harness::DaemonProcess> daemon_;
};

}  // namespace tensord
