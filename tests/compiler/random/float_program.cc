#include "tests/compiler/random/float_program.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "hlo/interpreter/interpreter.h"
#include "hlo/ir/scalar.h"

namespace tensord::random_programs {
namespace {

using namespace compiler::expanders;  // NOLINT(google-build-using-namespace)
using compiler::expanders::Slice;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

ElementType AnyFloatType(Dice& dice) {
  return dice.OneOf({ElementType::kF16, ElementType::kBF16, ElementType::kF32, ElementType::kF32});
}

double AnyNumber(Dice& dice, bool wild) {
  const double sign = dice.Percent(30) ? -1 : 1;
  if (wild && dice.Percent(3)) return sign * dice.OneOf({0.0, kInfinity, std::nan("")});
  if (dice.Percent(15)) return sign * static_cast<double>(dice.Between(1, 300));
  const int64_t exponent = wild && dice.Percent(5) ? dice.Between(9, 100) : dice.Between(-3, 8);
  const double fraction = std::ldexp(static_cast<double>(dice.Bits() >> 12), -52);
  return sign * std::ldexp(1 + fraction, static_cast<int>(exponent));
}

bool IsFlushable(const Literal& array) {
  const ElementType type = array.shape().element_type();
  if (type != ElementType::kF32 && type != ElementType::kBF16) return false;
  for (int64_t i = 0; i < array.shape().element_count(); ++i) {
    const double magnitude = std::abs(hlo::Scalar::Load(type, array.bytes().data(), i).real());
    if (magnitude > 0 && magnitude <= std::numeric_limits<float>::min()) return true;
  }
  return false;
}

}  // namespace

// Most lengths leave a tail after the last whole vector.
FloatProgram::FloatProgram(uint64_t seed) : dice_(seed), b_(module_, "floats") {
  dims_ = dice_.Percent(15) ? Dims{dice_.Between(2, 40), dice_.OneOf({128, 200, 333})}
                            : Dims{dice_.Between(1, 9), dice_.Between(2, 70)};
  for (int64_t count = dice_.Between(2, 4); count > 0; --count) {
    values_.push_back(Parameter(AnyFloatType(dice_)));
  }
}

Expr FloatProgram::Parameter(ElementType type) {
  Literal& argument = arguments_.emplace_back(*Literal::Zeros({type, dims_}));
  const bool wild = dice_.Percent(50);
  for (int64_t i = 0; i < argument.shape().element_count(); ++i) {
    hlo::Scalar::FromReal(type, AnyNumber(dice_, wild)).Store(argument.mutable_bytes().data(), i);
  }
  known_.push_back({b_.Parameter(argument.shape()), {argument}});
  return {&b_, known_.back().first};
}

Expr FloatProgram::Pick() {
  const int64_t count = std::ssize(values_);
  return values_[dice_.Between(dice_.Percent(60) ? std::max<int64_t>(count - 3, 0) : 0, count - 1)];
}

Expr FloatProgram::PickAs(ElementType type) {
  return dice_.Percent(15) ? Full(b_, type, dims_, AnyNumber(dice_, false)) : Convert(Pick(), type);
}

Expr FloatProgram::UnfusableProduct(Expr x) {
  const Expr product = x * PickAs(x.type());
  if (x.type() != ElementType::kF32) return product;
  switch (dice_.Below(5)) {
    case 0:
      return Expr{&b_, b_.Make(Opcode::kOptimizationBarrier, {product.op})} + PickAs(x.type());
    case 1: {
      const Expr factor = Convert(Pick(), x.type());
      return product - factor * Convert(Pick(), x.type());
    }
    case 2:
      return (PickAs(x.type()) + product) - product;
    case 3:
      return Convert(Convert(product, ElementType::kF64), x.type()) + PickAs(x.type());
    default:
      return pinned_.emplace_back(product);
  }
}

// The same elements in other places, so that another loop, lane or kernel computes them.
Expr FloatProgram::Moved(Expr x) {
  if (dice_.Percent(33)) return Reverse(x, dice_.Below(2));
  if (dice_.Percent(50)) return Reshape(Transpose(x, {1, 0}), dims_);
  const int64_t cut = dice_.Between(1, dims_[1] - 1);
  return Concatenate({Slice(x, 1, cut, dims_[1]), Slice(x, 1, 0, cut)}, 1);
}

Expr FloatProgram::Reduced(Expr x, Opcode combiner, double identity) {
  const int64_t axis = dice_.Below(2);
  return Broadcast(Reduce(x, {axis}, combiner, identity), dims_, {1 - axis});
}

Expr FloatProgram::ExactOp() {
  const Expr x = Pick();
  switch (dice_.Below(12)) {
    case 0:
    case 1:
      return x + PickAs(x.type());
    case 2:
      return PickAs(x.type()) - x;
    case 3:
      return x / PickAs(x.type());
    case 4:
      return Sqrt(dice_.Percent(80) ? Abs(x) : -x);
    case 5: {
      const Expr predicate =
          Compare(static_cast<hlo::Direction>(dice_.Below(6)), x, PickAs(x.type()));
      return Select(predicate, x, PickAs(x.type()));
    }
    case 6: {
      const Opcode extreme = dice_.OneOf({Opcode::kMaximum, Opcode::kMinimum});
      return Binary(extreme, x, PickAs(x.type()));
    }
    case 7:
      return Reduced(x, Opcode::kMaximum, -kInfinity) - x;
    case 8:
      return dice_.Percent(50) ? Moved(x) : Convert(x, AnyFloatType(dice_));
    case 9:
      return Untuple(
          {&b_, b_.Make(Opcode::kOptimizationBarrier, {b_.Tuple({x.op, Pick().op})})})[0];
    default:
      return UnfusableProduct(x);
  }
}

bool FloatProgram::HasSubnormals(size_t first_instruction) {
  const auto& instructions = b_.computation().instructions;
  for (size_t i = first_instruction; i < instructions.size(); ++i) {
    std::vector<Literal> operands;
    for (Op operand : instructions[i]->operands) {
      const auto& leaves =
          std::ranges::find(known_, operand, [](auto& x) { return x.first; })->second;
      operands.insert(operands.end(), leaves.begin(), leaves.end());
    }
    known_.emplace_back(instructions[i].get(), *hlo::Interpret(*instructions[i], operands));
    if (std::ranges::any_of(known_.back().second, IsFlushable)) return true;
  }
  return false;
}

void FloatProgram::AddExactOp() {
  const size_t instructions = b_.computation().instructions.size();
  const size_t known = known_.size();
  const size_t pinned = pinned_.size();
  const Expr value = ExactOp();
  if (!HasSubnormals(instructions)) return values_.push_back(value);
  b_.computation().instructions.resize(instructions);
  known_.resize(known);
  pinned_.resize(pinned);
}

void FloatProgram::AddInexactOp() {
  const Expr x = Pick();
  Expr value;
  switch (dice_.Below(8)) {
    case 0:
      value = x * PickAs(x.type());
      value = dice_.Percent(50) ? value + PickAs(x.type()) : PickAs(x.type()) - value;
      break;
    case 1:
      value = x * PickAs(x.type());
      break;
    case 2:
      value = Reduced(dice_.Percent(50) ? x : x * PickAs(x.type()), Opcode::kAdd, 0) - x;
      break;
    case 3:
      value = MatMul(x, Iota(b_, x.type(), {dims_[1], dims_[1]}, dice_.Below(2)) / 7);
      break;
    case 4: {
      const hlo::Window window = {{{}, {.size = dims_[1], .padding_low = dims_[1] - 1}}};
      value = {&b_, b_.Make(Opcode::kReduceWindow, {x.op, b_.Splat(x.type(), 0)}, window,
                            {b_.Combiner(Opcode::kAdd, x.type())})};
      break;
    }
    case 5:
      value = dice_.Percent(50) ? ExactOp() : Atan2(x, PickAs(x.type()));
      break;
    default:
      value = Unary(dice_.OneOf({Opcode::kExp, Opcode::kTanh, Opcode::kSine, Opcode::kCosine,
                                 Opcode::kLog, Opcode::kLog1p, Opcode::kErf, Opcode::kRsqrt,
                                 Opcode::kLogistic, Opcode::kCbrt, Opcode::kAsinh}),
                    Abs(x) / 61);
  }
  values_.push_back(value);
}

Exprs FloatProgram::Results() const {
  Exprs results = pinned_;
  for (const Expr& value : values_) {
    const auto uses = [&](const auto& op) {
      return std::ranges::count(op->operands, value.op) > 0;
    };
    if (std::ranges::none_of(b_.computation().instructions, uses)) results.push_back(value);
  }
  return results;
}

const hlo::Module& FloatProgram::Finish(const Exprs& results) {
  module_.entry = b_.Finish(b_.Tuple(Unwrap(results)));
  return module_;
}

}  // namespace tensord::random_programs
