// rng has no seed operand, so this gives it one. The entry's seed is the execution's; every rng,
// loop and conditional derives its own from that of its computation, and a loop takes a new one
// each trip.
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/expanders/arrays.h"
#include "compiler/expanders/rare_ops.h"
#include "compiler/pass.h"
#include "core/base/status_macros.h"

namespace tensord::compiler::expanders {
namespace {

constexpr ElementType kSeedType = ElementType::kU64;

// Output number `index` of SplitMix64 (Steele, Lea and Flood).
Expr SplitMix(Expr seed, Term index) {
  const Expr steps = index.expr() != nullptr ? *index.expr() : FullLike(seed, index);
  Expr z = seed + (steps + 1) * uint64_t{0x9E3779B97F4A7C15};
  z = (z ^ (z >> 30)) * uint64_t{0xBF58476D1CE4E5B9};
  z = (z ^ (z >> 27)) * uint64_t{0x94D049BB133111EB};
  return z ^ (z >> 31);
}

// Uniform in [0, 1).
Expr UnitInterval(Expr bits, ElementType type) {
  const int digits = type == ElementType::kF64 ? 53 : 24;
  return Convert(bits >> (64 - digits), type) * std::ldexp(1.0, -digits);
}

Expr UniformFloats(Expr bits, Expr low, Expr high) {
  const Expr from = Widen(low);
  const Expr u = UnitInterval(bits, from.type());
  const Expr value = Convert(from * (1 - u) + Widen(high) * u, low.type());
  // Rounding may step outside the half-open range.
  return Select((value >= low) & (value < high), value, low);
}

Expr UniformIntegers(Expr bits, Expr low, Expr high) {
  const Expr from = Convert(low, kSeedType);
  return Convert(from + bits % Max(Convert(high, kSeedType) - from, 1), low.type());
}

// The Box-Muller transform.
Expr NormalFloats(Expr bits, Expr mean, Expr deviation) {
  const Expr center = Widen(mean);
  const Expr radius = Sqrt(-2 * Log(1 - UnitInterval(bits, center.type())));
  const Expr angle = UnitInterval(SplitMix(bits, 0), center.type()) * (2 * std::numbers::pi);
  return Convert(center + Widen(deviation) * radius * Cos(angle), mean.type());
}

Op DrawFrom(Op rng, Expr seed) {
  Builder& b = *seed.b;
  if (!CheckExpandable(b, rng)) return nullptr;
  const bool normal = rng->get<hlo::RngDistribution>() == hlo::RngDistribution::kNormal;
  const auto distribution = normal                 ? NormalFloats
                            : IsFloat(rng->type()) ? UniformFloats
                                                   : UniformIntegers;
  const Expr bits = SplitMix(seed, LinearIndex(b, kSeedType, rng->dims()));
  return distribution(bits, {&b, rng->operand(0)}, {&b, rng->operand(1)}).op;
}

bool IsControlFlow(Op op) {
  return op->opcode == Opcode::kWhile || op->opcode == Opcode::kConditional;
}

// A callee of control flow, made to take (argument, seed). One that draws has by now a second
// parameter for the seed.
hlo::Computation* TakingSeed(Builder& outer, const hlo::Computation& callee, bool is_loop_body) {
  Builder b(outer.module(), callee.name);
  const Op pair = b.Parameter(Shape::Tuple({callee.parameters[0]->shape, Shape(kSeedType, {})}));
  const Expr seed{&b, b.Element(pair, 1)};
  std::vector<Op> arguments = {b.Element(pair, 0)};
  // A loop's condition and body must not draw alike.
  if (callee.parameters.size() > 1) arguments.push_back(SplitMix(seed, is_loop_body ? 1 : 0).op);
  Op root = b.Inline(callee, arguments);
  if (is_loop_body) root = b.Tuple({root, SplitMix(seed, 2).op});
  outer.Update(b.status());
  return b.Finish(root);
}

Op PassSeed(Op op, Expr seed) {
  Builder& b = *seed.b;
  const bool is_loop = op->opcode == Opcode::kWhile;
  std::vector<Op> operands = op->operands;
  for (size_t i = is_loop ? 0 : 1; i < operands.size(); ++i) {
    operands[i] = b.Tuple({operands[i], seed.op});
  }
  std::vector<hlo::Computation*> called;
  for (const hlo::Computation* callee : op->called) {
    called.push_back(TakingSeed(b, *callee, is_loop && !called.empty()));
  }
  const Op result = b.Make(op->opcode, operands, op->attributes, called);
  return is_loop ? b.Element(result, 0) : result;
}

bool NeedsSeed(Op op) {
  const auto takes_seed = [](const hlo::Computation* callee) {
    return callee->parameters.size() > 1;
  };
  return op->opcode == Opcode::kRng ||
         (IsControlFlow(op) && std::ranges::any_of(op->called, takes_seed));
}

}  // namespace

absl::StatusOr<bool> ExpandRngs(hlo::Module& module) {
  const std::vector<hlo::Computation*> computations = module.CalleesFirst();
  absl::flat_hash_set<const hlo::Computation*> seeded_by_caller;
  for (const hlo::Computation* computation : computations) {
    for (const auto& op : computation->instructions) {
      if (IsControlFlow(op.get())) seeded_by_caller.insert(op->called.begin(), op->called.end());
    }
  }
  int64_t streams = 0;
  for (hlo::Computation* computation : computations) {
    Op seed = nullptr;
    const auto expand = [&](Builder& b, Op op) -> Op {
      if (!NeedsSeed(op)) return nullptr;
      if (seed == nullptr) {
        seed = seeded_by_caller.contains(computation)
                   ? b.Parameter(Shape(kSeedType, {}))
                   : b.MakeWithShape(Opcode::kSeed, Shape(kSeedType, {}), {});
      }
      const Expr own = SplitMix({&b, seed}, streams++);
      return op->opcode == Opcode::kRng ? DrawFrom(op, own) : PassSeed(op, own);
    };
    const absl::StatusOr<bool> changed = Rewrite(module, *computation, expand);
    TD_RETURN_IF_ERROR(changed.status());
  }
  return streams > 0;
}

}  // namespace tensord::compiler::expanders
