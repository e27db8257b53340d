// What one tenant can do to another through the protocol.
#include <future>

#include "backends/registry.h"
#include "server/runtime/job_threads.h"
#include "server/session/pending_writes.h"
#include "tests/server/harness/tenants.h"
#include "tests/server/raw_client.h"

namespace tensord {
namespace {

using testing::HasSubstr;

class IsolationTest : public ProtocolTest {
 protected:
  void SetUp() override {
    const std::string ada =
        harness::TenantEntry("ada", R"("quotas": {"sessions": 1, "queued_bytes": "1MiB"})");
    Restart({"--tenants",
             folder_.Write("tenants", harness::TenantsFile({ada, harness::TenantEntry("bob")}))});
  }

  absl::Status ListDevicesAs(const std::string& name) {
    token_ = name + "-token";
    return Call<v1::ListDevicesRequest, v1::ListDevicesReply>("ListDevices", {""}).status();
  }

  // Of a tensor that holds "abc".
  std::string UploadSecret(const std::string& session) {
    const auto reply =
        Upload({"upload { shape { element_type: U8 dims: 3 } } data: 'abc'"}, session);
    return std::to_string(reply.value().tensor().handle());
  }

  absl::Status Resume(const std::string& session) {
    return Call<v1::SessionRequest, v1::SessionReply>(
               "Session", {"hello { protocol_version: 1 session: '" + session + "' }"})
        .status();
  }
};

TEST_F(IsolationTest, EveryMethodNeedsAKnownToken) {
  const auto& service = *v1::Request::descriptor()->file()->service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    const auto outcome = [&](const std::string& token) {
      token_ = token;
      return Call<v1::ReleaseReply, v1::ReleaseReply>(service.method(i)->name(), {""}).status();
    };
    const std::string hash = harness::TokenHash("ada").substr(1, 64);
    for (const char* token : {"", "eve-token", "ada-toke", hash.c_str()}) {
      EXPECT_THAT(outcome(token), StatusIs(absl::StatusCode::kUnauthenticated)) << token;
    }
    EXPECT_FALSE(absl::IsUnauthenticated(outcome("ada-token")));
  }
}

TEST_F(IsolationTest, ASessionsNameIsOfNoUseToAnotherTenant) {
  const RawSession ada(address(), "", token_ = "ada-token");
  const std::string handle = UploadSecret(ada.name());

  token_ = "bob-token";
  const absl::Status as_if_unknown = Resume(ada.name() + "0");
  EXPECT_THAT(as_if_unknown, StatusIs(absl::StatusCode::kFailedPrecondition));
  EXPECT_EQ(Resume(ada.name()), as_if_unknown);
  EXPECT_EQ(Download("tensor: " + handle, ada.name()).status(), as_if_unknown);

  token_ = "ada-token";
  EXPECT_EQ(Download("tensor: " + handle, ada.name()).value(), "abc");
  EXPECT_OK(Resume(ada.name()));
}

TEST_F(IsolationTest, EachTenantHasItsOwnDefaultSession) {
  token_ = "ada-token";
  const std::string handle = UploadSecret("");

  token_ = "bob-token";
  const auto unknown = StatusIs(absl::StatusCode::kNotFound, HasSubstr(handle));
  EXPECT_THAT(Download("tensor: " + handle), unknown);
  EXPECT_THAT((Call<v1::CopyRequest, v1::CopyReply>("Copy", {"tensor: " + handle})), unknown);
  EXPECT_THAT((Call<v1::ReleaseRequest, v1::ReleaseReply>("Release", {"handles: " + handle})),
              unknown);

  token_ = "ada-token";
  EXPECT_EQ(Download("tensor: " + handle).value(), "abc");
}

TEST_F(IsolationTest, ATenantCannotTakeAllTheThreadsThatServeCalls) {
  std::deque<RawCall> open;
  absl::Status outcome;
  while (outcome.ok() && open.size() < 1000) {
    for (int i = 0; i < 32; ++i) {
      RawCall& call = open.emplace_back(address(), "TransferToServer", "", "ada-token");
      call.Send(FromText<v1::TransferToServerRequest>("range {}"));
      call.FinishWrites();
    }
    outcome = ListDevicesAs("ada");
  }
  EXPECT_THAT(outcome,
              StatusIs(absl::StatusCode::kUnavailable, HasSubstr("open calls, with 256 of 256")));
  EXPECT_OK(ListDevicesAs("bob"));
  open.clear();
  EXPECT_TRUE(harness::Eventually([&] { return ListDevicesAs("ada").ok(); }));
}

TEST_F(IsolationTest, PlainCallsCountAgainstTheQuotaOfQueuedBytes) {
  const auto compile = [&](const char* token, size_t padding) {
    token_ = token;
    const std::string text = "ENTRY e { ROOT x = f32[] parameter(0) }" + std::string(padding, ' ');
    return Call<v1::CompileRequest, v1::CompileReply>("Compile", {"hlo_text: '" + text + "'"});
  };
  EXPECT_THAT(compile("ada-token", 1 << 20),
              StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("quota of queued_bytes")));
  EXPECT_OK(compile("bob-token", 1 << 20));
  EXPECT_OK(compile("ada-token", 1 << 19));
}

// Sessions that each hold a tensor, and can ask for replies that fit in their own window.
class UnacknowledgedRepliesTest : public ProtocolTest {
 protected:
  static constexpr int kLastDownload = 101;

  void SetUp() override {
    Restart({"--max-queued-bytes", "4MiB", "--max-total-queued-bytes", "8MiB"});
    for (int i = 0; i < 8; ++i) {
      sessions_.emplace_back(address()).Send(absl::StrCat(
          "sequence: 1 requests { id: 1 upload { shape { element_type: U8 dims: 32000 } ",
          "tensor: 1 data: '", std::string(32'000, 'x'), "' } }"));
      ASSERT_OK(sessions_.back().ReplyTo(1));
    }
  }

  static void AskForDownloads(RawSession& session) {
    std::string batch = "sequence: 2 ";
    for (int id = 2; id <= kLastDownload; ++id) {
      absl::StrAppend(&batch, "requests { id: ", id, " download { tensor: 1 } }");
    }
    session.Send(batch);
  }

  std::deque<RawSession> sessions_;
};

TEST_F(UnacknowledgedRepliesTest, CountAgainstNewWork) {
  for (int i = 0; i < 3; ++i) {
    AskForDownloads(sessions_[i]);
    ASSERT_OK(sessions_[i].ReplyTo(kLastDownload));
  }
  const auto upload = [&] { return Upload({"upload { shape { element_type: U8 } } data: 'x'"}); };
  EXPECT_THAT(upload(),
              StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("max-total-queued-bytes")));
  sessions_[0].Send("acknowledged: 1000");
  EXPECT_TRUE(harness::Eventually([&] { return upload().ok(); }));
}

TEST_F(UnacknowledgedRepliesTest, HoldBackFurtherOnesUntilTheyAreAcknowledged) {
  const auto has_all = [](RawSession& session) {
    return session.ReplyTo(kLastDownload, std::chrono::seconds(2)).ok();
  };
  const auto stalled = std::ranges::find_if(sessions_, [&](RawSession& session) {
    AskForDownloads(session);
    return !has_all(session);
  });
  ASSERT_NE(stalled, sessions_.end());
  EXPECT_GE(stalled - sessions_.begin(), 4);
  EXPECT_TRUE(harness::Eventually([&] {
    stalled->Send("acknowledged: 1000");
    return has_all(*stalled);
  }));
}

TEST(PendingWrites, AWaiterWaitsForExactlyTheEarlierTensors) {
  const auto devices = backends::OpenDevices({.backends = {"null"}}).value();
  const auto writes = std::make_shared<server::PendingWrites>();
  std::deque<server::Buffer> buffers;
  std::vector<int> released;
  for (int i = 0; i < 3; ++i) {
    writes->Add(buffers.emplace_back(std::make_shared<Shape>(), *devices[0]));
    writes->Hold(std::make_shared<server::Join>([&, i](const auto&) { released.push_back(i); }));
  }
  buffers[1].Set(absl::CancelledError());
  EXPECT_THAT(released, testing::IsEmpty());
  buffers[0].Set(absl::CancelledError());
  EXPECT_THAT(released, testing::ElementsAre(0, 1));
  buffers[2].Set(absl::CancelledError());
  EXPECT_THAT(released, testing::ElementsAre(0, 1, 2));
}

TEST(JobThreads, ATenantWaitsOnlyForItsOwnJobs) {
  std::promise<void> bob_has_run;
  std::vector<int> order;
  {
    server::JobThreads pool(1);
    pool.Submit("ada", [&] {
      EXPECT_EQ(bob_has_run.get_future().wait_for(std::chrono::seconds(20)),
                std::future_status::ready);
      order.push_back(1);
    });
    pool.Submit("ada", [&] { order.push_back(2); });
    pool.Submit("bob", [&] { bob_has_run.set_value(); });
  }
  EXPECT_THAT(order, testing::ElementsAre(1, 2));
}

}  // namespace
}  // namespace tensord
