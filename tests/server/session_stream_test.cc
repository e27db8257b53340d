#include <unistd.h>

#include <cstring>

#include "client/link/endpoint.h"
#include "proto/wire/posix.h"
#include "tests/server/harness/tenants.h"
#include "tests/server/raw_client.h"

namespace tensord {
namespace {

using testing::HasSubstr;

using SessionStreamTest = ProtocolTest;

constexpr std::chrono::milliseconds kAMoment{150};

constexpr char kBeginUploadOfSix[] = R"(
    sequence: 1
    requests { id: 1 upload { shape { element_type: U8 dims: 6 } tensor: 1 } }
    requests { id: 2 download { tensor: 1 } })";

TEST_F(SessionStreamTest, AProtocolMismatchNamesBothVersions) {
  RawCall call(address(), "Session");
  call.Send(
      FromText<v1::SessionRequest>("hello { protocol_version: 9 oldest_protocol_version: 7 }"));
  EXPECT_THAT(call.Receive<v1::SessionReply>(),
              StatusIs(absl::StatusCode::kFailedPrecondition,
                       testing::ContainsRegex("versions 7 to 9.* speaks 1 to 2")));

  RawCall newer(address(), "Session");
  newer.Send(
      FromText<v1::SessionRequest>("hello { protocol_version: 9 oldest_protocol_version: 1 }"));
  EXPECT_EQ(newer.Receive<v1::SessionReply>().value().welcome().protocol_version(), 2);
}

TEST_F(SessionStreamTest, AClientOfVersionOneIsServed) {
  EXPECT_EQ(RawSession(address()).first().welcome().protocol_version(), 1);
}

TEST_F(SessionStreamTest, TheLibrarySaysToUpgradeOnlyAnOlderDaemon) {
  RawCall call(address(), "Session");
  call.Send(FromText<v1::SessionRequest>("hello { protocol_version: 0 }"));
  const absl::Status refusal = call.Receive<v1::SessionReply>().status();
  const auto explain = [](const std::string& text) {
    return client::Endpoint().ExplainFirstFailure(absl::FailedPreconditionError(text)).ToString();
  };
  std::string text(refusal.message());
  EXPECT_THAT(explain(text), testing::EndsWith("speaks 1 to 2"));
  text.back() = '1';
  EXPECT_THAT(explain(text), HasSubstr("upgrade the daemon"));
}

TEST_F(SessionStreamTest, AResumedSessionRepeatsRepliesButNotRequests) {
  const std::string batch = R"(
      sequence: 1
      requests { upload { shape { element_type: U8 dims: 2 } tensor: 1 data: "hi" } }
      requests { id: 1 download { tensor: 1 } })";
  RawSession first(address());
  first.Send(batch);
  ASSERT_OK(first.ReplyTo(1));

  RawSession second(address(), first.name());
  EXPECT_EQ(second.first().acknowledged(), 1);
  EXPECT_THAT(first.ReplyTo(2), StatusIs(absl::StatusCode::kCancelled));
  EXPECT_EQ(second.ReplyTo(1).value().download().data(), "hi");
  second.Send(batch);  // Handled again, it would end the session: its handle is in use.
  second.Send("sequence: 2 requests { id: 2 wait { tensor: 1 } }");
  EXPECT_OK(second.ReplyTo(2));
}

TEST_F(SessionStreamTest, AFailedRequestPoisonsItsResults) {
  RawSession session(address());
  session.Send(R"(sequence: 1
                  requests { execute { program: 40 results: [1, 2] } }
                  requests { copy { tensor: 2 result: 3 } }
                  requests { id: 1 download { tensor: 3 } })");
  EXPECT_THAT(session.ReplyTo(1),
              StatusIs(absl::StatusCode::kNotFound, HasSubstr("program with handle 40")));
  session.Send("sequence: 2 requests { id: 2 }");
  EXPECT_THAT(session.ReplyTo(2), StatusIs(absl::StatusCode::kUnimplemented));
}

TEST_F(SessionStreamTest, AnErrorThatStaysWithAHandleDoesNotRepeatALongLayout) {
  std::string axes;
  for (int i = 0; i < 33; ++i) axes += " minor_to_major: 0";
  RawSession session(address());
  session.Send("sequence: 1 requests { id: 1 upload { shape { element_type: U8 layout {" + axes +
               " } } tensor: 1 } }");
  EXPECT_THAT(session.ReplyTo(1),
              StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("max-rank of 32")));
}

TEST_F(SessionStreamTest, BreakingTheRulesEndsTheSession) {
  const std::string upload = "requests { upload { shape { element_type: U8 dims: 0 } tensor: 1 } }";
  const std::pair<std::string, std::string> cases[] = {
      {"sequence: 2 requests { wait {} }", "expected batch number 1, got 2"},
      {"requests { wait {} }", "expected batch number 1, got 0"},
      {"sequence: 1 " + upload + upload, "handle 1 is in use"},
      {"sequence: 1 requests { execute { results: 0 } }", "[1, 2^62)"},
      {"sequence: 1 requests { id: 5 wait {} } requests { id: 5 wait {} }", "must increase"},
      {"sequence: 1 requests { id: 0x4000000000000000 wait {} }", "below 2^62"},
  };
  for (const auto& [batch, cause] : cases) {
    RawSession session(address());
    session.Send(batch);
    session.ReplyTo(99).IgnoreError();
    EXPECT_THAT(Download("tensor: 1", session.name()),
                StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr(cause)));
  }
}

TEST_F(SessionStreamTest, HandlesBelongToTheirSession) {
  RawSession owner(address());
  owner.Send(R"(sequence: 1
                requests { id: 1 upload { shape { element_type: U8 } tensor: 1 data: "x" } })");
  ASSERT_OK(owner.ReplyTo(1));
  EXPECT_EQ(Download("tensor: 1", owner.name()).value(), "x");
  EXPECT_THAT(Download("tensor: 1"), StatusIs(absl::StatusCode::kNotFound));
  EXPECT_THAT(Download("tensor: 1", RawSession(address()).name()),
              StatusIs(absl::StatusCode::kNotFound));
  EXPECT_THAT(Download("tensor: 1", owner.name() + "0"),
              StatusIs(absl::StatusCode::kFailedPrecondition));
}

TEST_F(SessionStreamTest, NoSessionIsEndedForARequestThatNamesNothing) {
  const std::string ada = harness::TenantEntry("ada");
  Restart({"--tenants", folder_.Write("tenants", harness::TenantsFile({ada})), "--max-handles", "8",
           "--max-total-handles", "16", "--reconnect-time", "1ms"});
  const auto upload = [](RawSession& session, int id, const std::string& device = "") {
    session.Send(absl::StrFormat(R"(sequence: %d requests { id: %d upload {
        shape { element_type: U8 } tensor: %d data: "x" device: "%s" } })",
                                 id, id, id, device));
    return session.ReplyTo(id).status();
  };
  const auto connect = [&] { return std::make_unique<RawSession>(address(), "", "ada-token"); };
  auto away = connect();
  for (int id = 1; id <= 8; ++id) ASSERT_OK(upload(*away, id));
  const auto asker = connect();
  int id = 1;
  while (upload(*asker, id++).ok()) {
  }
  away.reset();
  usleep(200'000);
  const auto sessions = [&] {
    asker->Send(absl::StrFormat("sequence: %d requests { id: %d list_sessions {} }", id, id));
    return asker->ReplyTo(id++).value().list_sessions().sessions_size();
  };
  EXPECT_FALSE(upload(*asker, id++, "cpu:99").ok());
  asker->Send(absl::StrFormat(
      "sequence: %d requests { id: %d execute { program: 999 results: 100 } }", id, id));
  EXPECT_FALSE(asker->ReplyTo(id++).ok());
  EXPECT_EQ(sessions(), 2);
  EXPECT_OK(upload(*asker, id++));
  EXPECT_EQ(sessions(), 1);
}

TEST_F(SessionStreamTest, TheNumberOfSessionsIsLimited) {
  Restart({"--max-sessions", "1"});
  const RawSession only(address());
  EXPECT_THAT(Download("tensor: 1"), StatusIs(absl::StatusCode::kResourceExhausted,
                                              HasSubstr("max-sessions, with 1 of 1")));
}

TEST_F(SessionStreamTest, APartlyUploadedTensorCannotBeRead) {
  RawSession session(address());
  session.Send(kBeginUploadOfSix);
  EXPECT_THAT(session.ReplyTo(2, kAMoment), StatusIs(absl::StatusCode::kDeadlineExceeded));
  const std::string last = "range { transfer: 1 offset: 4 size: 2 } data: 'ef'";
  ASSERT_OK(Upload({last, "range { transfer: 1 size: 2 } data: 'ab'", last}, session.name()));
  EXPECT_THAT(session.ReplyTo(2, kAMoment), StatusIs(absl::StatusCode::kDeadlineExceeded));
  ASSERT_OK(Upload({"range { transfer: 1 offset: 2 size: 2 } data: 'cd'"}, session.name()));
  EXPECT_EQ(session.ReplyTo(2).value().download().data(), "abcdef");
  ASSERT_OK(Upload({"range { transfer: 1 size: 6 } data: 'uvwxyz'"}, session.name()));
  EXPECT_EQ(Download("tensor: 1", session.name()).value(), "abcdef");
}

TEST_F(SessionStreamTest, BadRangesAreRefused) {
  const std::pair<std::string, std::string> cases[] = {
      {"range { transfer: 1 offset: 5 size: 2 } data: 'ab'", "do not fit"},
      {"range { transfer: 1 offset: -1 size: 2 } data: 'ab'", "do not fit"},
      {"range { transfer: 1 offset: 0x7fffffffffffffff size: 2 } data: 'ab'", "do not fit"},
      {"range { transfer: 1 offset: 1 size: 2 } data: 'ab'", "partly overlap"},
      {"range { transfer: 1 offset: 2 size: 3 } data: 'ab'", "2 bytes of data"},
      {"range { transfer: 1 offset: 2 size: 2 shared_offset: 0 }", "shared memory"},
  };
  for (const auto& [range, cause] : cases) {
    RawSession session(address());
    session.Send(kBeginUploadOfSix);
    EXPECT_THAT(Upload({"range { transfer: 1 size: 2 } data: 'ab'", range}, session.name()),
                StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause)));
  }
}

TEST_F(SessionStreamTest, ADownloadHoldsItsBytesUntilItIsCancelled) {
  RawSession session(address());
  ASSERT_OK(Upload({"upload { shape { element_type: U8 dims: 50000 } tensor: 1 } data: '" +
                    std::string(49'998, '.') + "yz'"},
                   session.name()));
  session.Send(
      "sequence: 1 requests { id: 1 download { tensor: 1 } } "
      "requests { release { handles: 1 } }");
  ASSERT_OK(session.ReplyTo(1));
  const std::string tail = "ranges { transfer: 1 offset: 49998 size: 2 }";
  EXPECT_EQ(Download(tail, session.name()).value(), "yz");
  EXPECT_THAT(Download("ranges { transfer: 1 offset: 49999 size: 2 }", session.name()),
              StatusIs(absl::StatusCode::kInvalidArgument));
  session.Send("sequence: 2 requests { id: 2 cancel { request: 1 } }");
  ASSERT_OK(session.ReplyTo(2));
  EXPECT_EQ(Download(tail, session.name()).value(), "");
  EXPECT_TRUE(harness::Eventually([&] { return MemoryUsed() == 0; }));
}

TEST_F(SessionStreamTest, SharedMemoryCarriesBytesAndCannotBeResized) {
  const auto request_segment = [&](const std::string& name) {
    const FileDescriptor socket =
        wire::ConnectUnix(wire::SharedMemorySocket(socket_path())).value();
    wire::SendAll(socket.get(), wire::AsBytes(name + "\n"));
    return wire::ReceiveDescriptor(socket.get());
  };
  EXPECT_FALSE(request_segment("no such session").valid());
  RawSession session(address());
  session.Send(kBeginUploadOfSix);
  const FileDescriptor segment = request_segment(session.name());
  ASSERT_OK_AND_ASSIGN(const wire::Mapping mapping, wire::Mapping::Of(segment.get()));
  EXPECT_NE(ftruncate(segment.get(), 0), 0);

  const std::string near_the_end = std::to_string(mapping.bytes().size() - 5);
  EXPECT_THAT(
      Upload({"range { transfer: 1 size: 6 shared_offset: " + near_the_end + " }"}, session.name()),
      StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("shared memory")));
  std::memcpy(&mapping.bytes()[100], "shared", 6);
  ASSERT_OK(Upload({"range { transfer: 1 size: 6 shared_offset: 100 }"}, session.name()));
  std::memcpy(&mapping.bytes()[100], "gone!!", 6);
  EXPECT_EQ(Download("tensor: 1", session.name()).value(), "shared");
}

}  // namespace
}  // namespace tensord
