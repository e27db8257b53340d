// Files into and out of tensorctl.
#include <fcntl.h>

#include "tensord/array_file.h"
#include "tests/client/cli/fixture.h"
#include "tests/server/harness/relay.h"

namespace tensord {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string Sample(const std::string& name) {
  return SOURCE_DIR "/tests/client/host/samples/" + name;
}

TEST_F(TensorctlTest, EveryWayOfSavingGivesTheSameResults) {
  std::filesystem::copy(Sample("stored.npz"), folder_.PathOf("12:30 é.npz"));
  folder_.Write("double.npy", Npy<double>({2, 3}, {1, 2, 3, 4, 5, 6}));
  const std::pair<std::string, Words> cases[] = {{Sample("version3.npy"), {}},
                                                 {Sample("fortran_big_endian.npy"), {}},
                                                 {Sample("compressed.npz:x"), {}},
                                                 {Sample("arrays.safetensors:x"), {}},
                                                 {"12:30 é.npz:x", {}},
                                                 {"double.npy", {"--cast"}},
                                                 {Sample("bfloat16.npy"), {"--cast"}}};
  for (const auto& [input, flags] : cases) {
    std::filesystem::remove_all(folder_.PathOf("new"));
    EXPECT_THAT(Tensorctl(OnProduct("run", flags, input.c_str())), Exits(0, "")) << input;
    ExpectProductResults();
  }
}

TEST_F(TensorctlTest, AParameterGivesVoidBytesTheirType) {
  folder_.Write("narrow.hlo", R"(ENTRY e {
    x = f8e4m3fn[2,3] parameter(0)
    n = s64[] parameter(1)
    none = pred[0,2] parameter(2)
    ROOT all = (f8e4m3fn[2,3], s64[], pred[0,2]) tuple(x, n, none) })");
  EXPECT_EQ(Tensorctl({"run", "narrow.hlo", "--input", Sample("float8_e4m3fn.npy"), "--input",
                       Sample("stored.npz:dense/é:0"), "--input", Sample("stored.npz:none")})
                .out,
            "0: f8e4m3fn[2,3]\n[[1. 2. 3.]\n [4. 5. 6.]]\n\n1: s64[]\n7\n\n2: pred[0,2]\n[]\n");
}

TEST_F(TensorctlTest, AStarStandsForAllOfAFilesArraysInTheOrderOfTheirKeys) {
  folder_.Write("last.hlo", R"(ENTRY e {
    n = s64[] parameter(0)
    none = pred[0,2] parameter(1)
    x = f32[2,3] parameter(2)
    ROOT same = s64[] copy(n) })");
  EXPECT_EQ(Tensorctl({"run", "last.hlo", "--cast", "--input", Sample("stored.npz:*")}).out,
            "0: s64[]\n7\n");
}

TEST_F(TensorctlTest, IntegersThatMayBeAFloatsBitsGetAWarning) {
  folder_.Write("half.hlo", "ENTRY e { ROOT x = bf16[] parameter(0) }");
  folder_.Write("bits.npy", Npy<uint16_t>({}, {0x3F80}));
  EXPECT_THAT(Tensorctl({"run", "half.hlo", "--input", "bits.npy"}), Exits(1, ".view('V2')"));
}

TEST_F(TensorctlTest, BadFilesAreRefusedBeforeConnecting) {
  folder_.Write("huge.npy", host::NpyHeader(Shape(ElementType::kF32, {1 << 20, 1 << 20})));
  const std::pair<std::string, const char*> cases[] = {
      {"huge.npy", "'huge.npy': it is truncated: its header promises f32[1048576,1048576]"},
      {Sample("objects.npy"), "objects.npy': it holds pickled"},
      {Sample("stored.npz"), "holds 'x', 'dense/é:0', 'none'; --input takes one, as FILE:KEY"},
      {Sample("arrays.safetensors:y"), "has no array 'y'"},
      {"a.npy:x", "it holds one array, which has no key"}};
  for (const auto& [input, message] : cases) {
    const Words nobody = {"--server", "unix:" + folder_.PathOf("nobody")};
    EXPECT_THAT(Tensorctl(OnProduct("run", nobody, input.c_str())), Exits(1, message));
  }
}

TEST_F(TensorctlTest, NoResultAppearsUnlessAllCanBeWritten) {
  std::filesystem::create_directories(folder_.PathOf("new/out/1.npy"));
  EXPECT_THAT(Tensorctl(OnProduct("run")), Exits(1, "cannot write 'new/out/1.npy'"));
  EXPECT_THAT(folder_.List("new/out"), ElementsAre("1.npy"));

  folder_.Write("large.hlo", "ENTRY e { ROOT x = s32[100000] iota(), iota_dimension=0 }");
  EXPECT_EQ(
      Start({"run", "large.hlo", "--output-dir", "full"}, "ulimit -f 8 && exec 2>errors").Finish(),
      1);
  EXPECT_THAT(folder_.Read("errors"), HasSubstr("File too large"));
  EXPECT_THAT(folder_.List("full"), IsEmpty());
}

TEST_F(TensorctlTest, NamedTensorsComeBackInEveryFormat) {
  EXPECT_EQ(Json({"put", "my model", Sample("compressed.npz"), "b é.npy"}).size(), 4);
  EXPECT_EQ(Json({"ls"})[0], R"({"name": "my model", "key": "b é", "device": "cpu:0",
                                 "element_type": "f32", "shape": [3], "bytes": 12})"_json);
  NamedLiterals expected = *LoadArrays(Sample("compressed.npz"));
  expected["b é"] = *LoadNpy(folder_.PathOf("b é.npy"));
  for (const char* file : {"copy.npz", "copy.safetensors"}) {
    EXPECT_THAT(Tensorctl({"get", "my model", file}), Exits(0, ""));
    ASSERT_OK_AND_ASSIGN(const NamedLiterals copy, LoadArrays(folder_.PathOf(file)));
    EXPECT_EQ(copy, expected);
  }
  EXPECT_THAT(Tensorctl({"get", "my model", "x.npy", "--key", "x"}), Exits(0, ""));
  EXPECT_EQ(folder_.Read("x.npy"), folder_.Read("a.npy"));
  EXPECT_EQ(Json({"get", "my model", "--key", "b é"})[0]["values"], "[1, 10, 100]"_json);
}

TEST_F(TensorctlTest, NamesAreReplacedListedAndRemoved) {
  Json({"put", "one", "a.npy"});
  Json({"put", "two", "a.npy"});
  Json({"put", "one", Sample("float8_e4m3fn.npy"), "--untyped", "f8e4m3fn"});
  EXPECT_EQ(Tensorctl({"ls", "one"}).out,
            "NAME  KEY            SHAPE          SIZE  DEVICE\n"
            "one   float8_e4m3fn  f8e4m3fn[2,3]  6 B   cpu:0\n");
  EXPECT_THAT(Tensorctl({"rm", "one", "absent", "two"}), Exits(1, "'absent'"));
  EXPECT_THAT(Json({"ls"}), IsEmpty());
}

TEST_F(TensorctlTest, MistakesWithNamesSayWhatToDo) {
  Json({"put", "pair", "a.npy", "zero.npy"});
  const std::pair<Words, const char*> cases[] = {
      {{"get", "absent"}, "'absent'"},
      {{"ls", "absent"}, "'absent'"},
      {{"get", "pair", "--key", "b"}, "'pair' has no key 'b'; it holds 'a', 'zero'"},
      {{"get", "pair", "both.npy"}, "pick one with --key"},
      {{"put", "pair", "a.npy", "./a.npy"}, "has the key 'a', and so has an earlier file"},
      {{"put", "pair", Sample("float8_e4m3fn.npy")}, "--untyped"},
      {{"put", "pair", "a.npy", "--device", "cpu:7"}, "cpu:7"}};
  for (const auto& [words, message] : cases) EXPECT_THAT(Tensorctl(words), Exits(1, message));
  EXPECT_EQ(Json({"ls"}).size(), 2);
}

TEST_F(TensorctlTest, LinkSeesTheDelayOfARelay) {
  const harness::Relay relay(daemon_->address(), std::chrono::milliseconds(20));
  const nlohmann::json link = Json({"link", "--server", relay.address(), "--max-bytes", "1MB"});
  EXPECT_LE(link["transfer_bytes"], 1'000'000);
  EXPECT_GE(link["min_round_trip_ms"], 20);
  for (const char* rate : {"upload_bytes_per_second", "download_bytes_per_second"}) {
    EXPECT_GT(link[rate], 0);
    EXPECT_LE(link[rate], link["transfer_bytes"].get<double>() / 0.020);
  }
  EXPECT_THAT(Tensorctl({"link", "--max-bytes", "16"}), Exits(2, "at least 64KiB, got '16'"));
  EXPECT_THAT(Tensorctl({"link", "--device", "cpu:7"}), Exits(1, "cpu:7"));
}

TEST_F(TensorctlTest, TopsJsonHasTimesInMillisecondsAndNullForNoQuota) {
  const nlohmann::json server = Json({"top"}).at(0);
  EXPECT_TRUE(server.at("tenants").at(0).at("memory_quota_bytes").is_null());
  EXPECT_EQ(server.at("sessions").at(0).at("busy_ms"), 0);
  EXPECT_GE(server.at("sessions").at(0).at("age_ms"), 0);
}

TEST_F(TensorctlTest, OnlyATerminalGetsAProgressBar) {
  const FileDescriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
  ASSERT_TRUE(terminal.valid() && grantpt(terminal.get()) == 0 && unlockpt(terminal.get()) == 0);
  const harness::Relay slow(daemon_->address(), std::chrono::milliseconds(600));
  folder_.Write("large.npy", Npy<float>({1 << 19}, std::vector<float>(1 << 19)));
  const Words put = {"put", "large", "large.npy", "--server", slow.address()};
  harness::ChildProcess watched = Start(put, "exec 2>" + std::string(ptsname(terminal.get())));
  const Outcome unwatched = Tensorctl(put);
  EXPECT_EQ(unwatched.status, 0);
  EXPECT_EQ(unwatched.error, "");

  EXPECT_EQ(watched.Finish(), 0);
  std::string shown(1 << 16, '\0');
  shown.resize(std::max<ssize_t>(read(terminal.get(), shown.data(), shown.size()), 0));
  EXPECT_THAT(shown, testing::ContainsRegex("\rUploading +[0-9]+% .* of 2.0 MiB.* \r$"));
}

}  // namespace
}  // namespace tensord
