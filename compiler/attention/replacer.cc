#include "compiler/attention/replacer.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/attention/tile_table.h"
#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/kernel_inputs.h"
#include "compiler/lowering/matrices.h"
#include "compiler/schedule/attention_schedule.h"

namespace tensord::compiler::attention {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

class Replacer::PartBuilder {
 public:
  PartBuilder(Replacer& replacer, Builder& b, const Part& part, const Replacements& replacements,
              const Target& target)
      : replacer_(replacer),
        match_(replacer.match_),
        b_(b),
        part_(part),
        replacements_(replacements),
        target_(target),
        holds_keys_(part.kind == Part::Kind::kForKeys),
        held_(holds_keys_ ? Index{match_.key} : match_.rows),
        streamed_(holds_keys_ ? match_.rows : Index{match_.key}),
        inputs_(b.module()) {}

  std::vector<Op> Build() {
    ChooseTiles();
    AddInputs();
    std::vector<Shape> shapes;
    spec_.row_axes = Join({spec_.splits}, SizesOf(Joined(match_.batch, held_)));
    for (const WeightedSum& sum : part_.sums) shapes.push_back(PlaceResult(sum));
    if (spec_.softmax) {
      shapes.resize(3, Shape(ElementType::kF32, {spec_.splits, Count(match_.batch), Count(held_)}));
    }
    hlo::Computation* inputs = inputs_.Finish(b_);
    Op call = b_.MakeWithShape(Opcode::kAttention, Shape::Tuple(shapes), inputs_.operands(), spec_,
                               {inputs, part_.functions.masked, part_.functions.unmasked});
    call->name = part_.sums[0].dot->name;
    std::vector<Op> values;
    for (int64_t i = 0; i < std::ssize(part_.sums); ++i) {
      Op value = spec_.softmax ? JoinSplits(call) : b_.Element(call, i);
      values.push_back(WritesInPlace(part_.sums[i]) ? value : Restored(value, part_.sums[i]));
    }
    return values;
  }

 private:
  static int64_t Count(const Index& variables) { return Product(SizesOf(variables)); }
  int64_t Padded(Expr depth) const { return RoundUp(SizeOf(depth), DepthMultiple(target_)); }

  Element Current(Element x) const {
    if (x.op->opcode == Opcode::kIota) {
      return {b_.Iota(x.op->type(), {x.position.facts().max + 1}, 0), x.position};
    }
    if (const auto found = replacements_.find(x.op); found != replacements_.end())
      x.op = found->second;
    return x;
  }

  std::vector<Element> Current(std::vector<Element> elements) const {
    for (Element& x : elements) x = Current(x);
    return elements;
  }

  bool IsValueGradient(const WeightedSum& sum) const {
    return match_.value_gradient && match_.value_gradient->dot == sum.dot;
  }

  void ChooseTiles() {
    spec_.softmax = part_.kind == Part::Kind::kForward;
    spec_.dropout = spec_.softmax && !match_.dropout.empty();
    for (const WeightedSum& sum : part_.sums) {
      const bool needs_only_weights = spec_.softmax || IsValueGradient(sum);
      spec_.weighed.push_back(needs_only_weights ? 1 : 0);
      if (!needs_only_weights) spec_.products = 2;
      spec_.wide_weights |= ByteWidth(sum.weights.op->type()) > ByteWidth(replacer_.type_);
    }
    ScheduleAttention({.batch = Count(match_.batch),
                       .held = Count(held_),
                       .streamed = Count(streamed_),
                       .depths = {Padded(match_.depth), Padded(match_.value_depth)},
                       .element_bytes = ByteWidth(replacer_.type_)},
                      target_, spec_);
  }

  // As [batch, side, depth].
  void AddMatrices(const Element& x, const Index& side, Expr depth) {
    Op array = Arranged(b_, Current(x), Joined(Joined(match_.batch, side), {depth}));
    array = b_.Reshape(array, {Count(match_.batch), Count(side), SizeOf(depth)});
    if (target_.is_gpu()) array = b_.Convert(array, replacer_.type_);
    if (!b_.status().ok()) return;
    array = PadToMultiple(b_, array, 2, DepthMultiple(target_));
    inputs_.Add(array, target_.is_gpu() ? DepthMultiple(target_) : Padded(depth));
  }

  void AddInputs() {
    const Tiling tiling = {.rows = holds_keys_ ? spec_.streamed_tile : spec_.held_tile,
                           .keys = holds_keys_ ? spec_.held_tile : spec_.streamed_tile,
                           .holds_keys = holds_keys_};
    const ScoreFunctions& visibility = replacer_.visibility_;
    inputs_.Add(TileTable(b_, match_, *visibility.masked, Current(visibility.arrays), tiling));

    const Element by_query[] = {match_.query, match_.output_gradient};
    const Element by_key[] = {match_.keys, match_.values};
    const Expr depths[] = {match_.depth, match_.value_depth};
    for (int i = 0; i < 2; ++i)
      AddMatrices((holds_keys_ ? by_query : by_key)[i], streamed_, depths[i]);
    for (int i = 0; i < spec_.products; ++i)
      AddMatrices((holds_keys_ ? by_key : by_query)[i], held_, depths[i]);

    const Dims scores = {Count(match_.batch), Count(held_), Count(streamed_)};
    if (!spec_.softmax) {
      for (Op row_value : RowValues())
        inputs_.Add(b_.Broadcast(row_value, scores, {0, holds_keys_ ? 2 : 1}));
    }
    for (const Element& x : Current(part_.functions.arrays)) {
      inputs_.Add(
          b_.Reshape(Arranged(b_, x, Joined(Joined(match_.batch, held_), streamed_)), scores));
    }
  }

  // Those that GradientFunctions names. sum(P dP) is also the sum of dO O along the depth.
  std::vector<Op> RowValues() const {
    const Index variables = Joined(Joined(match_.batch, match_.rows), {match_.value_depth});
    const Element output = {replacer_.values_[0][0], match_.output.result.position};
    // In the order in which the output is stored.
    const auto widened = [&](const Element& x) {
      return b_.Convert(ArrangedLike(b_, Arranged(b_, x, variables), variables, output),
                        ElementType::kF32);
    };
    Op products = b_.Multiply(widened(output), widened(Current(match_.output_gradient)));
    Op mean = b_.Reduce(Arranged(b_, {products, output.position}, variables),
                        b_.Splat(ElementType::kF32, 0), {std::ssize(variables) - 1}, Opcode::kAdd);
    Op sums = replacer_.exponential_sums_;
    return {replacer_.largest_logits_, b_.Divide(b_.SplatLike(sums, 1), sums),
            b_.Reshape(mean, sums->dims())};
  }

  // True if the kernel can write the sum just as the program wants it.
  bool WritesInPlace(const WeightedSum& sum) const {
    return spec_.splits == 1 && Padded(sum.depth) == SizeOf(sum.depth) &&
           sum.result.position.CoefficientOf(sum.depth) == 1;
  }

  Shape PlaceResult(const WeightedSum& sum) {
    if (WritesInPlace(sum)) {
      spec_.row_strides.push_back(0);
      for (const Expr variable : Joined(match_.batch, held_)) {
        spec_.row_strides.push_back(sum.result.position.CoefficientOf(variable));
      }
      return sum.result.op->shape;
    }
    const ElementType type = spec_.splits > 1 ? ElementType::kF32 : sum.result.op->type();
    const Dims strides = Shape(type, Join(spec_.row_axes, Dims{Padded(sum.depth)})).strides();
    spec_.row_strides.insert(spec_.row_strides.end(), strides.begin(), strides.end() - 1);
    return {type, {spec_.splits, Count(match_.batch), Count(held_), Padded(sum.depth)}};
  }

  Op Restored(Op value, const WeightedSum& sum) const {
    value = b_.Convert(b_.SliceInDim(value, value->rank() - 1, 0, SizeOf(sum.depth)),
                       sum.result.op->type());
    return ArrangedLike(b_, value, Joined(Joined(match_.batch, held_), {sum.depth}), sum.result);
  }

  // Gives the output, and notes the rows' statistics. Each split is relative to its own largest
  // logit.
  Op JoinSplits(Op call) const {
    Op sums = b_.Element(call, 0);
    Op largest = b_.Element(call, 1);
    Op totals = b_.Element(call, 2);
    if (spec_.splits == 1) {
      replacer_.largest_logits_ = b_.Reshape(largest, {Count(match_.batch), Count(held_)});
      replacer_.exponential_sums_ = b_.Reshape(totals, replacer_.largest_logits_->dims());
      return sums;
    }
    // The output has its own copy of the shares, along its depth, so that it takes only one kernel.
    const auto along_depth = [&](Op x) { return b_.Broadcast(x, sums->dims(), {0, 1, 2}); };
    replacer_.largest_logits_ = LargestOfSplits(largest);
    replacer_.exponential_sums_ = SumOfSplits(totals, largest);
    return b_.Divide(SumOfSplits(sums, along_depth(largest)),
                     SumOfSplits(along_depth(totals), along_depth(largest)));
  }

  Op LargestOfSplits(Op largest) const {
    Op lowest = b_.Splat(ElementType::kF32, -std::numeric_limits<double>::infinity());
    return b_.Reduce(largest, lowest, {0}, Opcode::kMaximum);
  }

  Op SumOfSplits(Op parts, Op largest) const {
    Op overall =
        b_.Broadcast(LargestOfSplits(largest), parts->dims(), Sequence(parts->rank() - 1, 1));
    Op shares = b_.Make(Opcode::kExp, {b_.Subtract(largest, overall)});
    return b_.Reduce(b_.Multiply(parts, shares), b_.Splat(ElementType::kF32, 0), {0}, Opcode::kAdd);
  }

  Replacer& replacer_;
  const Match& match_;
  Builder& b_;
  const Part& part_;
  const Replacements& replacements_;
  const Target& target_;
  bool holds_keys_;
  Index held_;
  Index streamed_;
  KernelInputs inputs_;
  hlo::AttentionSpec spec_;
};

Replacer::Replacer(Match match, std::vector<Part> parts, ScoreFunctions visibility,
                   ElementType type)
    : match_(std::move(match)),
      parts_(std::move(parts)),
      visibility_(std::move(visibility)),
      type_(type),
      values_(parts_.size()) {}

Op Replacer::ValueOf(Builder& b, size_t part, size_t sum, const Replacements& replacements,
                     const Target& target) {
  for (const size_t needed : {size_t{0}, part}) {
    if (!values_[needed].empty()) continue;
    values_[needed] = PartBuilder(*this, b, parts_[needed], replacements, target).Build();
  }
  return values_[part][sum];
}

}  // namespace tensord::compiler::attention
