#include <sys/stat.h>

#include <filesystem>

#include "tests/client/fixture.h"

namespace tensord {
namespace {

using NamedTensorsTest = DaemonTest;
ON_LINKS(NamedTensorsTest, Link::kTcp, Link::kInMemory);

std::string Safetensors(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

std::string TwoTensors() {
  return Safetensors(R"({"__metadata__": {"format": "pt"},
                         "b": {"dtype": "U8", "shape": [3], "data_offsets": [8, 11]},
                         "w": {"dtype": "I32", "shape": [1, 2], "data_offsets": [0, 8]}})",
                     std::string("\7\0\0\0\11\0\0\0abc", 11));
}

TEST_P(NamedTensorsTest, TheyOutliveTheirSession) {
  const int64_t before = MemoryUsed();
  {
    const Client writer = Connect();
    ASSERT_OK(writer.Publish("model",
                             {{"w", UploadInts(writer, {1, 2})}, {"b", UploadInts(writer, {3})}}));
  }
  const std::vector<PublishedTensor> listed = Must(client().ListPublished());
  ASSERT_EQ(listed.size(), 2);
  EXPECT_EQ(listed[1].name + " " + listed[1].key + " " + listed[1].shape.ToString() + " " +
                listed[1].device,
            "model w s32[2] cpu:0");
  NamedTensors old = Must(client().Lookup("model"));

  ASSERT_OK(client().Publish("model", {{"w", UploadInts(client(), {9})}}));
  EXPECT_THAT(IntsOf(Must(client().Lookup("model")).at("w")), ElementsAre(9));
  ASSERT_OK(client().Unpublish("model"));
  EXPECT_THAT(client().Lookup("model"), StatusIs(StatusCode::kNotFound, HasSubstr("'model'")));
  EXPECT_THAT(client().Unpublish("model"), StatusIs(StatusCode::kNotFound));
  EXPECT_THAT(IntsOf(old.at("w")), ElementsAre(1, 2));
  old.clear();
  EXPECT_TRUE(Eventually([&] { return MemoryUsed() == before; }));
}

TEST_P(NamedTensorsTest, OnlyGoodTensorsAndNamesArePublished) {
  const Tensor good = UploadInts(client(), {1});
  EXPECT_THAT(client().Publish("m", {{"a", good}, {"b", UploadInts(client(), {1}, "null:0")}}),
              StatusIs(StatusCode::kUnimplemented));
  EXPECT_THAT(client().Publish("", {{"a", good}}), StatusIs(StatusCode::kInvalidArgument));
  EXPECT_THAT(client().Publish("m", {}), StatusIs(StatusCode::kInvalidArgument));
  EXPECT_THAT(client().Publish(std::string(2000, 'n'), {{"a", good}}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("at most 1024")));
  EXPECT_TRUE(Must(client().ListPublished()).empty());
}

TEST_P(NamedTensorsTest, WeightsLoadFromInsideTheFolderOnly) {
  std::filesystem::create_directories(folder_.PathOf("weights/blobs"));
  folder_.Write("weights/blobs/1", TwoTensors());
  const std::string secret = folder_.Write("weights-secret", TwoTensors());
  std::filesystem::create_symlink("blobs/1", folder_.PathOf("weights/model é"));
  std::filesystem::create_symlink(secret, folder_.PathOf("weights/escape"));
  ASSERT_EQ(mkfifo(folder_.PathOf("weights/pipe").c_str(), 0600), 0);
  Start({"--weights-dir", folder_.PathOf("weights")});

  const NamedTensors weights = Must(client().LoadWeights("model é"));
  ASSERT_EQ(weights.size(), 2);
  EXPECT_EQ(weights.at("w").shape().ToString(), "s32[1,2]");
  EXPECT_THAT(IntsOf(weights.at("w")), ElementsAre(7, 9));
  EXPECT_THAT(ValuesOf<uint8_t>(Must(weights.at("b").Download())), ElementsAre('a', 'b', 'c'));

  for (const std::string& name :
       {secret, std::string("../weights-secret"), std::string("escape")}) {
    EXPECT_THAT(client().LoadWeights(name), StatusIs(StatusCode::kPermissionDenied)) << name;
  }
  EXPECT_THAT(client().LoadWeights("absent"), StatusIs(StatusCode::kNotFound, HasSubstr("absent")));
  EXPECT_THAT(client().LoadWeights("pipe"),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("regular file")));
  for (const char* name : {"blobs", ""}) {
    EXPECT_THAT(client().LoadWeights(name),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("no safetensors file")));
  }
}

// A Hugging Face cache with one model in two shards.
class CheckpointTest : public DaemonTest {
 protected:
  static constexpr char kModel[] = "cache/hub/models--lab--tiny/";
  static constexpr char kIndex[] = "model.safetensors.index.json";
  static constexpr char kSecond[] = "model-00002-of-00002.safetensors";

  CheckpointTest() {
    for (const char* part : {"blobs", "refs", "snapshots/abc"})
      std::filesystem::create_directories(folder_.PathOf(kModel) + part);
    folder_.Write(std::string(kModel) + "refs/main", "abc\n");
    Store("model-00001-of-00002.safetensors", TwoTensors());
    Store(kSecond, Safetensors(R"({"b": {"dtype": "I32", "shape": [1], "data_offsets": [0, 4]}})",
                               std::string("\5\0\0\0", 4)));
    StoreIndex(absl::StrCat(R"("b": ")", kSecond, "\""));
  }

  void Store(const std::string& name, const std::string& contents) {
    folder_.Write(absl::StrCat(kModel, "blobs/", name), contents);
    std::filesystem::remove(snapshot_ + name);
    std::filesystem::create_symlink(absl::StrCat("../../blobs/", name), snapshot_ + name);
  }
  void StoreIndex(const std::string& more) {
    Store(kIndex, absl::StrCat(
                      "\xEF\xBB\xBF{\r\n",
                      R"("metadata": {}, "weight_map": {"w": "model-00001-of-00002.safetensors", )",
                      more, "}}"));
  }
  void ExpectWhole(const std::string& name) {
    const NamedTensors weights = Must(client().LoadWeights(name));
    ASSERT_EQ(weights.size(), 2) << name;
    EXPECT_THAT(IntsOf(weights.at("w")), ElementsAre(7, 9));
    EXPECT_THAT(IntsOf(weights.at("b")), ElementsAre(5));
  }

  const std::string snapshot_ = folder_.PathOf(kModel) + "snapshots/abc/";
};
ON_LINKS(CheckpointTest, Link::kTcp);

TEST_P(CheckpointTest, InACacheItGoesByItsNameItsFoldersOrItsIndex) {
  Start({"--weights-dir", folder_.PathOf("cache")});
  const std::string model = "hub/models--lab--tiny";
  for (const std::string& name : {std::string("lab/tiny"), model, model + "/snapshots/abc/",
                                  model + "/snapshots/abc/" + kIndex}) {
    ExpectWhole(name);
  }
  EXPECT_THAT(client().LoadWeights("lab/huge"),
              StatusIs(StatusCode::kNotFound, HasSubstr("lab/huge")));
}

TEST_P(CheckpointTest, OnlyASnapshotsLinksToItsOwnBlobsLeadOut) {
  Start({"--weights-dir", snapshot_});
  ExpectWhole(".");
  std::filesystem::create_directories(folder_.PathOf("cache/hub/models--other/blobs"));
  std::filesystem::remove(snapshot_ + kSecond);
  std::filesystem::create_symlink(folder_.Write("cache/hub/models--other/blobs/1", TwoTensors()),
                                  snapshot_ + kSecond);
  std::filesystem::create_symlink("../../blobs", snapshot_ + "all");
  const auto names_link = [](const std::string& link) {
    return StatusIs(StatusCode::kPermissionDenied, HasSubstr("the link '" + link + "' leads out"));
  };
  EXPECT_THAT(client().LoadWeights(kIndex), names_link(kSecond));
  EXPECT_THAT(client().LoadWeights("all/any"), names_link("all"));
}

TEST_P(CheckpointTest, OneThatIsNotWholeIsRefusedWithTheCause) {
  Start({"--weights-dir", folder_.PathOf("cache/hub")});
  const auto refusal = [&] { return client().LoadWeights("lab/tiny").status().message(); };
  const std::pair<const char*, const char*> cases[] = {
      {R"("x": "model-00001-of-00002.safetensors")",
       "'x' in 'model-00001-of-00002.safetensors', which lacks it"},
      {R"("x": "model-00002-of-00002.safetensors")", "two files have 'b'"},
      {R"("x": "absent.safetensors")", "absent.safetensors"},
      {R"("x": "../../refs/main")", "in its own folder"},
      {R"("x": "pytorch_model.bin")", "pickles"},
      {R"("x")", "not valid JSON"}};
  for (const auto& [entry, cause] : cases) {
    StoreIndex(entry);
    EXPECT_THAT(refusal(), HasSubstr(cause));
  }
  std::filesystem::remove(snapshot_ + kIndex);
  EXPECT_THAT(refusal(), HasSubstr("no index"));
}

TEST_P(CheckpointTest, AFolderOfOnesOwnMayHaveOneShardAndOtherSnapshots) {
  std::filesystem::create_directories(folder_.PathOf("mine/snapshots"));
  folder_.Write("mine/model-00001-of-00001.safetensors", TwoTensors());
  folder_.Write("mine/._model-00001-of-00001.safetensors", "from macOS");
  Start({"--weights-dir", folder_.path()});
  EXPECT_THAT(IntsOf(Must(client().LoadWeights("mine")).at("w")), ElementsAre(7, 9));
}

TEST_P(CheckpointTest, TensorctlPutsItUnderOneName) {
  const auto [status, output] =
      harness::RunToEnd({BuiltProgram("tensorctl"), "put", "tiny", folder_.PathOf(kModel),
                         "--server", client().devices()[0].server});
  ASSERT_EQ(status, 0) << output;
  const NamedTensors weights = Must(client().Lookup("tiny"));
  EXPECT_THAT(IntsOf(weights.at("w")), ElementsAre(7, 9));
  EXPECT_THAT(IntsOf(weights.at("b")), ElementsAre(5));
}

TEST_P(NamedTensorsTest, DamagedWeightsAreRefused) {
  Start({"--weights-dir", folder_.path()});
  const auto one = [](const std::string& fields) {
    return Safetensors(R"({"w": {)" + fields + "}}", "12345678");
  };
  const std::pair<std::string, std::string> cases[] = {
      {"", "ends too soon"},
      {std::string(16, '\xff'), "declares a header"},
      {Safetensors("[1, 2", ""), "not a JSON object"},
      {Safetensors(R"({"w": 5})", ""), "`dtype`"},
      {TwoTensors().substr(0, TwoTensors().size() - 1), "holds only 10"},
      {one(R"("dtype": "Q3", "shape": [], "data_offsets": [0, 1])"), "'Q3'"},
      {one(R"("dtype": "F32", "shape": [-2], "data_offsets": [0, 8])"), "`shape`"},
      {one(R"("dtype": "F32", "shape": [3], "data_offsets": [0, 8])"), "12 bytes"},
  };
  for (const auto& [bytes, cause] : cases) {
    folder_.Write("bad", bytes);
    EXPECT_THAT(client().LoadWeights("bad").status().message(),
                AllOf(HasSubstr("'bad'"), HasSubstr(cause)));
  }
}

TEST_P(NamedTensorsTest, WeightsNeedTheOperatorsConsent) {
  EXPECT_THAT(client().LoadWeights("model"),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("--weights-dir")));
}

}  // namespace
}  // namespace tensord
