#include "core/plan/plan_codec.h"

#include <gtest/gtest.h>

#include <random>

namespace tensord {
namespace {

Plan NestedPlan() {
  const Slice slice{Slice::Space::kResult, 2, 256, 1024};
  const GemmStep gemm{
      .m = 3, .a = {slice, {5, 1}}, .alpha = 0.5, .bias = slice, .allow_tf32 = true};
  const ConditionalStep conditional{slice, {{{KernelStep{0, {slice}}}}, {}}};
  Plan plan;
  plan.signature = {"main",
                    {Shape(ElementType::kBF16, {2, 3}, Layout{{0, 1}}), Shape::Token()},
                    Shape::Tuple({Shape(ElementType::kF32, {}), Shape::Tuple({})}),
                    {{1, 0}}};
  plan.statistics.passes = {"fuse"};
  plan.code = {std::string("\0ELF", 4), ""};
  plan.steps = {{WhileStep{.trip_count = 7, .body = {{gemm, "dot.1", 30}, {conditional}}}}};
  return plan;
}

TEST(PlanCodec, KeepsNestedStepsAndShapes) {
  const Plan original = NestedPlan();
  const absl::StatusOr<Plan> plan = DecodePlan(EncodePlan(original));
  ASSERT_TRUE(plan.ok());
  EXPECT_EQ(plan->signature.parameters, original.signature.parameters);
  EXPECT_EQ(plan->signature.result, original.signature.result);
  EXPECT_EQ(plan->code, original.code);
  const auto& loop = std::get<WhileStep>(plan->steps.at(0).action);
  EXPECT_EQ(loop.trip_count, 7);
  const auto& gemm = std::get<GemmStep>(loop.body.at(0).action);
  EXPECT_EQ(gemm.alpha, 0.5);
  EXPECT_EQ(gemm.bias, (Slice{Slice::Space::kResult, 2, 256, 1024}));
  EXPECT_EQ(gemm.addend, std::nullopt);
  EXPECT_EQ(EncodePlan(*plan), EncodePlan(original));
}

TEST(PlanCodec, RefusesEveryTruncationAndTrailingBytes) {
  const std::string bytes = EncodePlan(NestedPlan());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(absl::IsDataLoss(DecodePlan(bytes.substr(0, size)).status())) << size;
  }
  EXPECT_TRUE(absl::IsDataLoss(DecodePlan(bytes + "x").status()));
}

TEST(PlanCodec, DamagedBytesAreRefusedOrReadAsWritten) {
  std::mt19937 random(1);
  const std::string original = EncodePlan(NestedPlan());
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = original;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (const absl::StatusOr<Plan> plan = DecodePlan(bytes); plan.ok()) {
      ASSERT_EQ(EncodePlan(*plan), bytes);
    }
  }
}

TEST(PlanCodec, RefusesNestingThatCouldOverflowTheStack) {
  Plan plan;
  for (int depth = 0; depth < 2100; ++depth) {
    Steps outer(1);
    outer[0].action = WhileStep{.body = std::move(plan.steps)};
    plan.steps = std::move(outer);
  }
  EXPECT_TRUE(absl::IsDataLoss(DecodePlan(EncodePlan(plan)).status()));
}

}  // namespace
}  // namespace tensord
