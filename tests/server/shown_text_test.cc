// What users name things stays text in tables, errors and the log.
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include "proto/wire/protocol.h"
#include "tests/server/shared_daemon.h"

namespace tensord {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// A newline, a tab, CSI as one character and as two, and a right-to-left override.
const std::string kHostile =
    "a\nb\tc\xc2\x9b"
    "2J\x1b[2J" +
    std::string{'\xe2', '\x80', '\xae'} + "é";
constexpr char kShown[] = R"(a\nb\tc\u009b2J\x1b[2J\u202eé)";

TEST(Printable, EscapesControlsAndBrokenBytesAndNothingElse) {
  EXPECT_EQ(wire::Printable(kHostile), kShown);
  EXPECT_EQ(wire::Printable("\x9b \xc2 \x7f \u2028"), R"(\x9b \xc2 \x7f \u2028)");
  const std::string plain = "模型 \"naïve\" 'x' C:\\dir 👩‍🔬";
  EXPECT_EQ(wire::Printable(plain), plain);
  EXPECT_EQ(wire::PrintableLines("a\n\tb\r"), "a\n\tb\\r");
  EXPECT_EQ(wire::Quoted("\xc2\x9b"), R"('\u009b')");
}

class ShownTextTest : public SharedDaemonTest {
 protected:
  // Opens a session whose client, published name and key are all hostile.
  RawCall OpenHostileSession(const std::string& address) {
    const std::string text = absl::CEscape(kHostile);
    RawCall call(address, "Session");
    call.Send(FromText<v1::SessionRequest>("hello { protocol_version: 1 client: '" + text + "' }"));
    call.Send(FromText<v1::SessionRequest>(
        "sequence: 1 requests { upload { shape { element_type: U8 } tensor: 1 data: 'x' } } "
        "requests { id: 1 publish { name: '" +
        text + "' tensors { key: '" + text + "' value: 1 } } }"));
    while (call.Receive<v1::SessionReply>().value().replies().empty()) {
    }
    return call;
  }
};

TEST_F(ShownTextTest, ANameForgesNoRowAndControlsNoTerminal) {
  Start();
  const RawCall session = OpenHostileSession(address());
  const std::string listed = Tensorctl({}, {"ls"}).second;
  EXPECT_THAT(listed, HasSubstr(absl::StrCat("\n", kShown, "  ", kShown, "  u8[]")));
  EXPECT_EQ(std::ranges::count(listed, '\n'), 2);
  EXPECT_EQ(Tensorctl({}, {"get", kHostile}).second, absl::StrCat(kShown, ": u8[]\n120\n"));
  EXPECT_THAT(Tensorctl({}, {"top"}).second, HasSubstr(kShown));
  EXPECT_THAT(Tensorctl({}, {"rm", kHostile + "?"}).second,
              AllOf(HasSubstr(R"(a\nb\tc\u009b)"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(Tensorctl({}, {"ls", "--json"}).second,
              HasSubstr(R"("a\nb\tc\u009b2J\u001b[2J\u202e\u00e9")"));
}

TEST_F(ShownTextTest, TheLogHasOnlyPrintableLines) {
  for (const char* format : {"text", "json"}) {
    const std::string address = "unix:" + socket_path();
    // The cache's folder cannot be made, so its name gets into a warning.
    harness::ChildProcess daemon(
        {BuiltProgram("tensord"), "--backends", "cpu", "--listen", address, "--log-format", format,
         "--cache-dir", folder_.Write("file", "") + "/" + kHostile},
        /*merge_errors=*/true);
    for (std::string line; !(line = daemon.ReadLine()).starts_with("listening on");) {
      ASSERT_NE(line, "");
    }
    OpenHostileSession(address);
    const std::string program = folder_.Write("p.hlo", "ENTRY e { ROOT c = s32[] constant(1) }");
    harness::RunToEnd({BuiltProgram("tensorctl"), "run", program, "--server", address});
    ASSERT_EQ(daemon.Finish(SIGINT), 0);
    const std::string log = daemon.ReadRest();
    EXPECT_THAT(log, AllOf(HasSubstr("compile cache"), HasSubstr("u009b2J")));
    for (const std::string& line : Words(absl::StrSplit(log, '\n', absl::SkipEmpty()))) {
      EXPECT_EQ(wire::Printable(line), line);
      EXPECT_THAT(line, testing::AnyOf(testing::StartsWith("2"), testing::StartsWith("{")));
    }
  }
}

}  // namespace
}  // namespace tensord
