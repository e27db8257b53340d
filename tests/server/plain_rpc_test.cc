#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "tests/server/harness/programs.h"
#include "tests/server/raw_client.h"

namespace tensord {
namespace {

using absl::StrCat;
using harness::Eventually;
using testing::HasSubstr;

class PlainRpcTest : public ProtocolTest {
 protected:
  uint64_t UploadOne() {
    return Upload({R"(upload { shape { element_type: S32 dims: 1 } } data: "\1\0\0\0")"})
        .value()
        .tensor()
        .handle();
  }

  uint64_t Compile(const std::string& program) {
    const std::string request = StrCat("hlo_text: '", absl::CEscape(program), "'");
    return Call<v1::CompileRequest, v1::CompileReply>("Compile", {request}).value().program();
  }

  absl::StatusOr<v1::ExecuteReply> Execute(const std::string& request) {
    return Call<v1::ExecuteRequest, v1::ExecuteReply>("Execute", {request});
  }

  absl::Status Release(uint64_t handle) {
    return Call<v1::ReleaseRequest, v1::ReleaseReply>("Release", {StrCat("handles: ", handle)})
        .status();
  }
};

TEST_F(PlainRpcTest, UploadCompileExecuteDownloadRelease) {
  const uint64_t x = UploadOne();
  const uint64_t program = Compile(harness::Increment());
  ASSERT_OK_AND_ASSIGN(const auto ran, Execute(StrCat("program: ", program, " arguments: ", x)));
  ASSERT_EQ(ran.results_size(), 1);
  EXPECT_EQ(ran.results(0).device(), "cpu:0");
  const std::string result = StrCat("tensor: ", ran.results(0).handle());
  EXPECT_EQ(Download(result).value(), std::string("\2\0\0\0", 4));
  EXPECT_OK(Release(ran.results(0).handle()));
  EXPECT_THAT(Download(result), StatusIs(absl::StatusCode::kNotFound));
  EXPECT_THAT(Release(ran.results(0).handle()), StatusIs(absl::StatusCode::kNotFound));
}

TEST_F(PlainRpcTest, ALargeTensorTravelsInChunks) {
  const std::string a(700'000, 'a');
  const std::string b(1'800'000, 'b');
  ASSERT_OK(Upload({"upload { shape { element_type: U8 dims: 2500000 } tensor: 5 }",
                    StrCat("data: '", a, "'"), "", StrCat("data: '", b, "'")}));
  EXPECT_TRUE(Download("tensor: 5").value() == a + b);
}

TEST_F(PlainRpcTest, ChunksOfFourBitElementsMayEndWithinAByte) {
  ASSERT_OK(Upload({"upload { shape { element_type: U4 dims: 7 } tensor: 5 }", R"(data: '\1\2\3')",
                    R"(data: '\4\5')", R"(data: '\366')", R"(data: '\7')"}));
  EXPECT_EQ(Download("tensor: 5").value(), "\1\2\3\4\5\6\7");
}

TEST_F(PlainRpcTest, BadUploadsAreRefusedAndHoldNoMemory) {
  using enum absl::StatusCode;
  const int64_t before = MemoryUsed();
  const std::string four = "upload { shape { element_type: U8 dims: 4 } } ";
  std::string high_rank;
  for (int i = 0; i < 33; ++i) high_rank += " dims: 1";
  const std::tuple<std::string, absl::StatusCode, std::string> cases[] = {
      {four + "data: 'abc'", kInvalidArgument, "u8[4] takes 4 bytes, got 3"},
      {four + "data: 'abcde'", kInvalidArgument, "u8[4] takes 4 bytes, got 5"},
      {"data: 'abcd'", kInvalidArgument, "`upload`"},
      {"upload { shape { dims: 4 } }", kInvalidArgument, "element type"},
      {"upload { shape { element_type: U8 dims: -1 } }", kInvalidArgument, "-1"},
      {"upload { shape { element_type: U8 dims: 2 layout { minor_to_major: 7 } } }",
       kInvalidArgument, "layout"},
      {"upload { shape { element_type: U8" + high_rank + " } } data: 'a'", kResourceExhausted,
       "max-rank of 32"},
      {"upload { shape { element_type: U8 dims: 1099511627776 } }", kResourceExhausted,
       "1099511627776"},
      {"upload { shape { element_type: U8 } device: 'tpu:0' } data: 'a'", kNotFound, "'tpu:0'"},
  };
  for (const auto& [request, code, cause] : cases) {
    EXPECT_THAT(Upload({request}), StatusIs(code, HasSubstr(cause))) << request;
  }
  EXPECT_TRUE(Eventually([&] { return MemoryUsed() == before; }));
}

TEST_F(PlainRpcTest, BadExecutionsAreRefusedAndSpareTheirArguments) {
  using enum absl::StatusCode;
  const uint64_t x = UploadOne();
  const std::string one = StrCat("program: ", Compile(harness::Increment()));
  const std::string two = StrCat("program: ", Compile(harness::Increment(2)));
  const std::string argument = StrCat(" arguments: ", x);
  const std::tuple<std::string, absl::StatusCode, std::string> cases[] = {
      {"program: 77", kNotFound, "program with handle 77"},
      {StrCat("program: ", x), kNotFound, "no program"},
      {one + " arguments: 78", kNotFound, "tensor with handle 78"},
      {one + " arguments: 79 results: 79", kNotFound, "handle 79"},
      {one, kInvalidArgument, "takes 1 arguments, got 0"},
      {two + argument + " donated: 0", kInvalidArgument, "expected s32[2], got s32[1]"},
      {one + argument + " donated: 1", kInvalidArgument, "argument 1"},
      {one + argument + " results: [1, 2]", kInvalidArgument, "has 1 results"},
      {one + argument + " results: [3, 3]", kAlreadyExists, "handle 3"},
  };
  for (const auto& [request, code, cause] : cases) {
    EXPECT_THAT(Execute(request), StatusIs(code, HasSubstr(cause))) << request;
  }
  EXPECT_OK(Download(StrCat("tensor: ", x)));
}

TEST_F(PlainRpcTest, ACallerWhoLeavesStopsItsExecution) {
  const std::string argument = StrCat(" arguments: ", UploadOne());
  const std::string endless = StrCat("program: ", Compile(harness::kEndlessLoop), argument);
  {
    RawCall call(address(), "Execute");
    call.Send(FromText<v1::ExecuteRequest>(endless));
    EXPECT_THAT(call.Receive<v1::ExecuteReply>(std::chrono::milliseconds(200)),
                StatusIs(absl::StatusCode::kDeadlineExceeded));
  }
  EXPECT_OK(Execute(StrCat("program: ", Compile(harness::Increment()), argument)));
}

TEST_F(PlainRpcTest, HandlesDoNotOutliveTheLeaseOrTheDaemon) {
  const std::string before_restart = StrCat("tensor: ", UploadOne());
  Restart({"--session-lease", "500ms"});
  const std::string fresh = StrCat("tensor: ", UploadOne());
  EXPECT_THAT(Download(before_restart), StatusIs(absl::StatusCode::kNotFound));
  // Any call renews the default session's lease, so watch from another session.
  RawSession watcher(address());
  uint64_t number = 0;
  EXPECT_TRUE(Eventually([&] {
    ++number;
    watcher.Send(StrCat("sequence: ", number, " requests { id: ", number, " list_devices {} }"));
    return watcher.ReplyTo(number).value().list_devices().devices(0).memory_used_bytes() == 0;
  }));
  EXPECT_THAT(Download(fresh), StatusIs(absl::StatusCode::kNotFound));
}

TEST_F(PlainRpcTest, EveryMethodRefusesGarbage) {
  const auto& service = *v1::Request::descriptor()->file()->service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    RawCall call(address(), service.method(i)->name());
    call.SendBytes("\x0a\xff\xff\xff");
    EXPECT_THAT(call.Receive<v1::Reply>(),
                StatusIs(absl::StatusCode::kInvalidArgument,
                         HasSubstr(service.method(i)->input_type()->name())));
  }
}

TEST_F(PlainRpcTest, AMessageThatWouldSwellWhenParsedIsRefused) {
  // Millions of empty layouts take two bytes each on the wire, and far more in memory.
  std::string options(20 << 20, '\0');
  for (size_t i = 0; i < options.size(); i += 2) options[i] = '\x32';
  RawCall call(address(), "Compile");
  call.SendBytes("\x1a\x80\x80\x80\x0a" + options);
  EXPECT_THAT(call.Receive<v1::CompileReply>(),
              StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("16777216")));
}

}  // namespace
}  // namespace tensord
