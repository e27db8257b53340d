// A lack of the host's memory fails the requests that need too much, and no others.
#include <tensord/tensord.h>

#include <deque>

#include "tests/server/harness/programs.h"
#include "tests/server/harness/tenants.h"
#include "tests/server/shared_daemon.h"

namespace tensord {
namespace {

using testing::HasSubstr;

constexpr size_t kMegabyte = size_t{1} << 20;

// Two tenants of one Unix user, on TCP and on a Unix socket.
class ReceiveLimitTest : public SharedDaemonTest {
 protected:
  void SetUp() override {
    const std::string tenants =
        harness::TenantsFile({harness::TenantEntry("ada"), harness::TenantEntry("bob")});
    Start({"sh", "-c", R"(exec "$@" 2>"$0")", folder_.PathOf("log")},
          {"--tenants", folder_.Write("tenants", tenants), "--max-program-bytes", "1MiB",
           "--max-receive-bytes", "80MiB"},
          {"127.0.0.1:0", "unix:" + socket_path()});
  }

  std::string LogText() const { return ReadWholeFile(folder_.PathOf("log")).value(); }

  static void ExpectServed(RawSession& session) {
    session.Send("sequence: 1 requests { id: 1 list_devices {} }");
    EXPECT_OK(session.ReplyTo(1));
  }
};

TEST_F(ReceiveLimitTest, AHugeMessageCostsOnlyItsOwnConnection) {
  for (const size_t link : {0, 1}) {
    const std::string& address = daemon_->address(link);
    // Unlike the client library, these would not recover from a broken call.
    std::deque<RawSession> bystanders;
    for (const char* token : {"ada-token", "bob-token"})
      bystanders.emplace_back(address, "", token);
    RawCall call(address, "Compile", "", "ada-token");
    call.SendBytes(std::string(600 * kMegabyte, 'x'));
    EXPECT_THAT(call.Receive<v1::CompileReply>(), StatusIs(absl::StatusCode::kUnavailable));
    for (RawSession& session : bystanders) ExpectServed(session);
  }
  EXPECT_THAT(LogText(), HasSubstr("max-receive-bytes of 83886080, and those of tenant 'ada'"));
}

TEST_F(ReceiveLimitTest, TheTenantWithTheMostGivesWayAlthoughAnotherHasTheLargestMessage) {
  // The daemon keeps a range until its upload begins, which here it never does.
  const auto send_early = [&](const RawSession& session, const char* token, size_t bytes) {
    v1::TransferToServerRequest part;
    part.mutable_range()->set_transfer(100);
    part.mutable_range()->set_size(static_cast<int64_t>(bytes));
    part.set_data(std::string(bytes, 'x'));
    RawCall call(address(), "TransferToServer", session.name(), token);
    call.Send(part);
    call.CloseWrites();
    call.FinishWrites();
    return call;
  };
  RawSession bob(address(), "", "bob-token");
  const RawSession ada(address(), "", "ada-token");
  RawCall of_bob = send_early(bob, "bob-token", 30 * kMegabyte);
  std::vector<RawCall> of_ada;
  while (of_ada.size() < 6) of_ada.push_back(send_early(ada, "ada-token", 10 * kMegabyte));
  ASSERT_TRUE(
      harness::Eventually([&] { return LogText().find("closing a") != std::string::npos; }));
  EXPECT_THAT(LogText(), testing::Not(HasSubstr("those of tenant 'bob'")));
  bob.Send("sequence: 1 requests { id: 100 list_devices {} }");  // The range is now dropped.
  EXPECT_OK(of_bob.Receive<v1::TransferToServerReply>());
}

TEST_F(ReceiveLimitTest, MessagesThatHaveBeenServedDoNotCount) {
  const Literal data = *Literal::Zeros({ElementType::kU8, {32 * kMegabyte}});
  for (const size_t link : {0, 1}) {
    ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect({.address = daemon_->address(link),
                                                               .shared_memory = false,
                                                               .credentials = {"ada-token"}}));
    for (int i = 0; i < 16; ++i) {
      ASSERT_OK_AND_ASSIGN(const Tensor tensor, client.Upload(data));
      ASSERT_OK(tensor.Wait());
    }
  }
  EXPECT_THAT(LogText(), testing::Not(HasSubstr("max-receive-bytes")));
}

class AllocationFailureTest : public SharedDaemonTest {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer ends the process when an allocation fails";
#endif
    Start();
  }

  void LimitAddressSpace(const std::string& limit) {
    ASSERT_THAT(
        harness::RunToEnd({"prlimit", absl::StrCat("--pid=", pid()), "--as=" + limit + ":"}),
        testing::Pair(0, ""));
  }
  void LeaveRoomFor(size_t bytes) {
    LimitAddressSpace(absl::StrCat(harness::ProcessStatistic(pid(), "VmSize") * 1024 + bytes));
  }

  // gRPC can receive it in the room that is left, but no copy fits beside that.
  std::string ProgramTooLargeToCopy() {
    LeaveRoomFor(450 * kMegabyte);
    return harness::Increment() + std::string(220 * kMegabyte, ' ');
  }

  static auto LacksMemory() {
    return StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("no host memory left"));
  }
};

TEST_F(AllocationFailureTest, ARequestThatCannotBeParsedFailsAloneInItsBatch) {
  RawSession session(address());
  auto batch = FromText<v1::SessionRequest>(R"(sequence: 1
      requests { upload { tensor: 1 shape { element_type: U8 dims: 2 } data: "ab" } }
      requests { id: 1 compile {} }
      requests { download { tensor: 1 } })");
  batch.mutable_requests(1)->mutable_compile()->set_hlo_text(ProgramTooLargeToCopy());
  session.call().Send(batch);
  EXPECT_THAT(session.ReplyTo(1), LacksMemory());
  session.Send("sequence: 2 requests { id: 2 download { tensor: 1 } }");
  ASSERT_OK_AND_ASSIGN(const v1::Reply reply, session.ReplyTo(2));
  EXPECT_EQ(reply.download().data(), "ab");
}

TEST_F(AllocationFailureTest, APlainRpcFails) {
  v1::CompileRequest request;
  request.set_hlo_text(ProgramTooLargeToCopy());
  RawCall call(address(), "Compile");
  call.Send(request);
  EXPECT_THAT(call.Receive<v1::CompileReply>(), LacksMemory());
  EXPECT_EQ(Compute(1), Printed(1));
}

TEST_F(AllocationFailureTest, TheLibraryReportsItAndGoesOnOnceThereIsMemory) {
  ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect({.address = address()}));
  ASSERT_OK_AND_ASSIGN(const Tensor kept, client.Upload(*Literal::Zeros({ElementType::kU8, {4}})));
  EXPECT_THAT(client.Compile(ProgramTooLargeToCopy()),
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("no host memory left")));
  EXPECT_OK(kept.Download());
  LimitAddressSpace("unlimited");
  EXPECT_OK(client.Compile(harness::Increment()));
}

TEST_F(AllocationFailureTest, HandlesThatDoNotFitLeaveTheOthersUsable) {
  RawSession session(address());
  auto batch = FromText<v1::SessionRequest>(R"(sequence: 1
      requests { upload { tensor: 1 shape { element_type: U8 dims: 2 } data: "ab" } }
      requests { id: 1 execute {} })");
  for (int handle = 2; handle < 3'000'000; ++handle) {
    batch.mutable_requests(1)->mutable_execute()->add_results(handle);
  }
  LeaveRoomFor(160 * kMegabyte);
  session.call().Send(batch);
  EXPECT_THAT(session.ReplyTo(1), LacksMemory());
  session.Send("sequence: 2 requests { id: 2 download { tensor: 1 } }");
  EXPECT_OK(session.ReplyTo(2));
}

TEST_F(AllocationFailureTest, AReplyThatDoesNotFitBecomesAnError) {
  ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect({.address = address()}));
  ASSERT_OK_AND_ASSIGN(const Tensor tensor,
                       client.Upload(*Literal::Zeros({ElementType::kU8, {4}})));
  NamedTensors tensors;
  for (int i = 0; i < 64'000; ++i) tensors[absl::StrCat(i)] = tensor;
  ASSERT_OK(client.Publish(std::string(1024, 'n'), tensors));  // A listing repeats it for each key.
  LeaveRoomFor(72 * kMegabyte);
  EXPECT_THAT(client.ListPublished(),
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("no host memory left")));
  EXPECT_OK(tensor.Download());
  LimitAddressSpace("unlimited");
  EXPECT_OK(client.ListPublished());
}

}  // namespace
}  // namespace tensord
