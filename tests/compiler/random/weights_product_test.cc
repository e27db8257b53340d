// Few or many rows times large weights that are stored in random ways.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/compiler.h"
#include "hlo/builder/builder.h"
#include "hlo/import/text/printer.h"
#include "tests/compiler/random/dice.h"
#include "tests/compiler/random/seeds.h"
#include "tests/compiler/run.h"
#include "tests/support/literals.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::random_programs {
namespace {

using hlo::Op;
using hlo::Opcode;

class WeightsProgram {
 public:
  // With `near_miss`, the depth is one that the kernel does not take.
  WeightsProgram(uint64_t seed, bool near_miss)
      : dice_(seed),
        b_(module_, "main"),
        type_(dice_.OneOf(
            {ElementType::kBF16, ElementType::kBF16, ElementType::kF16, ElementType::kF32})),
        rows_(std::max<int64_t>(dice_.OneOf({1, 1, 1, 2, 8, 13, 32, 45, 128, 300}),
                                near_miss                    ? 2
                                : type_ == ElementType::kF32 ? 4
                                                             : 1)),
        depth_(dice_.OneOf({rows_ > 128 ? 192 : 96, 576, 1024, 2048, 4096}) + (near_miss ? 8 : 0)),
        has_plain_weights_(!near_miss && rows_ <= 16 && type_ != ElementType::kF32) {
    std::vector<Op> results;
    Op input = b_.Parameter({type_, {rows_, depth_}});
    // As in a product for each group, whose results are scaled and added up afterwards.
    const bool by_groups = rows_ > 1 && depth_ % 256 == 0 && dice_.Percent(30);
    if (by_groups) has_plain_weights_ = false;
    const int64_t group = by_groups ? dice_.OneOf({64, 128, 256}) : depth_;
    if (rows_ == 1 && dice_.Percent(70)) input = Normalised(input, results);
    for (int64_t count = dice_.Between(1, 3); count > 0; --count) {
      along_depth_ = dice_.Percent(60);
      channels_ = ((int64_t{1} << 18) / depth_ / 8 + dice_.Between(1, 9)) * 8 +
                  (along_depth_ ? dice_.Below(2) * 2 : 0);
      hlo::DotSpec spec = {.lhs_contracting = {1}, .rhs_contracting = {along_depth_ ? 1 : 0}};
      std::vector<Op> factors = {input, Weights()};
      Dims dims = {rows_, channels_};
      if (by_groups) {
        const int64_t groups = depth_ / group;
        factors[0] = b_.Reshape(input, {rows_, groups, group});
        factors[1] = b_.Reshape(factors[1], along_depth_ ? Dims{channels_, groups, group}
                                                         : Dims{groups, group, channels_});
        spec.lhs_batch = {1};
        spec.rhs_batch = {along_depth_ ? 1 : 0};
        ++spec.lhs_contracting[0];
        ++spec.rhs_contracting[0];
        dims.insert(dims.begin(), groups);
      }
      if (dice_.Percent(25)) {
        std::swap(spec.lhs_contracting, spec.rhs_contracting);
        std::swap(spec.lhs_batch, spec.rhs_batch);
        std::swap(factors[0], factors[1]);
        std::swap(dims[dims.size() - 2], dims.back());
      }
      results.push_back(b_.MakeWithShape(
          Opcode::kDot, {dice_.OneOf({type_, ElementType::kF32}), dims}, factors, spec));
    }
    module_.entry = b_.Finish(b_.Tuple(results));
  }

  bool is_f32() const { return type_ == ElementType::kF32; }
  const hlo::Module& module() const { return module_; }

 private:
  // After a residual connection, which may be a result too.
  Op Normalised(Op x, std::vector<Op>& results) {
    x = b_.Add(x, b_.Parameter(x->shape));
    if (dice_.Percent(70)) results.push_back(x);
    Op wide = b_.Convert(x, ElementType::kF32);
    Op squares = b_.Reduce(b_.Multiply(wide, wide), b_.Splat(wide->type(), 0), {1}, Opcode::kAdd);
    Op scale = b_.Broadcast(b_.Make(Opcode::kRsqrt, {squares}), x->dims(), {0});
    return b_.Convert(b_.Multiply(wide, b_.Multiply(scale, b_.SplatLike(scale, 16))), type_);
  }

  Dims Stored(int64_t channels, int64_t depth) const {
    return along_depth_ ? Dims{channels, depth} : Dims{depth, channels};
  }
  Op With(Opcode opcode, Op x, int64_t number) {
    return b_.Make(opcode, {x, b_.IntegerSplat(x->type(), number, x->dims())});
  }

  // Two in each byte: neighbours along either axis, or the two halves of it.
  Op Nibbles() {
    const int64_t axis = dice_.Below(2);
    Dims dims = Stored(channels_, depth_);
    dims[axis] /= 2;
    const bool is_signed = dice_.Percent(30);
    Op bytes = b_.Parameter({is_signed ? ElementType::kS8 : ElementType::kU8, dims});
    if (dice_.Percent(75)) dims.insert(dims.begin() + axis + 1, 1);
    bytes = b_.Reshape(bytes, dims);
    const Opcode shift = is_signed ? Opcode::kShiftRightArithmetic : Opcode::kShiftRightLogical;
    Op low = is_signed ? With(shift, With(Opcode::kShiftLeft, bytes, 4), 4)
                       : With(Opcode::kAnd, bytes, 15);
    Op both = b_.Concatenate({low, With(shift, bytes, 4)}, axis + bytes->rank() - 2);
    both = b_.Convert(b_.Reshape(both, Stored(channels_, depth_)), ElementType::kS8);
    return is_signed ? both : With(Opcode::kSubtract, both, dice_.OneOf({0, 8}));
  }

  Op Integers() {
    if (dice_.Percent(50)) return Nibbles();
    using enum ElementType;
    Op values =
        b_.Parameter({dice_.OneOf({kS8, kS8, kU8, kS4, kF8E4M3FN}), Stored(channels_, depth_)});
    if (values->type() != kU8) return values;
    return With(Opcode::kSubtract, b_.Convert(values, kS32), dice_.OneOf({0, 100, 128, 200}));
  }

  // One number for each channel, or for each group along the depth.
  Op ByGroups() {
    const int64_t size = dice_.OneOf<int64_t>({depth_, 8, depth_ % 32 == 0 ? 32 : 4});
    Op numbers = b_.Parameter({type_, Stored(channels_, depth_ / size)});
    Dims dims = numbers->dims();
    dims.insert(dims.begin() + (along_depth_ ? 2 : 1), size);
    return b_.Reshape(b_.Broadcast(numbers, dims, {0, along_depth_ ? 1 : 2}),
                      Stored(channels_, depth_));
  }

  Op Weights() {
    if (has_plain_weights_ && dice_.Percent(30))
      return b_.Parameter({type_, Stored(channels_, depth_)});
    Op weights = b_.Convert(Integers(), type_);
    if (dice_.Percent(25)) weights = b_.Subtract(weights, ByGroups());
    return b_.Multiply(weights, ByGroups());
  }

  Dice dice_;
  hlo::Module module_;
  hlo::Builder b_;
  ElementType type_;
  int64_t rows_;
  int64_t depth_;
  bool has_plain_weights_;
  // Of the current weights.
  int64_t channels_ = 0;
  bool along_depth_ = true;
};

TEST(RandomWeightsProducts, NeedNoCopyOfTheWeights) {
  ForEachSeed(20, [](uint64_t seed) {
    const bool near_miss = seed % 5 == 0;
    const std::string program = hlo::ToText(WeightsProgram(seed, near_miss).module());
    SCOPED_TRACE(program);
    ASSERT_OK_AND_ASSIGN(const Plan plan, compiler::Compile({.program = program,
                                                             .options = {.dump = true},
                                                             .target = *TargetNamed("sm_80")}));
    EXPECT_EQ(plan.optimized_hlo.find(" weights-product(") == std::string::npos, near_miss);
    if (near_miss) {
      EXPECT_THAT(plan.statistics.near_misses,
                  testing::ElementsAre(testing::HasSubstr("depth is no multiple of 32")));
      return;
    }
    EXPECT_THAT(plan.statistics.near_misses, testing::IsEmpty());
    EXPECT_EQ(plan.optimized_hlo.find("summed-product("), std::string::npos);
    EXPECT_LE(plan.statistics.kernel_launches, 6);
  });
}

// The reference is the same device's plain code, as the interpreter would take minutes.
TEST(RandomWeightsProducts, AgreeWithUnfusedCode) {
  backends::Device* device = TestDevice(TestDeviceName());
  ASSERT_NE(device, nullptr);
  ForEachSeed(8, [&](uint64_t seed) {
    const WeightsProgram program(seed, false);
    const std::string text = hlo::ToText(program.module());
    std::vector<Literal> arguments = RandomArguments(program.module(), seed);
    Dice dice(seed);
    for (Literal& argument : arguments) {
      const ElementType type = argument.shape().element_type();
      if (type != ElementType::kS8 && type != ElementType::kU8) continue;
      for (std::byte& byte : argument.mutable_bytes()) byte = static_cast<std::byte>(dice.Bits());
    }
    ASSERT_OK_AND_ASSIGN(const auto expected,
                         RunCompiled(*device, text, arguments, {.fusion = false}));
    CompileOptions options;
    if (seed % 3 == 0) options.backend_options["wgmma"] = "false";
    ASSERT_OK_AND_ASSIGN(const auto actual, RunCompiled(*device, text, arguments, options));
    const bool uses_tf32 = program.is_f32() && device->info().backend == "cuda";
    EXPECT_TRUE(LiteralsMatch(actual, expected, Tolerance::kSum, uses_tf32 ? 200 : 2)) << text;
  });
}

}  // namespace
}  // namespace tensord::random_programs
