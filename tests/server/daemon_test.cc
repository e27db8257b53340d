// The program: its flags, its sockets, and the commands in its protocol's manual.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <sys/stat.h>

#include <csignal>

#include "core/base/file.h"
#include "tests/server/raw_client.h"

namespace tensord {
namespace {

using harness::DaemonProcess;
using harness::RunTensord;
using harness::RunToEnd;
using testing::AllOf;
using testing::HasSubstr;
using testing::Pair;

TEST(Daemon, PrintsItsVersionAndEveryFlagIsDocumented) {
  EXPECT_THAT(RunTensord({"--version"}), Pair(0, testing::StartsWith("tensord 0.")));
  const auto [status, help] = RunTensord({"--help"});
  EXPECT_EQ(status, 0);
  EXPECT_THAT(help, AllOf(HasSubstr("127.0.0.1:7470"), HasSubstr("256MiB")));
  ASSERT_OK_AND_ASSIGN(const std::string manual, ReadWholeFile(DOCS_FOLDER "/daemon.md"));
  for (const absl::string_view word : absl::StrSplit(help, absl::ByAnyChar(" ,\n"))) {
    if (word.substr(0, 2) != "--") continue;
    EXPECT_THAT(manual, HasSubstr("`" + std::string(word)));
  }
}

TEST(Daemon, WrongUsageIsNamed) {
  const std::vector<std::string> mistakes[] = {
      {"--device-memory", "lots"},    {"--device-memory", "-1GiB"},
      {"--session-lease", "60"},      {"--cpu-devices", "0"},
      {"--listen", "7470"},           {"--weights-dir", "/no/such"},
      {"--log-level", "loud"},        {"--socket-mode", "rw"},
      {"--metrics-listen", "unix:x"}, {"--frobnicate"}};
  for (const std::vector<std::string>& flags : mistakes) {
    EXPECT_THAT(RunTensord(flags), Pair(2, AllOf(HasSubstr(flags[0]), HasSubstr(flags.back()))));
  }
  EXPECT_THAT(RunTensord({"--listen", "127.0.0.1:0", "--backends", "tpu"}),
              Pair(1, HasSubstr("'tpu'")));
}

TEST(Daemon, ASecondOneOnTheSameAddressExits) {
  const ScratchFolder folder;
  ASSERT_OK_AND_ASSIGN(const auto first,
                       DaemonProcess::Start({"--backends", "null"},
                                            {"127.0.0.1:0", "unix:" + folder.PathOf("a b%é")}));
  for (const std::string& address : {first->address(0), first->address(1)}) {
    EXPECT_THAT(RunTensord({"--backends", "null", "--listen", address}),
                Pair(1, AllOf(HasSubstr(address), HasSubstr("in use"))));
    EXPECT_EQ(RawSession(address).first().welcome().devices(0).name(), "null:0");
  }
}

TEST(Daemon, ReplacesAStaleSocketButNoOtherFile) {
  const ScratchFolder folder;
  const std::vector<std::string> listen = {"unix:" + folder.PathOf("socket")};
  DaemonProcess::Start({"--backends", "null"}, listen).value()->process().Finish(SIGKILL);
  ASSERT_EQ(folder.List().size(), 2);
  ASSERT_OK_AND_ASSIGN(const auto successor, DaemonProcess::Start({"--backends", "null"}, listen));
  struct stat socket{};
  ASSERT_EQ(stat(folder.PathOf("socket").c_str(), &socket), 0);
  EXPECT_EQ(socket.st_mode & (S_IRWXG | S_IRWXO), 0);
  const RawSession still_open(listen[0]);
  EXPECT_EQ(successor->process().Finish(SIGINT), 0);
  EXPECT_TRUE(folder.List().empty());

  EXPECT_THAT(
      RunTensord({"--backends", "null", "--listen", "unix:" + folder.Write("notes", "mine")}),
      Pair(1, HasSubstr("not a socket")));
  EXPECT_EQ(folder.Read("notes"), "mine");
}

// The contents of the page's fenced blocks in that language.
std::vector<std::string> BlocksOf(const std::string& page, const std::string& language) {
  std::vector<std::string> blocks;
  for (const absl::string_view part : absl::StrSplit(page, "```")) {
    if (std::string(part).starts_with(language + "\n")) {
      blocks.emplace_back(part.substr(language.size()));
    }
  }
  return blocks;
}

std::string WithoutSpace(std::string text) {
  std::erase_if(text, absl::ascii_isspace);
  return text;
}

TEST_F(ProtocolTest, TheManualsGrpcurlCommandsWorkAsShown) {
  if (RunToEnd({"grpcurl", "-version"}).first != 0) GTEST_SKIP() << "grpcurl is not on the PATH";
  ASSERT_OK_AND_ASSIGN(const std::string page, ReadWholeFile(DOCS_FOLDER "/protocol.md"));
  std::string script = "set -euo pipefail; TENSORD_ADDRESS=" + address();
  for (const std::string& block : BlocksOf(page, "sh")) script += block;
  const auto [status, output] = RunToEnd({"bash", "-c", script});
  ASSERT_EQ(status, 0) << output;
  const std::vector<std::string> shown = BlocksOf(page, "text");
  EXPECT_GE(shown.size(), 3);
  for (const std::string& block : shown) {
    EXPECT_THAT(WithoutSpace(output), HasSubstr(WithoutSpace(block)));
  }
}

}  // namespace
}  // namespace tensord
