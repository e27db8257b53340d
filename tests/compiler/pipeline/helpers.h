// What the compiler's tests share.
#pragma once

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <string>
#include <vector>

#include "compiler/compiler.h"
#include "core/plan/verify_plan.h"
#include "tests/compiler/run.h"
#include "tests/support/literals.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord {

// Combiners that the tests' programs can name.
inline constexpr char kCombiners[] = R"(
  sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
  max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] maximum(a, b) }
)";

// A module whose entry has these instructions.
inline std::string Entry(const std::string& body, const std::string& callees = "") {
  return kCombiners + callees + "\nENTRY e {\n" + body + "\n}";
}

using Edits = std::vector<std::pair<std::string, std::string>>;

// Such a module, with some of its text replaced.
inline std::string Edited(const std::string& body, const Edits& edits = {}) {
  return Entry(absl::StrReplaceAll(body, edits));
}

// The same on every machine, so that tests of decisions need no device.
inline Target FixedCpu() {
  Target target = *TestDevice("cpu:0")->target();
  target.compute_units = 2;
  target.gemm_types = target.ragged_gemm_types = target.convolution_types =
      target.attention_types = {ElementType::kF32};
  return target;
}

inline Plan PlanOf(const std::string& program, const CompileOptions& options = {},
                   const Target& target = FixedCpu()) {
  auto plan = compiler::Compile({.program = program, .options = options, .target = target});
  EXPECT_THAT(plan.ok() ? VerifyPlan(*plan) : plan.status(), IsOk());
  return plan.ok() ? *std::move(plan) : Plan();
}

inline Plan GpuPlanOf(const std::string& program) {
  return PlanOf(program, {}, *TargetNamed("sm_90"));
}

// Those inside loops too.
template <typename T>
std::vector<T> StepsOf(const Steps& steps) {
  std::vector<T> found;
  for (const Step& step : steps) {
    if (const T* action = std::get_if<T>(&step.action)) found.push_back(*action);
    if (const auto* loop = std::get_if<WhileStep>(&step.action)) {
      for (const T& inner : StepsOf<T>(loop->body)) found.push_back(inner);
    }
  }
  return found;
}

// Runs each test on each back end that this machine has.
class OnEachDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (TestDevice(GetParam()) == nullptr) GTEST_SKIP() << "this machine has no " << GetParam();
  }

  backends::Device& device() const { return *TestDevice(GetParam()); }

  // Compiled code gives the interpreter's results on random arguments.
  void ExpectRight(const std::string& program, Tolerance tolerance = Tolerance::kSum,
                   CompileOptions options = {}) const {
    const hlo::Module module = ParseOrFail(program);
    const std::vector<Literal> arguments = RandomArguments(module, 1);
    options.backend_options["tf32"] = "false";
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), program, arguments, options));
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), tolerance)) << program;
  }
};

#define TD_ON_EACH_DEVICE(suite)                                    \
  INSTANTIATE_TEST_SUITE_P(                                         \
      Devices, suite, testing::Values("cpu:0", "cuda:0", "rocm:0"), \
      [](const auto& info) { return std::string(info.param, std::strchr(info.param, ':')); })

}  // namespace tensord
