// State folders that earlier versions wrote. Each later version must open them whole.
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "server/store/file_io.h"
#include "state.pb.h"
#include "tests/server/harness/programs.h"
#include "tests/server/harness/tenants.h"
#include "tests/server/raw_client.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;

class StoredStateTest : public ProtocolTest {
 protected:
  void StartOn(const std::string& state) {
    Restart({"--state-dir", state, "--tenants",
             folder_.Write("tenants", harness::TenantsFile({harness::TenantEntry("ada"),
                                                            harness::TenantEntry("bob")}))});
  }
};

TEST_F(StoredStateTest, ANameIsChangedInTheOrderOfTheRequests) {
  StartOn(folder_.PathOf("state"));
  RawSession session(address(), "", "ada-token");
  session.Send(absl::StrCat(R"(sequence: 1
      requests { upload { shape { element_type: U8 dims: 60000 } tensor: 1 data: ")",
                            std::string(60'000, 'x'), R"(" } }
      requests { id: 1 publish { name: "n" tensors { key: "a" value: 1 } tensors { key: "b" value: 1 } } }
      requests { id: 2 unpublish { name: "n" } })"));
  EXPECT_OK(session.ReplyTo(1));
  EXPECT_OK(session.ReplyTo(2));
}

// Run it once for each new version of the format, and keep what it writes in stored_state/.
TEST_F(StoredStateTest, DISABLED_WriteAFolder) {
  const std::string state = fs::absolute("new_stored_state");
  StartOn(state);
  RawSession session(address(), "", "ada-token");
  session.Send(absl::StrCat(R"(sequence: 1
      requests { upload { shape { element_type: S32 dims: 1 } tensor: 1 data: "a123" } }
      requests { upload { shape { element_type: U8 dims: 2 dims: 3 } tensor: 2 data: "weight" } }
      requests { id: 1 publish { name: "model" tensors { key: "w" value: 2 } } }
      requests { id: 2 upload { shape { element_type: S32 dims: 1 } tensor: 3 } }
      requests { upload { shape { element_type: U8 dims: 1 } tensor: 4 data: "too long" } }
      requests { id: 3 compile { hlo_text: ")",
                            absl::CEscape(harness::Increment()), R"(" } })"));
  ASSERT_OK(session.ReplyTo(1));
  session.Send(absl::StrCat(
      "sequence: 2 requests { execute { program: ", session.ReplyTo(3).value().compile().program(),
      R"( arguments: 3 results: 5 } }
      requests { id: 4 download { tensor: 5 } }
      requests { id: 5 download { tensor: 1 } })"));
  ASSERT_OK(session.ReplyTo(5));
  token_ = "ada-token";
  ASSERT_OK(Upload({R"(range { transfer: 2 offset: 0 size: 2 } data: "b4")"}, session.name()));
  ASSERT_EQ(Stop(SIGTERM), 0);
  for (const fs::path& path : fs::directory_iterator(state + "/sessions")) {
    if (path.extension() != ".session") continue;
    state::Session record;
    ASSERT_OK(server::ReadRecord(path, record));
    record.set_lease_ms(std::chrono::years(100) / std::chrono::milliseconds(1));
    ASSERT_OK(server::WriteRecord(path, record));
  }
  std::ofstream(state + "/session-name") << session.name();
}

TEST_F(StoredStateTest, VersionOneOpensWhole) {
  const std::string state = folder_.PathOf("state");
  fs::copy(STORED_STATE_FOLDER "/1", state, fs::copy_options::recursive);
  StartOn(state);
  RawSession other(address(), "", "bob-token");
  other.Send(R"(sequence: 1 requests { id: 1 lookup { name: "model" } })");
  EXPECT_THAT(other.ReplyTo(1), StatusIs(absl::StatusCode::kNotFound));

  RawSession session(address(), ReadWholeFile(state + "/session-name").value(), "ada-token");
  EXPECT_EQ(session.first().acknowledged(), 2);
  EXPECT_EQ(session.ReplyTo(5).value().download().data(), "a123");
  // Half of an upload had arrived, and an execution and a download were waiting for the rest.
  token_ = "ada-token";
  ASSERT_OK(Upload({R"(range { transfer: 2 offset: 2 size: 2 } data: "56")"}, session.name()));
  EXPECT_EQ(session.ReplyTo(4).value().download().data(), "c456");

  session.Send(R"(sequence: 3 requests { id: 6 wait { tensor: 4 } })");
  EXPECT_THAT(session.ReplyTo(6), StatusIs(absl::StatusCode::kInvalidArgument));
  session.Send(R"(sequence: 4 requests { id: 7 lookup { name: "model" } })");
  const v1::TensorInfo weight = session.ReplyTo(7).value().lookup().tensors().at("w");
  EXPECT_THAT(weight.shape().dims(), testing::ElementsAre(2, 3));
  session.Send(
      absl::StrCat("sequence: 5 requests { id: 8 download { tensor: ", weight.handle(), " } }"));
  EXPECT_EQ(session.ReplyTo(8).value().download().data(), "weight");
}

}  // namespace
}  // namespace tensord
