// Products of a mixture of experts, as JAX lowers ragged_dot and its gradients, and near misses.
#include <cmath>
#include <limits>

#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

// Rows 150, depth 72, columns 40, and 4 groups. `mx` and `md` are x and d in their groups.
constexpr char kMasked[] = R"(
  x = f32[150,72] parameter(0)  d = f32[150,40] parameter(1)  w = f32[4,72,40] parameter(2)
  starts = s32[4] parameter(3)  ends = s32[4] parameter(4)
  row = s32[150] iota(), iota_dimension=0  zero = f32[] constant(0)
  xs = s32[4,150,72] broadcast(starts), dimensions={0}  xe = s32[4,150,72] broadcast(ends), dimensions={0}
  xr = s32[4,150,72] broadcast(row), dimensions={1}
  xa = pred[4,150,72] compare(xs, xr), direction=LE  xb = pred[4,150,72] compare(xr, xe), direction=LT
  xm = pred[4,150,72] and(xa, xb)  xz = f32[4,150,72] broadcast(zero), dimensions={}
  xx = f32[4,150,72] broadcast(x), dimensions={1,2}  mx = f32[4,150,72] select(xm, xx, xz)
  ds = s32[4,150] broadcast(starts), dimensions={0}  de = s32[4,150] broadcast(ends), dimensions={0}
  dr = s32[4,150] iota(), iota_dimension=1
  da = pred[4,150] compare(dr, ds), direction=GE  db = pred[4,150] compare(de, dr), direction=GT
  dn = pred[4,150] and(db, da)  dm = pred[4,150,40] broadcast(dn), dimensions={0,1}
  dz = f32[4,150,40] broadcast(zero), dimensions={}
  dd = f32[4,150,40] broadcast(d), dimensions={1,2}  md = f32[4,150,40] select(dm, dd, dz)
)";

constexpr char kForward[] =
    "ROOT y = f32[150,40] dot(mx, w), lhs_contracting_dims={2,0}, rhs_contracting_dims={1,0}";
constexpr char kTurned[] =
    "ROOT y = f32[40,150] dot(w, mx), lhs_contracting_dims={0,1}, rhs_contracting_dims={0,2}";
constexpr char kOfRows[] =
    "ROOT y = f32[150,72] dot(md, w), lhs_contracting_dims={2,0}, rhs_contracting_dims={2,0}";
constexpr char kOfWeights[] = R"(ROOT y = f32[4,72,40] dot(mx, md), lhs_batch_dims={0},
    rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={1})";
constexpr char kWithAddend[] = R"(
    p = f32[150,40] dot(mx, w), lhs_contracting_dims={2,0}, rhs_contracting_dims={1,0}
    ROOT y = f32[150,40] add(p, d))";

std::string Program(const char* product, const Edits& edits = {}) {
  return Edited(std::string(kMasked) + product, edits);
}

// The rows are picked from a shorter matrix, by numbers that run past both its ends.
const Edits kPicked = {{"x = f32[150,72] parameter(0)", R"(tokens = bf16[90,72] parameter(0)
    i = s32[150] iota(), iota_dimension=0  c = s32[] constant(120)  cs = s32[150] broadcast(c), dimensions={}
    picks = s32[150] subtract(cs, i)
    x = bf16[150,72] gather(tokens, picks), offset_dims={1}, collapsed_slice_dims={0},
        start_index_map={0}, index_vector_dim=1, slice_sizes={1,72})"},
                       {"f32", "bf16"}};

const std::vector<std::string> kMatches = {
    Program(kForward, kPicked),
    Program(kOfWeights, kPicked),
    Program(kForward),
    Program(kTurned),
    Program(kOfRows),
    Program(kOfWeights),
    Program(kWithAddend),
    Program(kOfWeights, {{"dot(mx, md)", "dot(xx, md)"}}),
    Program(kForward, {{"f32", "bf16"}}),
    Program(kOfRows, {{"f32", "bf16"}}),
    Program(kOfWeights, {{"f32", "bf16"}}),
    Program(kForward, {{"f32", "f16"}, {"72", "67"}, {"40", "35"}}),
    Program(kOfWeights, {{"f32", "f16"}, {"72", "67"}, {"40", "35"}}),
    Program(kTurned, {{"w = f32", "w = bf16"}}),
    Program(kForward, {{"s32", "s64"}})};

const std::vector<std::string> kNearMisses = {
    Program(kForward, {{"constant(0)", "constant(1)"}}),
    Program(kForward, {{"direction=LT", "direction=LE"}}),
    Program(kForward, {{"and(xa, xb)", "or(xa, xb)"}}),
    Program(kForward, {{"select(xm, xx, xz)", "select(xm, xz, xx)"}}),
    Program(kForward, {{"s32[4,150,72] broadcast(row), dimensions={1}",
                        "s32[4,150,72] iota(), iota_dimension=2"}}),
    Program(kForward,
            {{"f32[4,150,72] broadcast(x), dimensions={1,2}", "f32[4,150,72] convert(xs)"}}),
    Program(kOfWeights, {{"s32[4,150] broadcast(ends)", "s32[4,150] broadcast(starts)"}})};

size_t RaggedSteps(const std::string& program) {
  return StepsOf<RaggedGemmStep>(PlanOf(program).steps).size();
}

TEST(RaggedPatterns, AreFoundInEverySpelling) {
  for (const std::string& program : kMatches) EXPECT_EQ(RaggedSteps(program), 1) << program;
  for (const std::string& program : kNearMisses) EXPECT_EQ(RaggedSteps(program), 0) << program;
}

TEST(RaggedPatterns, CostOnlyTheRowsThatExist) {
  for (const char* product : {kForward, kOfRows, kOfWeights}) {
    const Plan plan = PlanOf(Program(product));
    EXPECT_EQ(plan.steps.size(), 1);
    EXPECT_EQ(plan.statistics.flops, 2 * 150 * 72 * 40);
    EXPECT_EQ(plan.scratch_bytes, 0);
  }
}

TEST(RaggedPatterns, AreOneKernelOnTensorCores) {
  for (const char* architecture : {"sm_80", "sm_86", "sm_90"}) {
    const Target target = *TargetNamed(architecture);
    for (const char* product : {kForward, kOfRows, kOfWeights}) {
      const Plan plan = PlanOf(Program(product, {{"f32", "bf16"}, {"40", "520"}}), {}, target);
      ASSERT_EQ(plan.steps.size(), 1);
      EXPECT_EQ(plan.statistics.flops, 2 * 150 * 72 * 520);
      EXPECT_LE(plan.kernels.at(0).shared_bytes, target.shared_bytes);
    }
  }
}

TEST(RaggedPatterns, ReadPickedRowsWhereTheyLie) {
  const Plan plan = PlanOf(Program(kForward, kPicked), {}, *TargetNamed("sm_90"));
  EXPECT_LT(plan.scratch_bytes, 150 * 72 * 2);
}

TEST(RaggedPatterns, TakeF32InAsManyPiecesAsItsPrecisionNeeds) {
  const auto products = [](Edits edits) {
    edits.emplace_back("150", "600");
    return std::ranges::count_if(GpuPlanOf(Program(kForward, edits)).steps,
                                 [](const Step& step) { return step.flops == 2 * 600 * 72 * 40; });
  };
  EXPECT_EQ(products({}), 3);
  EXPECT_EQ(products({{"w = f32", "w = bf16"}}), 2);
  EXPECT_EQ(products({{"dot(mx, w)", "dot(mx, w), operand_precision={highest,highest}"}}), 6);
}

class Ragged : public OnEachDevice {
 protected:
  void ExpectRightWith(const std::string& program, const std::string& starts,
                       const std::string& ends, CompileOptions options = {}) const {
    options.backend_options["tf32"] = "false";
    const hlo::Module module = ParseOrFail(program);
    std::vector<Literal> arguments = RandomArguments(module, 1);
    const std::string shape = std::string(Name(arguments[3].shape().element_type())) + "[4] ";
    arguments[3] = ParseLiteral(shape + starts);
    arguments[4] = ParseLiteral(shape + ends);
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), program, arguments, options));
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum))
        << starts << " to " << ends << program;
  }
};

TEST_P(Ragged, GroupsMayBeEmptyAndLeaveRowsOver) {
  for (const auto& programs : {kMatches, kNearMisses}) {
    for (const std::string& program : programs) {
      ExpectRightWith(program, "{0, 1, 70, 70}", "{1, 70, 70, 141}");
    }
  }
}

TEST_P(Ragged, BoundsMayHaveAnyValues) {
  for (const char* type : {"f32", "bf16"}) {
    for (const char* product : {kForward, kOfWeights}) {
      ExpectRightWith(Program(product, {{"f32", type}}), "{-2147483648, 60, 2147483647, 20}",
                      "{90, 2147483647, -2147483648, 19}");
    }
  }
  ExpectRightWith(Program(kForward, {{"s32", "s64"}}), "{-4294967290, 4294967296, 0, 9}",
                  "{5, 4294967396, -4294967196, 4294967296}");
}

// Several tiles along each axis, and more slices of the depth than there are stages.
TEST_P(Ragged, LargerProductsAreRightWithEitherInstruction) {
  if (!device().target()->is_gpu()) GTEST_SKIP() << "only a GPU has the choice";
  for (const char* wgmma : {"true", "false"}) {
    for (const char* product : {kForward, kOfRows, kOfWeights}) {
      const std::string program =
          Program(product, {{"f32", "bf16"}, {"150", "600"}, {"72", "328"}, {"40", "264"}});
      std::vector<Literal> arguments = RandomArguments(ParseOrFail(program), 1);
      arguments[3] = ParseLiteral("s32[4] {0, 128, 131, 500}");
      arguments[4] = ParseLiteral("s32[4] {128, 131, 520, 590}");
      ASSERT_OK_AND_ASSIGN(const auto ragged, RunCompiled(device(), program, arguments,
                                                          {.backend_options = {{"wgmma", wgmma}}}));
      ASSERT_OK_AND_ASSIGN(const auto dense,
                           RunCompiled(device(), program, arguments,
                                       {.backend_options = {{"vendor_libraries", "false"}}}));
      EXPECT_TRUE(LiteralsMatch(ragged, dense, Tolerance::kSum)) << wgmma << product;
    }
  }
}

TEST_P(Ragged, ExtremeValuesSurviveInTheirRows) {
  const std::string program = Program(kForward, {{"150", "600"}});
  const hlo::Module module = ParseOrFail(program);
  std::vector<Literal> arguments = RandomArguments(module, 1);
  arguments[3] = ParseLiteral("s32[4] {0, 9, 70, 99}");
  arguments[4] = ParseLiteral("s32[4] {9, 70, 99, 600}");
  const auto plant = [&](int64_t row, float value) {
    std::memcpy(arguments[0].mutable_bytes().data() + row * 72 * sizeof value, &value,
                sizeof value);
  };
  plant(3, NAN);
  plant(20, -INFINITY);
  for (const float large : {1.0F, std::numeric_limits<float>::max()}) {
    plant(80, large);
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), program, arguments));
    // A GPU may lose a few digits here.
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum, 10));
  }
}

TEST_P(Ragged, IsGeneratedWithoutLibraries) {
  ExpectRightWith(Program(kForward), "{0, 9, 70, 99}", "{9, 70, 99, 150}",
                  {.backend_options = {{"vendor_libraries", "false"}}});
}

TD_ON_EACH_DEVICE(Ragged);

}  // namespace
}  // namespace tensord
