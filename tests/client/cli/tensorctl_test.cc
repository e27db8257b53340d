#include <csignal>

#include "tensord/array_file.h"
#include "tensord/host_data.h"
#include "tests/client/cli/fixture.h"

namespace tensord {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST_F(TensorctlTest, ListsDevices) {
  const nlohmann::json devices = Json({"devices"});
  ASSERT_EQ(devices.size(), 2);
  EXPECT_EQ(devices[0]["name"], "cpu:0");
  EXPECT_GT(devices[0]["memory_limit_bytes"], 0);
  EXPECT_EQ(devices[0]["memory_used_bytes"], 0);
  EXPECT_THAT(Tensorctl({"devices"}).out, testing::ContainsRegex("^NAME .*\ncpu:0 .*\nnull:0 "));
}

TEST_F(TensorctlTest, CompileReportsSignatureStatisticsAndCaching) {
  const nlohmann::json report = Json({"compile", "product.hlo"});
  EXPECT_EQ(report["parameters"], (Words{"f32[2,3]", "f32[3]"}));
  EXPECT_EQ(report["result"], "(f32[2], f32[3,2]{0,1})");
  EXPECT_EQ(report["input_instructions"], 5);
  EXPECT_EQ(report["from_cache"], false);
  EXPECT_EQ(Json({"compile", "product.hlo"})["from_cache"], true);
  for (const char* flag : {"--no-cache", "--no-fusion", "--autotune", "-O0"}) {
    EXPECT_EQ(Json({"compile", "product.hlo", flag})["from_cache"], false) << flag;
  }
}

TEST_F(TensorctlTest, CompilePassesLayoutsOptionsAndTargets) {
  EXPECT_EQ(Json({"compile", "--result-layout", "0", "--result-layout", "{1,0}",
                  "product.hlo"})["result"],
            "(f32[2], f32[3,2])");
  EXPECT_THAT(Tensorctl({"compile", "product.hlo", "--option", "colour=red"}), Exits(1, "colour"));
  EXPECT_EQ(Json({"compile", "product.hlo", "--target", "gfx90a"})["target"], "gfx90a");
  EXPECT_THAT(Tensorctl({"compile", "product.hlo", "--target", "z80"}), Exits(1, "z80"));
}

TEST_F(TensorctlTest, CompileDumpsTheOptimizedProgram) {
  EXPECT_THAT(
      Tensorctl({"compile", "product.hlo", "--dump"}).out,
      AllOf(HasSubstr("// kernels "), HasSubstr("\nHloModule product"), HasSubstr("ENTRY")));
}

TEST_F(TensorctlTest, CompileSaysWhyAPatternNearlyMatched) {
  folder_.Write("quantised.hlo", R"(ENTRY e {
    x = f32[4,520] parameter(0)  q = s8[520,512] parameter(1)  w = f32[520,512] convert(q)
    ROOT y = f32[4,512] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} })");
  const std::string miss =
      "line 3: 'y' looks like a product with quantised weights, but its depth is no multiple of 32";
  EXPECT_THAT(Tensorctl({"compile", "quantised.hlo"}).out, HasSubstr("\nnear miss:  " + miss));
  EXPECT_EQ(Json({"compile", "quantised.hlo"})["near_misses"], nlohmann::json::array({miss}));
  EXPECT_TRUE(Json({"compile", "product.hlo"})["near_misses"].empty());
}

TEST_F(TensorctlTest, RunProfilesIntoATraceAndATable) {
  folder_.Write(
      "product.hlo",
      absl::StrReplaceAll(kProduct, {{"dims={0}", R"(dims={0}, metadata={op_name="a \"dot\""})"}}));
  const Outcome outcome = Tensorctl(OnProduct("run", {"--profile", "trace.json"}));
  EXPECT_THAT(outcome.out, testing::ContainsRegex("^ +MS .* GFLOP/S +GB/S .* 1 .* a \"dot\" "));
  ExpectProductResults();
  const nlohmann::json trace = nlohmann::json::parse(folder_.Read("trace.json"));
  const auto is_the_dot = [](const nlohmann::json& event) {
    return event["ph"] == "X" && event["name"] == "a \"dot\"" && event["dur"] > 0;
  };
  EXPECT_EQ(std::count_if(trace["traceEvents"].begin(), trace["traceEvents"].end(), is_the_dot), 1);
  EXPECT_THAT(Tensorctl(OnProduct("run", {"--profile", "missing/trace.json"})),
              Exits(1, "missing/trace.json"));
}

TEST_F(TensorctlTest, RunWritesResultsInCOrder) {
  EXPECT_THAT(Tensorctl(OnProduct("run")), Exits(0, ""));
  ExpectProductResults();
}

TEST_F(TensorctlTest, BenchPrintsTimesAndWritesTheLastResults) {
  const nlohmann::json report =
      Json(OnProduct("bench", {"--iterations", "3", "--depth", "4", "--no-cache"}));
  for (const char* name : {"median_ms", "compile_ms", "first_run_ms"}) EXPECT_GT(report[name], 0);
  EXPECT_TRUE(report["scratch_bytes"].is_number_integer());
  EXPECT_EQ(report["iterations"], 3);
  ExpectProductResults();
}

TEST_F(TensorctlTest, AFailureNamesItsCauseAndWritesNothing) {
  folder_.Write("double.npy", Npy<double>({2, 3}, {1, 2, 3, 4, 5, 6}));
  folder_.Write("cut.npy", folder_.Read("a.npy").substr(0, 130));
  folder_.Write("wrong.hlo", "ENTRY e {\n  ROOT x = f32[] negate(y)\n}");
  const std::pair<Words, const char*> cases[] = {
      {OnProduct("run", {}, "double.npy"),
       "argument 0, 'double.npy': expected f32[2,3], got f64[2,3]; add --cast to convert float64 "
       "(f64) to float32 (f32)"},
      {OnProduct("run", {"--cast"}, "b é.npy"), "expected f32[2,3], got f32[3]\n"},
      {OnProduct("run", {}, "cut.npy"), "'cut.npy': it is truncated"},
      {OnProduct("run", {}, "\x1b[2Jabsent.npy"), "cannot read '\\x1b[2Jabsent.npy'"},
      {OnProduct("run", {"--input", "a.npy"}), "expected 2 --input files, got 3"},
      {OnProduct("run", {"--device", "null:0"}), "UNIMPLEMENTED"},
      {OnProduct("run", {"--device", "cpu:7"}), "cpu:7"},
      {OnProduct("run", {"--server", "unix:" + folder_.PathOf("nobody")}), "nobody"},
      {{"run", "wrong.hlo", "--output-dir", "new/out"}, "line 2"},
      {{"run", "endless.hlo", "--output-dir", "a.npy"}, "cannot make the folder 'a.npy'"}};
  for (const auto& [words, message] : cases) {
    const Outcome outcome = Tensorctl(words);
    EXPECT_THAT(outcome, Exits(1, message));
    EXPECT_EQ(std::ranges::count(outcome.error, '\n'), 1) << outcome.error;
  }
  EXPECT_THAT(folder_.List("new/out"), testing::IsEmpty());
}

TEST_F(TensorctlTest, WrongUsageExitsWithTwo) {
  const std::pair<Words, const char*> cases[] = {
      {{}, "Usage"},
      {{"frobnicate"}, "frobnicate"},
      {{"run"}, "PROGRAM"},
      {{"rnu"}, "there is no command 'rnu'; did you mean 'run'?"},
      {{"run", "--inptu", "a.npy"}, "there is no flag '--inptu'; did you mean '--input'?"},
      {{"run", "product.hlo", "--output=out"}, "did you mean '--output-dir'?"},
      {{"devices", "--colour"}, "there is no flag '--colour'\n"},
      {{"--json", "devices"}, "--json must come after the command"},
      {{"put", "name"}, "FILE"},
      {{"put", "name", "a.npy", "--untyped", "fp8"}, "'fp8'"},
      {{"get", "name", "out.csv"}, ".npy, .npz or .safetensors, got 'out.csv'"},
      {{"devices", "--timeout", "soon"}, "'soon'"},
      {{"bench", "product.hlo", "--iterations", "0"}, "--iterations"},
      {{"compile", "product.hlo", "-O4"}, "4"},
      {{"compile", "product.hlo", "--option", "flag"}, "NAME=VALUE"},
      {{"compile", "product.hlo", "--result-layout", "x"}, "'x'"},
      {{"compile", "product.hlo", "--target", "sm_90", "--device", "cpu:0"}, "--target"}};
  for (const auto& [words, message] : cases) EXPECT_THAT(Tensorctl(words), Exits(2, message));
}

TEST_F(TensorctlTest, HelpHasExamples) {
  for (const std::string command :
       {"devices", "compile", "run", "bench", "put", "get", "ls", "rm", "link"}) {
    const Outcome outcome = Tensorctl({command, "--help"});
    EXPECT_THAT(outcome, Exits(0, ""));
    EXPECT_THAT(outcome.out, HasSubstr("Examples:\n  tensorctl " + command));
  }
}

TEST_F(TensorctlTest, RunPrintsResultsThatItDoesNotSave) {
  const Words run = {"run", "product.hlo", "--input", "a.npy", "--input", "b é.npy"};
  EXPECT_EQ(Tensorctl(run).out,
            "0: f32[2]\n[321. 654.]\n\n1: f32[3,2]\n[[1. 4.]\n [2. 5.]\n [3. 6.]]\n");
  EXPECT_EQ(Json(run)[1], R"({"key": "1", "element_type": "f32", "shape": [3, 2], "bytes": 24,
                              "values": [[1, 4], [2, 5], [3, 6]]})"_json);
  EXPECT_EQ(Json(OnProduct("run"))[1]["file"], "new/out/1.npy");
}

TEST_F(TensorctlTest, JsonHasEveryKindOfValue) {
  folder_.Write("odd.hlo", R"(ENTRY e {
    f = bf16[3] constant({nan, -inf, 0.5})
    u = u64[] constant(18446744073709551615)
    p = pred[1] constant({true})
    c = c64[] constant((1, -2))
    ROOT all = (bf16[3], u64[], pred[1], c64[]) tuple(f, u, p, c) })");
  std::string values;
  for (const auto& result : Json({"run", "odd.hlo"})) values += result["values"].dump() + " ";
  EXPECT_EQ(values, R"(["nan","-inf",0.5] 18446744073709551615 [true] [1.0,-2.0] )");
}

TEST_F(TensorctlTest, RandomInputsFillTheParametersThatHaveNoFile) {
  folder_.Write("echo.hlo", R"(ENTRY e {
    given = s32[1] parameter(0)
    f = f32[100] parameter(1)
    i = s32[100] parameter(2)
    ROOT all = (s32[1], f32[100], s32[100]) tuple(given, f, i) })");
  EXPECT_GT(Json({"bench", "echo.hlo", "--random-inputs"})["median_ms"], 0);
  Json({"bench", "echo.hlo", "--random-inputs", "--input", "zero.npy", "--output-dir", "out"});
  const auto sorted = [&](const char* name) {
    std::vector<double> values = *ToVector<double>(*LoadNpy(folder_.PathOf(name)));
    std::ranges::sort(values);
    return values;
  };
  EXPECT_EQ(sorted("out/0.npy").front(), 0);
  EXPECT_NEAR(sorted("out/1.npy").front(), -0.9, 0.1);
  EXPECT_NEAR(sorted("out/1.npy").back(), 0.9, 0.1);
  EXPECT_EQ(sorted("out/2.npy").front(), 0);
  EXPECT_EQ(sorted("out/2.npy").back(), 7);
}

TEST_F(TensorctlTest, ATimeoutStopsAnEndlessLoop) {
  EXPECT_THAT(Tensorctl({"run", "endless.hlo", "--input", "zero.npy", "--output-dir", "out",
                         "--timeout", "300ms"}),
              Exits(1, "DEADLINE_EXCEEDED"));
  EXPECT_THAT(Tensorctl(OnProduct("run")), Exits(0, ""));
}

TEST_F(TensorctlTest, CtrlCStopsAnEndlessLoop) {
  harness::ChildProcess run =
      Start({"run", "endless.hlo", "--input", "zero.npy", "--output-dir", "out"});
  // The plan's arrival in the cache shows that tensorctl is up and waiting.
  ASSERT_TRUE(harness::Eventually([&] { return !folder_.List("cache").empty(); }));
  EXPECT_EQ(run.Finish(SIGINT), 1);
  EXPECT_THAT(folder_.Read("errors"), HasSubstr("CANCELLED"));
  EXPECT_THAT(folder_.List("out"), testing::IsEmpty());
}

}  // namespace
}  // namespace tensord
