// Published tensors outlive the daemon.
#include <fstream>

#include "tests/client/state/state_fixture.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;
using testing::IsEmpty;
using testing::SizeIs;

class PublishedTest : public StateTest {
 protected:
  Status Publish(const std::string& name, int64_t bytes, uint64_t seed,
                 const std::string& tenant = "") {
    const Client client = Connect(tenant);
    return client.Publish(name, {{"w", Hold(client, bytes, seed)}});
  }
  Tensor Find(const std::string& name, const std::string& tenant = "") {
    return Must(Connect(tenant).Lookup(name)).at("w");
  }
  static void FlipLastByte(const fs::path& path) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(-1, std::ios::end).get();
    file.seekp(-1, std::ios::end).put(static_cast<char>(~byte));
  }
};

TEST_F(PublishedTest, EveryKindOfTensorSurvivesAKillAndLoadsWhenFirstUsed) {
  const std::map<std::string, Literal> values = {
      {"../odd key\n", Pattern(Shape(ElementType::kF32, {3, 5}))},
      {"__metadata__", Pattern(Shape(ElementType::kC64, {2}))},
      {"empty", Pattern(Bytes(0))},
      {"large", Pattern(Bytes(5 * kMiB + 1))},
      {"nibbles", Must(Literal::Zeros(Shape(ElementType::kS4, {7})))},
      {"ints", Must(Literal::FromValues<int32_t>({1}, {41}))}};
  Start();
  {
    const Client client = Connect();
    NamedTensors tensors;
    for (const auto& [key, value] : values) tensors[key] = Must(client.Upload(value));
    ASSERT_OK(client.Publish("../a/name", tensors));
  }
  Restart(SIGKILL);
  const Client client = Connect();
  const NamedTensors found = Must(client.Lookup("../a/name"));
  EXPECT_EQ(Must(client.ListDevices()).at(0).memory_used_bytes, 0);
  ASSERT_THAT(found, SizeIs(values.size()));
  const Executable increment = Must(client.Compile(harness::Increment()));
  EXPECT_THAT(IntsOf(RunOnce(increment, {Donate(found.at("ints"))})), ElementsAre(42));
  for (const auto& [key, tensor] : Must(client.Lookup("../a/name"))) {
    EXPECT_TRUE(Must(tensor.Download()) == values.at(key)) << key;
  }
}

TEST_F(PublishedTest, TheFileIsSafetensorsAndPrivate) {
  Start({"--weights-dir", folder_.PathOf(".")});
  ASSERT_OK(Publish("model", 1000, 7));
  fs::copy_file(Files("published", ".safetensors").at(0), folder_.PathOf("copy"));
  EXPECT_TRUE(HasPattern(Must(Connect().LoadWeights("copy")).at("w"), 7));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(state_)) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry;
  }
}

TEST_F(PublishedTest, ReplacingAndRemovingLastAndLeaveNoFile) {
  Start({"--device-memory", "4MiB"});
  ASSERT_OK(Publish("model", 3 * kMiB, 1));
  ASSERT_OK(Publish("gone", 3 * kMiB, 2));
  {
    const Tensor old = Find("model");
    ASSERT_OK(Publish("model", 3 * kMiB, 3));
    ASSERT_OK(Connect().Unpublish("gone"));
    EXPECT_TRUE(HasPattern(old, 1));
  }
  EXPECT_TRUE(Eventually([&] { return Files("published", ".safetensors").size() == 1; }));
  Restart(SIGKILL);
  EXPECT_TRUE(HasPattern(Find("model"), 3));
  EXPECT_THAT(Connect().Lookup("gone"), StatusIs(StatusCode::kNotFound));
}

TEST_F(PublishedTest, AFullFolderFailsThePublishAndKeepsTheOldValue) {
  Start({"--state-bytes", "4MiB"});
  ASSERT_OK(Publish("model", 3 * kMiB, 1));
  EXPECT_THAT(Publish("model", 3 * kMiB, 2),
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("--state-bytes")));
  EXPECT_TRUE(HasPattern(Find("model"), 1));
  Restart(SIGKILL);
  EXPECT_TRUE(HasPattern(Find("model"), 1));
}

TEST_F(PublishedTest, OneTensorUnderManyNamesStopsAtTheQuotaOrTheShare) {
  Start(With(TenantFlags(R"("quotas": {"memory": "3MiB"})"), {"--state-bytes", "11MiB"}));
  const auto count_names = [&](const char* tenant, const char* limit) {
    const Client client = Connect(tenant);
    const Tensor tensor = Hold(client, kMiB);
    int count = 0;
    Status status;
    while ((status = client.Publish(std::to_string(count), {{"w", tensor}})).ok()) ++count;
    EXPECT_THAT(status, StatusIs(StatusCode::kResourceExhausted, HasSubstr(limit)));
    return count;
  };
  EXPECT_EQ(count_names("ada", "quota"), 3);
  EXPECT_EQ(count_names("bob", "share"), 7);
}

TEST_F(PublishedTest, DamagedTensorsAreNamedSetAsideAndNeverServed) {
  Start();
  ASSERT_OK(Publish("model", 2 * kMiB, 1));
  const fs::path file = Files("published", ".safetensors").at(0);
  ASSERT_OK(Publish("sound", 100, 2));
  Stop(SIGKILL);
  FlipLastByte(file);
  Start();
  const Status status = Find("model").Download().status();
  EXPECT_THAT(status.message(),
              AllOf(HasSubstr(file.filename().string()), HasSubstr("is damaged")));
  EXPECT_THAT(Files("damaged", ".safetensors"), SizeIs(1));
  EXPECT_TRUE(HasPattern(Find("sound"), 2));
  ASSERT_OK(Publish("model", 100, 3));
  Restart(SIGKILL);
  EXPECT_TRUE(HasPattern(Find("model"), 3));
}

TEST_F(PublishedTest, ADamagedManifestOrAShortFileIsSetAsideAtTheStart) {
  for (const char* extension : {".manifest", ".safetensors"}) {
    Start();
    ASSERT_OK(Publish("model", 1000, 1));
    Stop(SIGKILL);
    const fs::path file = Files("published", extension).at(0);
    fs::resize_file(file, fs::file_size(file) - 1);
    Start();
    EXPECT_THAT(Must(Connect().ListPublished()), IsEmpty());
    EXPECT_THAT(Files("published", extension), IsEmpty());
    Stop(SIGKILL);
  }
  EXPECT_THAT(Files("damaged", ".safetensors"), SizeIs(2));
}

TEST_F(PublishedTest, NamesStayWithTheirTenantsAlsoWhileOneIsMissingFromTheFile) {
  Start(TenantFlags());
  ASSERT_OK(Publish("model", 100, 1, "ada"));
  ASSERT_OK(Publish("model", 100, 2, "bob"));
  Stop(SIGTERM);
  folder_.Write("tenants", harness::TenantsFile({harness::TenantEntry("eve")}));
  Start();
  EXPECT_THAT(Must(Connect("eve").ListPublished()), IsEmpty());
  Stop(SIGTERM);
  Start(TenantFlags());
  EXPECT_TRUE(HasPattern(Find("model", "ada"), 1));
  EXPECT_TRUE(HasPattern(Find("model", "bob"), 2));
}

TEST_F(PublishedTest, AFolderThatIsInUseOrTooNewIsRefused) {
  const auto start_another = [&] {
    return harness::RunTensord({"--state-dir", state_, "--listen", "127.0.0.1:0"});
  };
  Start();
  EXPECT_THAT(start_another(), testing::Pair(1, HasSubstr("another daemon is using it")));
  Stop(SIGINT);
  folder_.Write("state/version", "2\n");
  EXPECT_THAT(start_another(), testing::Pair(1, HasSubstr("from a newer daemon")));
}

}  // namespace
}  // namespace tensord
