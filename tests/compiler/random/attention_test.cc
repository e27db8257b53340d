// Attention and its gradient in random sizes, layouts and masks, and programs that nearly are that.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <string>

#include "compiler/compiler.h"
#include "tests/compiler/random/dice.h"
#include "tests/compiler/random/seeds.h"
#include "tests/compiler/run.h"
#include "tests/support/literals.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::random_programs {
namespace {

// Writes HLO text in which each array's axes are letters: b batch, h heads of keys, g the queries'
// heads for each of those, q queries, k keys, d depth and e the values' depth.
class Writer {
 public:
  struct Array {
    std::string name;
    std::string type;
    std::string axes;
  };

  explicit Writer(std::map<char, int64_t> sizes) : sizes_(std::move(sizes)) {}

  Array Op(const std::string& type, const std::string& axes, const std::string& call) {
    Array array = {absl::StrCat("v", count_++), type, axes};
    absl::StrAppend(&text_, array.name, " = ", ShapeOf(array), " ", call, "\n");
    return array;
  }
  Array Parameter(const std::string& type, const std::string& axes) {
    return Op(type, axes, absl::StrCat("parameter(", parameters_++, ")"));
  }
  Array Like(const Array& x, const std::string& value) {
    return Spread(Op(x.type, "", absl::StrCat("constant(", value, ")")), x.axes);
  }
  Array Iota(char axis, const std::string& axes) {
    return Op("s32", axes, absl::StrCat("iota(), iota_dimension=", axes.find(axis)));
  }
  Array Unary(const std::string& op, const Array& x, const std::string& type = "") {
    return Op(type.empty() ? x.type : type, x.axes, absl::StrCat(op, "(", x.name, ")"));
  }
  Array Convert(const Array& x, const std::string& type) { return Unary("convert", x, type); }
  Array Binary(const std::string& op, const Array& x, const Array& y) {
    return Op(x.type, x.axes, absl::StrCat(op, "(", x.name, ", ", Spread(y, x.axes).name, ")"));
  }
  Array Compare(const Array& x, const std::string& direction, const Array& y) {
    return Op("pred", x.axes,
              absl::StrCat("compare(", x.name, ", ", y.name, "), direction=", direction));
  }
  Array Select(const Array& mask, const Array& x, const std::string& otherwise) {
    return Op(x.type, x.axes,
              absl::StrCat("select(", Spread(mask, x.axes).name, ", ", x.name, ", ",
                           Like(x, otherwise).name, ")"));
  }

  // A transpose, a broadcast, or both.
  Array Spread(Array x, const std::string& axes) {
    const std::string order = Filtered(axes, x.axes, true);
    if (order != x.axes)
      x = Op(x.type, order,
             absl::StrCat("transpose(", x.name, "), dimensions=", Places(order, x.axes)));
    if (order == axes) return x;
    return Op(x.type, axes,
              absl::StrCat("broadcast(", x.name, "), dimensions=", Places(order, axes)));
  }

  Array Reduce(const Array& x, const std::string& axis, const std::string& combiner) {
    const Array initial = Op(x.type, "", combiner == "max" ? "constant(-inf)" : "constant(0)");
    return Op(x.type, Filtered(x.axes, axis, false),
              absl::StrCat("reduce(", x.name, ", ", initial.name,
                           "), dimensions=", Places(axis, x.axes), ", to_apply=", combiner));
  }

  Array Einsum(const std::string& type, const Array& x, const Array& y, const std::string& axes) {
    const std::string shared = Filtered(x.axes, y.axes, true);
    const std::string batch = Filtered(shared, axes, true);
    const std::string summed = Filtered(shared, axes, false);
    return Spread(
        Op(type, batch + Filtered(x.axes + y.axes, shared, false),
           absl::StrCat("dot(", x.name, ", ", y.name, "), lhs_batch_dims=", Places(batch, x.axes),
                        ", rhs_batch_dims=", Places(batch, y.axes), ", lhs_contracting_dims=",
                        Places(summed, x.axes), ", rhs_contracting_dims=", Places(summed, y.axes))),
        axes);
  }

  std::string Finish(const std::vector<Array>& results) const {
    const auto list = [&](const auto& part) {
      return absl::StrJoin(results, ", ",
                           [&](std::string* out, const Array& x) { out->append(part(x)); });
    };
    return absl::StrCat(
        "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }\n"
        "max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] maximum(a, b) }\n"
        "ENTRY e {\n",
        text_, "ROOT r = (", list([&](const Array& x) { return ShapeOf(x); }), ") tuple(",
        list([](const Array& x) { return x.name; }), ")\n}");
  }

 private:
  static std::string Filtered(std::string axes, const std::string& others, bool among) {
    std::erase_if(axes,
                  [&](char axis) { return (others.find(axis) != std::string::npos) != among; });
    return axes;
  }
  static std::string Places(const std::string& axes, const std::string& all) {
    Dims places;
    for (const char axis : axes) places.push_back(static_cast<int64_t>(all.find(axis)));
    return absl::StrCat("{", absl::StrJoin(places, ","), "}");
  }
  std::string ShapeOf(const Array& x) const {
    Dims dims;
    for (const char axis : x.axes) dims.push_back(sizes_.at(axis));
    return absl::StrCat(x.type, "[", absl::StrJoin(dims, ","), "]");
  }

  std::map<char, int64_t> sizes_;
  std::string text_;
  int count_ = 0;
  int parameters_ = 0;
};

using Array = Writer::Array;

constexpr double kTf32Slack = 200;

// Each but the first is computed rightly only if it is not taken for attention.
enum class Flaw : uint8_t {
  kNone,
  kSumOverQueries,
  kSquaredWeights,
  kScoresAreResults,
  kGradientLacksMean,
  kGradientLacksDropout
};

// What the compiler says of each.
constexpr const char* kReasons[] = {
    "", "not a softmax", "not a softmax", "also a result", "not the gradient", "not the gradient"};

std::map<char, int64_t> RandomSizes(Dice& dice, bool on_gpu) {
  const auto depth = [&] {
    return dice.OneOf<int64_t>({8, 16, 20, 40, 64, on_gpu ? 128 : 3, on_gpu ? 200 : 33});
  };
  std::map<char, int64_t> sizes = {
      {'b', dice.Between(1, 2)},
      {'h', dice.Between(1, 2)},
      {'g', dice.OneOf({1, 1, 2, 3})},
      {'q', dice.OneOf<int64_t>({1, 3, 17, 64, 128, dice.Between(16, 200)})},
      {'k', dice.OneOf<int64_t>({32, 64, 192, dice.Between(32, 300)})},
      {'d', depth()}};
  sizes['e'] = dice.Percent(70) ? sizes['d'] : depth();
  // The interpreter's time is the limit.
  for (const char axis : {'b', 'h', 'g'}) {
    int64_t work = sizes['d'] + sizes['e'];
    for (const char other : {'b', 'h', 'g', 'q', 'k'}) work *= sizes[other];
    if (work > (on_gpu ? 8 : 2) << 20) sizes[axis] = 1;
  }
  return sizes;
}

// Some leave a query no key at all.
Array RandomMask(Writer& w, Dice& dice) {
  const Array age = w.Binary("subtract", w.Iota('q', "bqk"), w.Iota('k', "bqk"));
  Array causal = w.Compare(age, "GE", w.Like(age, absl::StrCat(dice.OneOf({0, 0, -70, 5}))));
  const auto positive = [&](const std::string& axes) {
    const Array x = w.Parameter("f32", axes);
    return w.Spread(w.Compare(x, "GT", w.Like(x, "0")), "bqk");
  };
  switch (dice.Below(4)) {
    case 0:
      return causal;
    case 1:
      return w.Binary("and", causal, w.Compare(age, "LT", w.Like(age, "20")));
    case 2:
      return w.Binary("and", causal, w.Compare(positive("bq"), "EQ", positive("bk")));
    default:
      return positive(dice.OneOf({"bk", "qk", "q"}));
  }
}

struct AttentionProgram {
  std::string text;
  bool uses_tf32 = false;
};

AttentionProgram RandomAttention(Dice& dice, bool on_gpu, Flaw flaw) {
  std::map<char, int64_t> sizes = RandomSizes(dice, on_gpu);
  const std::string type =
      on_gpu ? dice.OneOf({"bf16", "bf16", "f16", "f32"}) : dice.OneOf({"f32", "f32", "bf16"});
  const bool uses_tf32 = on_gpu && type == "f32";
  const auto count = [&](const std::string& axes) {
    int64_t product = 1;
    for (const char axis : axes) product *= sizes[axis];
    return product;
  };
  // Plain products take what is too small for TF32, and a CPU's few queries at an odd depth.
  while (uses_tf32 && std::min(count("bhgqkd"), count("bhgqke")) < 1 << 20) sizes['q'] += 16;
  if (flaw != Flaw::kNone || (!on_gpu && sizes['d'] % 8 != 0)) {
    sizes['q'] = std::max<int64_t>(sizes['q'], 16);
  }
  Writer w(sizes);
  const std::string by_query = dice.OneOf({"bqhgd", "bhgqd", "dqbgh"});
  const std::string by_key = dice.OneOf({"bkhd", "bhkd", "hbdk"});
  const std::string by_score = dice.OneOf({"bhgqk", "bqhgk", "kbhgq"});
  const auto of_values = [](const std::string& axes) {
    return absl::StrReplaceAll(axes, {{"d", "e"}});
  };
  const Array q = w.Parameter(type, by_query);
  const Array k = w.Parameter(type, by_key);
  const Array v = w.Parameter(type, of_values(by_key));

  Array z = dice.Percent(50) ? w.Einsum("f32", q, k, by_score) : w.Einsum("f32", k, q, by_score);
  const Array scale = w.Like(z, "0.0625");
  z = w.Binary("multiply", z, scale);
  std::optional<Array> capped;
  if (dice.Percent(25)) z = *(capped = w.Unary("tanh", z));
  if (dice.Percent(30))
    z = w.Binary("add", z, w.Parameter("f32", dice.OneOf({"hqk", "bk", "hgk"})));
  std::optional<Array> mask;
  if (dice.Percent(80))
    z = w.Select(*(mask = RandomMask(w, dice)), z, dice.OneOf({"-1e30", "-1e30", "-1e9", "-7"}));
  const Array e = w.Unary("exponential", w.Binary("subtract", z, w.Reduce(z, "k", "max")));
  Array p = w.Binary("divide", e, w.Reduce(e, flaw == Flaw::kSumOverQueries ? "q" : "k", "sum"));
  if (flaw == Flaw::kSquaredWeights) p = w.Binary("multiply", p, p);
  std::optional<Array> keep;
  if (dice.Percent(25) || flaw == Flaw::kGradientLacksDropout) {
    const Array random = w.Parameter("f32", dice.OneOf({"bhgqk", "qk"}));
    keep = w.Compare(random, "GT", w.Like(random, "-0.5"));
  }
  const bool selects = dice.Percent(50);
  const auto after_dropout = [&](const Array& x) {
    if (!keep) return x;
    if (selects) return w.Select(*keep, w.Binary("divide", x, w.Like(x, "0.75")), "0");
    const Array factor = w.Convert(*keep, "f32");
    return w.Binary("multiply", x, w.Binary("divide", factor, w.Like(factor, "0.75")));
  };
  const Array weights = w.Convert(after_dropout(p), type);
  std::vector<Array> results = {w.Einsum(type, weights, v, of_values(by_query))};
  if (flaw == Flaw::kScoresAreResults) results.push_back(weights);
  // A lone query's gradient is often zero, and then any rounding error would count.
  const bool is_forward = sizes['q'] < (on_gpu ? 2 : 16) || dice.Percent(40);
  if (flaw < Flaw::kGradientLacksMean && is_forward) return {w.Finish(results), uses_tf32};

  const Array dy = w.Parameter(type, of_values(by_query));
  Array dz = w.Einsum("f32", dy, v, by_score);
  if (flaw != Flaw::kGradientLacksDropout) dz = after_dropout(dz);
  if (flaw != Flaw::kGradientLacksMean)
    dz = w.Binary("subtract", dz, w.Reduce(w.Binary("multiply", p, dz), "k", "sum"));
  dz = w.Binary("multiply", p, dz);
  if (mask) dz = w.Select(*mask, dz, "0");
  if (capped)
    dz = w.Binary("multiply", dz,
                  w.Binary("subtract", w.Like(dz, "1"), w.Binary("multiply", *capped, *capped)));
  const Array ds = w.Convert(w.Binary("multiply", dz, scale), type);
  if (flaw >= Flaw::kGradientLacksMean || dice.Percent(85))
    results.push_back(w.Einsum(type, ds, k, by_query));
  if (dice.Percent(85)) results.push_back(w.Einsum(type, ds, q, by_key));
  if (flaw == Flaw::kNone && results.size() > 1 && dice.Percent(25)) results.erase(results.begin());
  if (dice.Percent(85)) results.push_back(w.Einsum(type, dy, weights, of_values(by_key)));
  return {w.Finish(results), uses_tf32};
}

void CheckRandomAttention(uint64_t seed, Flaw flaw) {
  backends::Device* device = TestDevice(TestDeviceName());
  ASSERT_NE(device, nullptr);
  ASSERT_OK_AND_ASSIGN(Target target, device->target());
  Dice dice(seed);
  const auto [program, uses_tf32] = RandomAttention(dice, target.is_gpu(), flaw);
  SCOPED_TRACE(program);
  CompileOptions options = {.dump = true};
  if (seed % 3 == 0) options.backend_options["wgmma"] = "false";

  if (target.kind == TargetKind::kCpu || target.compute_capability() >= 90) {
    target.attention_types.clear();
    ASSERT_OK_AND_ASSIGN(
        const Plan plan,
        compiler::Compile({.program = program, .options = options, .target = target}));
    EXPECT_EQ(plan.optimized_hlo.find(" attention(") != std::string::npos, flaw == Flaw::kNone);
    const std::string misses = absl::StrJoin(plan.statistics.near_misses, "\n");
    EXPECT_EQ(misses.empty(), flaw == Flaw::kNone) << misses;
    EXPECT_THAT(misses, testing::HasSubstr(kReasons[static_cast<int>(flaw)]));
  }
  const hlo::Module module = ParseOrFail(program);
  const std::vector<Literal> arguments = RandomArguments(module, seed);
  ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(*device, program, arguments, options));
  EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum,
                            uses_tf32 ? kTf32Slack : 2));
}

TEST(RandomAttention, IsFusedAndGivesTheInterpretersResults) {
  ForEachSeed(20, [](uint64_t seed) { CheckRandomAttention(seed, Flaw::kNone); });
}

TEST(RandomAttention, NearMissesAreLeftAlone) {
  ForEachSeed(5,
              [](uint64_t seed) { CheckRandomAttention(seed, static_cast<Flaw>(1 + seed % 5)); });
}

}  // namespace
}  // namespace tensord::random_programs
