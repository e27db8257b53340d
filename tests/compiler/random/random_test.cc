// Compares compiled code with the interpreter on random programs. seeds.h says how to try more.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "compiler/compiler.h"
#include "core/plan/verify_plan.h"
#include "hlo/import/read.h"
#include "hlo/interpreter/interpreter.h"
#include "hlo/ir/scalar.h"
#include "tests/compiler/random/program.h"
#include "tests/compiler/random/seeds.h"
#include "tests/compiler/run.h"

namespace tensord::random_programs {
namespace {

bool Agree(const hlo::Scalar& a, const hlo::Scalar& b, double tolerance) {
  if (IsInteger(a.type())) return a.integer() == b.integer();
  const auto near = [&](double x, double y) {
    return x == y || std::abs(x - y) <= tolerance || (std::isnan(x) && std::isnan(y));
  };
  return near(a.complex().real(), b.complex().real()) &&
         near(a.complex().imag(), b.complex().imag());
}

testing::AssertionResult ArraysAgree(const Literal& laid_out, const Literal& expected,
                                     double tolerance) {
  const Literal actual = *laid_out.WithLayout(expected.shape().layout());
  if (actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "the shape is " << actual.shape().ToString();
  }
  const ElementType type = expected.shape().element_type();
  for (int64_t i = 0; i < expected.shape().element_count(); ++i) {
    const hlo::Scalar got = hlo::Scalar::Load(type, actual.bytes().data(), i);
    const hlo::Scalar want = hlo::Scalar::Load(type, expected.bytes().data(), i);
    if (Agree(got, want, tolerance)) continue;
    return testing::AssertionFailure() << "element " << i << " is " << got.ToString() << ", not "
                                       << want.ToString() << " within " << tolerance;
  }
  return testing::AssertionSuccess();
}

struct Variant {
  const char* name;
  CompileOptions options;
};

std::vector<Variant> VariantsFor(const Program& program) {
  std::vector<Variant> variants = {{"with the default options", {}},
                                   {"without fusion", {.fusion = false}}};
  if (program.text.size() % 8 == 0) variants.push_back({"unoptimised", {.optimization_level = 0}});
  if (program.text.find(" scatter(") != std::string::npos) {
    variants.push_back({"deterministic", {.backend_options = {{"deterministic", "true"}}}});
  }
  // No other op goes to a library.
  if (program.text.find(" dot(") != std::string::npos ||
      program.text.find(" convolution(") != std::string::npos) {
    variants.push_back({"without libraries", {.backend_options = {{"vendor_libraries", "false"}}}});
  }
  return variants;
}

testing::AssertionResult CompilesCorrectly(backends::Device& device, const Program& program) {
  const absl::StatusOr<hlo::Module> module = hlo::ReadProgram(program.text);
  if (!module.ok()) return testing::AssertionFailure() << module.status();
  const auto expected = hlo::Interpret(*module->entry, program.arguments);
  if (!expected.ok()) return testing::AssertionFailure() << expected.status();

  for (const auto& [name, options] : VariantsFor(program)) {
    const auto actual = RunCompiled(device, program.text, program.arguments, options);
    if (!actual.ok()) return testing::AssertionFailure() << name << ": " << actual.status();
    if (actual->size() != expected->size()) {
      return testing::AssertionFailure() << name << ": " << actual->size() << " results";
    }
    for (size_t i = 0; i < actual->size(); ++i) {
      testing::AssertionResult agree =
          ArraysAgree((*actual)[i], (*expected)[i], program.tolerances[i]);
      if (!agree) return agree << ", in result " << i << ", " << name;
    }
  }
  return testing::AssertionSuccess();
}

// Only compiles, so it needs no such hardware.
testing::AssertionResult CompilesFor(const Target& target, const Program& program) {
  for (const auto& [name, options] : VariantsFor(program)) {
    const absl::StatusOr<Plan> plan =
        compiler::Compile({.program = program.text, .options = options, .target = target});
    // A GPU's math library may not be installed.
    if (absl::IsFailedPrecondition(plan.status())) continue;
    const absl::Status status = plan.ok() ? VerifyPlan(*plan) : plan.status();
    if (!status.ok()) return testing::AssertionFailure() << name << ": " << status;
  }
  return testing::AssertionSuccess();
}

using Check = std::function<testing::AssertionResult(const Program&)>;

void CheckFamily(Family family, uint64_t quick_count, const Check& check) {
  ForEachSeed(quick_count, [&](uint64_t seed) {
    const absl::StatusOr<Program> program = Generate(family, seed);
    ASSERT_TRUE(program.ok()) << program.status();
    EXPECT_TRUE(check(*program)) << program->text;
  });
}

void RunFamily(Family family, uint64_t quick_count) {
  backends::Device* device = TestDevice(TestDeviceName());
  ASSERT_NE(device, nullptr) << "there is no device " << TestDeviceName();
  CheckFamily(family, quick_count, std::bind_front(CompilesCorrectly, std::ref(*device)));
}

void CompileFamily(const Target& target, Family family) {
  CheckFamily(family, 8, std::bind_front(CompilesFor, target));
}

TEST(RandomPrograms, OfAllOps) { RunFamily(Family::kMixed, 60); }
TEST(RandomPrograms, OfOneDot) { RunFamily(Family::kDot, 25); }
TEST(RandomPrograms, OfOneConvolution) { RunFamily(Family::kConvolution, 25); }
TEST(RandomPrograms, OfOneQuantizedDot) { RunFamily(Family::kQuantizedDot, 12); }
TEST(RandomPrograms, OfOneRaggedDot) { RunFamily(Family::kRaggedDot, 20); }

TEST(RandomPrograms, CompileForHopper) { CompileFamily(*TargetNamed("sm_90"), Family::kMixed); }
TEST(RandomPrograms, CompileForInstinct) { CompileFamily(*TargetNamed("gfx942"), Family::kMixed); }

#ifdef __x86_64__
TEST(RandomPrograms, CompileForAvx512) {
  Target target = *TestDevice("cpu:0")->target();
  target.architecture = "sapphirerapids";
  target.features = "+avx2,+f16c";
  target.vector_bytes = 64;
  CompileFamily(target, Family::kMixed);
  CompileFamily(target, Family::kConvolution);
  // It picks every other lane of a register and a half.
  EXPECT_TRUE(CompilesFor(target, *Generate(Family::kConvolution, 10816)));
}
#endif

}  // namespace
}  // namespace tensord::random_programs
