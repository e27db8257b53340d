// Host transfers, as a client without the library meets them.
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "proto/wire/protocol.h"
#include "tests/server/raw_client.h"

namespace tensord {
namespace {

using absl::StrCat;
using testing::HasSubstr;

constexpr char kReceiveFourBytes[] = R"(ENTRY e { t = token[] after-all()
  r = (u8[4], u32[], token[]) recv(t), channel_id=9, is_host_transfer=true
  d = (u8[4], token[]) recv-done(r), channel_id=9, is_host_transfer=true })";

constexpr char kSendTenMebibytes[] = R"(ENTRY e { t = token[] after-all()
  x = u8[10485760] iota(), iota_dimension=0
  s = (u8[10485760], u32[], token[]) send(x, t), channel_id=9, is_host_transfer=true
  ROOT y = u8[1] slice(x), slice={[0:1]} })";

class ExchangeTest : public ProtocolTest {
 protected:
  uint64_t Send(const std::string& request) {
    if (!session_) session_.emplace(address());
    ++id_;
    session_->Send(StrCat("sequence: ", id_, " acknowledged: ", id_, " requests { id: ", id_, " ",
                          request, " }"));
    return id_;
  }
  absl::StatusOr<v1::Reply> Ask(const std::string& request) {
    const uint64_t id = Send(request);
    return session_->ReplyTo(id);
  }

  // Starts the program, whose result is `result_`.
  void Execute(const char* text) {
    program_ = Ask(StrCat("compile { hlo_text: '", absl::CEscape(text), "' }"))
                   .value()
                   .compile()
                   .program();
    execution_ = Send(StrCat("execute { program: ", program_, " results: ", ++result_, " }"));
  }
  std::string Exchange(const std::string& rest = "") const {
    return StrCat("exchange { execution: ", execution_, " ", rest, " }");
  }
  absl::StatusOr<v1::Reply> Result() { return Ask(StrCat("download { tensor: ", result_, " }")); }

  std::optional<RawSession> session_;
  uint64_t id_ = 0;
  uint64_t program_ = 0;
  uint64_t execution_ = 0;
  uint64_t result_ = 0;
};

TEST_F(ExchangeTest, AValueIsAskedForUntilItIsWhole) {
  Execute(kReceiveFourBytes);
  EXPECT_THAT(Ask(Exchange("data: 'x'")),
              StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("asked for none")));
  EXPECT_TRUE(Ask(Exchange()).value().exchange().has_wanted());
  EXPECT_TRUE(Ask(Exchange("data: 'abc'")).value().exchange().has_wanted());
  EXPECT_FALSE(Ask(Exchange("data: 'd'")).value().exchange().has_wanted());
  EXPECT_EQ(Result().value().download().data(), "abcd");
  EXPECT_EQ(Ask(Exchange("data: 'late'")).value().exchange().ByteSizeLong(), 0);
}

TEST_F(ExchangeTest, TooManyBytesOrAnErrorFailTheExecution) {
  const std::string filler(20'000, '.');
  const std::pair<std::string, const char*> cases[] = {
      {StrCat("error { code: 3 message: '", filler, "lost", filler, "' }"), ". ... ."},
      {"data: 'abcde'", "lacked 4 more bytes, but the exchange brought 5"},
      {"error { code: 3 message: 'no idea' }", "no idea"}};
  for (const auto& [answer, message] : cases) {
    Execute(kReceiveFourBytes);
    ASSERT_OK(Ask(Exchange()));
    ASSERT_OK(Ask(Exchange(answer)));
    EXPECT_THAT(Result(), StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(message)));
  }
}

TEST_F(ExchangeTest, ASenderWaitsForItsClientAndHoldsLittle) {
  Execute(kSendTenMebibytes);
  const uint64_t wait = Send("wait {}");
  EXPECT_THAT(session_->ReplyTo(wait, std::chrono::milliseconds(100)), testing::Not(IsOk()));
  EXPECT_OK(Ask("queue: 1 wait {}"));
  int64_t total = 0;
  for (int64_t carried = 1; carried > 0; total += carried) {
    const v1::Reply reply = Ask(Exchange()).value();
    carried = 0;
    for (const auto& piece : reply.exchange().sent()) carried += std::ssize(piece.data());
    EXPECT_LE(carried, wire::kExchangeBytes);
  }
  EXPECT_EQ(total, 10 << 20);
  EXPECT_OK(Result());
}

TEST_F(ExchangeTest, RequestsThatCannotBeServedAreRefused) {
  Execute(kReceiveFourBytes);
  const auto plain = Call<v1::ExecuteRequest, v1::ExecuteReply>(
      "Execute", {StrCat("program: ", program_)}, session_->name());
  EXPECT_THAT(plain, StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("Session stream")));
  EXPECT_THAT(Ask("queue: 8 wait {}"),
              StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("at most 7, got 8")));

  Execute(kReceiveFourBytes);  // It stays behind the first, so its exchange stays open.
  Send(Exchange());
  EXPECT_THAT(Ask(Exchange()),
              StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("an open exchange")));
}

}  // namespace
}  // namespace tensord
