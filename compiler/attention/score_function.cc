#include "compiler/attention/score_function.h"

#include <algorithm>
#include <cmath>

#include "compiler/index/op_facts.h"

namespace tensord::compiler::attention {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

constexpr ElementType kF32 = ElementType::kF32;
constexpr size_t kMaxOps = 300;
constexpr size_t kMaxMaskOps = 48;  // A mask that takes more is stored.
constexpr size_t kMaxArrays = 12;
// Logits from here down count as hidden. The second is for f16, which has none so low.
constexpr double kHidden = -0.99e9;
constexpr double kHiddenInF16 = -6e4;

struct Mask {
  Element source;
  bool shows = true;                    // For a pred: the value that leaves a score visible.
  std::optional<double> hidden_from{};  // For a bias: it hides with this value or a lower one.
};

// Steps from the logits back towards the scores, for as long as hiding a value hides the logit.
std::vector<Mask> MasksOf(const Match& match) {
  std::vector<Mask> masks;
  double scale = 1;
  for (Element x = match.logits; x != match.scores;) {
    const auto in_region = [&](Op op) { return match.region.contains(op); };
    if (std::ranges::count_if(x.op->operands, in_region) != 1) break;
    const int64_t side = std::ranges::find_if(x.op->operands, in_region) - x.op->operands.begin();
    const double limit = (x.op->type() == ElementType::kF16 ? kHiddenInF16 : kHidden) / scale;
    if (x.op->opcode == Opcode::kSelect && side > 0) {
      if (FloatSplat(*x.op->operand(3 - side)).value_or(0) > limit) break;
      masks.push_back({BehindViews(OperandOf(x)), side == 1});
    } else if (x.op->opcode == Opcode::kAdd) {
      // Looking through a bias that is as large as the scores would cost as much as it can save.
      const Element bias = BehindViews(OperandOf(x, 1 - side));
      const size_t axes = bias.position.terms().size();
      const bool is_choice = bias.op->opcode == Opcode::kSelect;
      if (axes > 0 && (is_choice || axes < match.scores.position.terms().size())) {
        masks.push_back({.source = bias, .hidden_from = limit});
      }
    } else if (x.op->opcode == Opcode::kMultiply ||
               (x.op->opcode == Opcode::kDivide && side == 0)) {
      const double factor = FloatSplat(*x.op->operand(1 - side)).value_or(0);
      if (!std::isnormal(factor) || factor < 0) break;
      scale *= x.op->opcode == Opcode::kDivide ? 1 / factor : factor;
    } else if (!Rearranges(*x.op) && !ChangesPrecision(*x.op)) {
      break;
    }
    x = OperandOf(x, side);
  }
  return masks;
}

// Writes one function. A null result means that the program does something that it cannot express.
class FunctionWriter {
 public:
  // `arrays` grows as more are met. The functions of one kernel share it.
  FunctionWriter(hlo::Module& module, const Match& match, std::vector<Element>& arrays,
                 bool of_gradient, std::vector<Mask> assumed)
      : b_(module, "score"),
        match_(match),
        arrays_(arrays),
        of_gradient_(of_gradient),
        assumed_(std::move(assumed)) {
    for (int i = 0; i < FirstArray(); ++i) b_.Parameter({kF32, {}});
  }

  Builder& b() { return b_; }

  Op Write(const Element& x) {
    if (const auto found = written_.find(x); found != written_.end()) return found->second;
    if (++visited_ > kMaxOps) return nullptr;
    Op value = match_.region.contains(x.op) ? FromScores(x) : FromOtherArrays(BehindViews(x));
    return written_[x] = value;
  }

  Op AfterDropout(Op value) {
    for (const DropoutStep& step : match_.dropout) {
      Op other = Write(step.other);
      if (other == nullptr) return nullptr;
      Op zero = b_.Splat(kF32, 0);
      if (step.opcode == Opcode::kSelect) {
        value = step.keeps ? b_.Select(other, value, zero) : b_.Select(other, zero, value);
        continue;
      }
      other = b_.Convert(other, kF32);
      value = b_.Multiply(
          value, step.opcode == Opcode::kDivide ? b_.Divide(b_.Splat(kF32, 1), other) : other);
    }
    return value;
  }

  // True if `value` is zero wherever P is.
  bool VanishesWithWeight(Op value) const { return vanishing_.contains(value); }

  // Comes after all the functions that share the arrays are written.
  hlo::Computation* Finish(Op root) {
    if (!arrays_.empty()) Argument(arrays_.size() - 1);
    return b_.status().ok() && arrays_.size() <= kMaxArrays ? b_.Finish(root) : nullptr;
  }

 private:
  int FirstArray() const { return 2 + (of_gradient_ ? kRowValues : 0); }
  const std::vector<Op>& parameters() const { return b_.computation().parameters; }

  Op Argument(size_t array) {
    while (parameters().size() <= FirstArray() + array) {
      b_.Parameter({arrays_[parameters().size() - FirstArray()].op->type(), {}});
    }
    return parameters()[FirstArray() + array];
  }

  Op Vanishing(Op value) { return *vanishing_.insert(value).first; }

  Op Weight() {
    if (weight_ != nullptr) return weight_;
    Op logit = Write(match_.logits);
    if (logit == nullptr) return nullptr;
    Op exponential = b_.Make(Opcode::kExp, {b_.Subtract(logit, parameters()[2])});
    return weight_ = Vanishing(b_.Multiply(exponential, parameters()[3]));
  }

  Op FromScores(const Element& x) {
    const hlo::Instruction& op = *x.op;
    if (x.op == match_.scores.op) return x == match_.scores ? parameters()[0] : nullptr;
    if (of_gradient_ && match_.probe->IsWeights(x)) return Weight();
    if (of_gradient_ && match_.probe->IsGradientOfLogits(x)) {
      Op kept = AfterDropout(parameters()[1]);
      if (Weight() == nullptr || kept == nullptr) return nullptr;
      return Vanishing(b_.Multiply(Weight(), b_.Subtract(kept, parameters()[4])));
    }
    if (Rearranges(op) || ChangesPrecision(op)) return Write(OperandOf(x));
    const auto is_plain = [](ElementType type) {
      return type == ElementType::kPred || (IsFloat(type) && ByteWidth(type) / 2 == 1) ||
             type == kF32;
    };
    if (!Has(op.opcode, hlo::kElementwise) || !is_plain(op.type())) return nullptr;

    std::vector<Op> operands;
    for (int64_t i = 0; i < std::ssize(op.operands); ++i) {
      Op operand = Write(OperandOf(x, i));
      if (operand == nullptr || !is_plain(operand->type())) return nullptr;
      operands.push_back(IsFloat(operand->type()) ? b_.Convert(operand, kF32) : operand);
    }
    return InF32(op, operands);
  }

  Op InF32(const hlo::Instruction& op, std::vector<Op> operands) {
    Opcode opcode = op.opcode;
    const double divisor = opcode == Opcode::kDivide ? FloatSplat(*op.operand(1)).value_or(0) : 0;
    if (std::isnormal(static_cast<float>(divisor)) &&
        std::isnormal(static_cast<float>(1 / divisor))) {
      opcode = Opcode::kMultiply;
      operands[1] = b_.Splat(kF32, 1 / divisor);
    }
    const auto vanishes = [&](int64_t i) {
      return vanishing_.contains(operands[i]) || FloatSplat(*op.operand(i)) == 0;
    };
    const int64_t last = std::ssize(operands) - 1;
    const bool is_zero =
        opcode == Opcode::kMultiply                              ? vanishes(0) || vanishes(1)
        : opcode == Opcode::kDivide || opcode == Opcode::kNegate ? vanishes(0)
        : opcode == Opcode::kAdd || opcode == Opcode::kSubtract || opcode == Opcode::kSelect
            ? vanishes(last - 1) && vanishes(last)
            : false;
    Op value = b_.MakeWithShape(opcode, {IsFloat(op.type()) ? kF32 : op.type(), {}}, operands,
                                op.attributes);
    return is_zero ? Vanishing(value) : value;
  }

  bool IsCheapByScore(const Element& x) const {
    return Has(x.op->opcode, hlo::kElementwise) && !Has(x.op->opcode, hlo::kCostly) &&
           x.DependsOn(match_.key) &&
           std::ranges::any_of(match_.rows, [&](Expr row) { return x.DependsOn(row); });
  }

  // As that of random bits is.
  bool IsLongComputation(const Element& x) const {
    absl::flat_hash_set<Element> seen = {x};
    for (std::vector<Element> open = {x}; !open.empty() && seen.size() <= kMaxMaskOps;) {
      const Element next = open.back();
      open.pop_back();
      for (int64_t i = 0; i < std::ssize(next.op->operands); ++i) {
        const Element operand = BehindViews(OperandOf(next, i));
        if (IsCheapByScore(operand) && seen.insert(operand).second) open.push_back(operand);
      }
    }
    return seen.size() > kMaxMaskOps;
  }

  // What differs from score to score is computed in the kernel, if that is cheap. What differs only
  // by query or only by key is small, and is loaded.
  Op FromOtherArrays(Element x) {
    const hlo::Instruction& op = *x.op;
    if (!IsDense(x) || IsComplex(op.type())) return nullptr;
    if (const hlo::Instruction* scalar = SplatConstant(op))
      return b_.Constant(scalar->get<Literal>());
    for (const Mask& mask : assumed_) {
      if (mask.source == x && !mask.hidden_from) return b_.Splat(op.type(), mask.shows ? 1 : 0);
    }
    if (IsCheapByScore(x) && visited_ < kMaxOps / 2 &&
        (op.type() != ElementType::kPred || !IsLongComputation(x))) {
      std::vector<Op> operands;
      for (int64_t i = 0; i < std::ssize(op.operands); ++i)
        operands.push_back(Write(OperandOf(x, i)));
      if (std::ranges::count(operands, nullptr) > 0) return nullptr;
      return b_.MakeWithShape(op.opcode, {op.type(), {}}, operands, op.attributes);
    }
    if (op.opcode == Opcode::kIota) x.position = x.index()[op.number()];
    if (!x.position.IsLinear()) return nullptr;
    const size_t array = std::ranges::find(arrays_, x) - arrays_.begin();
    if (array == arrays_.size()) arrays_.push_back(x);
    return Argument(array);
  }

  Builder b_;
  const Match& match_;
  std::vector<Element>& arrays_;
  bool of_gradient_;
  std::vector<Mask> assumed_;  // To show every score.
  absl::flat_hash_map<Element, Op> written_;
  absl::flat_hash_set<Op> vanishing_;
  Op weight_ = nullptr;
  size_t visited_ = 0;
};

std::optional<ScoreFunctions> WriteFunctions(hlo::Module& module, const Match& match,
                                             const std::vector<Element>& results,
                                             bool of_gradient) {
  ScoreFunctions functions;
  FunctionWriter writers[] = {{module, match, functions.arrays, of_gradient, {}},
                              {module, match, functions.arrays, of_gradient, MasksOf(match)}};
  std::vector<Op> roots;
  for (FunctionWriter& writer : writers) {
    std::vector<Op> values;
    for (const Element& result : results) {
      Op value = values.emplace_back(writer.Write(result));
      // Hidden tiles are skipped, so they must add nothing to a gradient.
      if (value == nullptr || (of_gradient && !writer.VanishesWithWeight(value)))
        return std::nullopt;
    }
    if (!of_gradient && !match.dropout.empty() &&
        values.emplace_back(writer.AfterDropout(writer.b().Splat(kF32, 1))) == nullptr) {
      return std::nullopt;
    }
    roots.push_back(writer.b().Tuple(values));
  }
  functions.masked = writers[0].Finish(roots[0]);
  functions.unmasked = writers[1].Finish(roots[1]);
  if (functions.masked == nullptr || functions.unmasked == nullptr) return std::nullopt;
  return functions;
}

}  // namespace

std::optional<ScoreFunctions> LogitFunctions(hlo::Module& module, const Match& match) {
  return WriteFunctions(module, match, {match.logits}, false);
}

std::optional<ScoreFunctions> GradientFunctions(hlo::Module& module, const Match& match,
                                                const std::vector<Element>& weights) {
  return WriteFunctions(module, match, weights, true);
}

ScoreFunctions VisibilityFunction(hlo::Module& module, const Match& match) {
  ScoreFunctions function;
  FunctionWriter writer(module, match, function.arrays, false, {});
  Builder& b = writer.b();
  Op visible = b.Splat(ElementType::kPred, 1);
  for (const Mask& mask : MasksOf(match)) {
    Op shown = writer.Write(mask.source);
    if (shown == nullptr) return {};
    if (mask.hidden_from) {
      shown =
          b.Compare(hlo::Direction::kLe, b.Convert(shown, kF32), b.Splat(kF32, *mask.hidden_from));
    }
    if (mask.hidden_from || !mask.shows) shown = b.Make(Opcode::kNot, {shown});
    visible = b.Make(Opcode::kAnd, {visible, shown});
  }
  function.masked = writer.Finish(visible);
  return function;
}

}  // namespace tensord::compiler::attention
