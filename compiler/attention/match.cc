#include "compiler/attention/match.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/matrices.h"

namespace tensord::compiler::attention {
namespace {

using hlo::Op;
using hlo::Opcode;

constexpr size_t kMaxRegion = 200;

void Place(Index& index, const Dims& axes, const Index& values) {
  for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = values[i];
}

Index Picked(const Index& index, const Dims& axes) {
  Index picked;
  for (const int64_t axis : axes) picked.push_back(index[axis]);
  return picked;
}

Index Variables(Index index) {
  index.erase(std::remove_if(index.begin(), index.end(), [](Expr x) { return x.is_constant(); }),
              index.end());
  return index;
}

// The two elements that one term of a dot's element multiplies.
std::array<Element, 2> FactorsOf(const Element& dot, Expr contracted) {
  const Index result = dot.index();
  std::array<Element, 2> factors;
  int64_t next_free = std::ssize(LeftOf(*dot.op).batch);
  for (const int side : {0, 1}) {
    const DotOperand operand = side == 0 ? LeftOf(*dot.op) : RightOf(*dot.op);
    Index index(operand.value->rank());
    Place(index, operand.batch, result);
    Place(index, operand.free, Picked(result, Sequence(std::ssize(operand.free), next_free)));
    Place(index, operand.contracting,
          Delinearize(contracted, Pick(operand.value->dims(), operand.contracting)));
    next_free += std::ssize(operand.free);
    factors[side] = Element::At(operand.value, index, contracted.pool());
  }
  return factors;
}

class Matcher {
 public:
  Matcher(const Graph& graph, ExprPool& pool) : graph_(graph), pool_(pool) {}

  absl::StatusOr<Match> Run(Op dot) && {
    absl::Status unrelated = absl::NotFoundError("");
    if (!IsFloat(dot->type()) || ElementCount(*dot) < 2 || !FindRegion(dot)) return unrelated;
    Index index;
    for (const int64_t size : dot->dims()) index.push_back(pool_.Variable({.max = size - 1}));
    match_.scores = Element::At(dot, index, pool_);
    if (!PlaceRegion() || !FindSoftmax() || !NameAxes(index)) return unrelated;
    if (obstacle_.empty() && NameSums()) return std::move(match_);
    return WeighsValues() ? absl::FailedPreconditionError(obstacle_) : unrelated;
  }

 private:
  // A sum, and the array that its weights multiply.
  struct Found {
    WeightedSum sum;
    Element other;
  };

  // Keeps the first reason.
  bool Refuse(std::string_view reason) {
    if (obstacle_.empty()) obstacle_ = reason;
    return false;
  }

  // A classifier has a softmax between dots too, but its gradient sums over the same matrix again.
  bool WeighsValues() {
    return std::ranges::any_of(exits_, [&](const auto& exit) {
      const std::optional<Found> found = SumOf(exit.first, exit.second);
      return found && found->other.DependsOn(match_.key) &&
             BehindWidening(found->other).op != match_.keys.op;
    });
  }

  bool FindRegion(Op scores) {
    members_ = {scores};
    match_.region.insert(scores);
    for (size_t i = 0; i < members_.size(); ++i) {
      for (Op user : graph_.users.at(members_[i])) {
        if (user->opcode == Opcode::kDot) {
          exits_.emplace_back(user, members_[i]);
        } else if (members_.size() == kMaxRegion) {
          Refuse("more is computed from its scores than a softmax and its gradient");
        } else if (!user->shape.is_array() ||
                   !(Has(user->opcode, hlo::kElementwise) || Rearranges(*user) ||
                     user->opcode == Opcode::kBroadcast || user->opcode == Opcode::kReduce)) {
          Refuse(user->opcode == Opcode::kTuple
                     ? "its scores or weights are also a result"
                     : absl::StrCat("its scores or weights also go to a ",
                                    std::string(Name(user->opcode))));
        } else if (match_.region.insert(user).second) {
          members_.push_back(user);
        }
      }
    }
    std::ranges::sort(members_, {}, [&](Op op) { return graph_.order.at(op); });
    return !exits_.empty();
  }

  // Finds where the scores' element goes in each array that has one element for each score.
  bool PlaceRegion() {
    places_[match_.scores.op] = match_.scores;
    for (Op op : members_) {
      if (!Has(op->opcode, hlo::kElementwise) && !Rearranges(*op)) continue;
      for (Op operand : op->operands) {
        const auto source = places_.find(operand);
        if (source == places_.end()) continue;
        const Element place = CarriedTo(op, source->second);
        if (!IsDense(place) || places_.try_emplace(op, place).first->second != place) return false;
      }
    }
    return true;
  }

  // The first maximum says which axis the keys are on, and what the logits are.
  bool FindSoftmax() {
    const auto first_reduction = [&](Opcode combiner) {
      return std::ranges::find_if(members_, [&](Op op) {
        return op->opcode == Opcode::kReduce && SimpleCombiner(*op->called[0]) == combiner;
      });
    };
    auto maximum = first_reduction(Opcode::kMaximum);
    if (maximum == members_.end()) {
      maximum = first_reduction(Opcode::kAdd);
      if (maximum == members_.end() || (*maximum)->operand(0)->opcode != Opcode::kExp) return false;
      Refuse("its softmax does not subtract each row's largest logit");
    }
    if (!places_.contains((*maximum)->operand(0))) return false;
    Element logits = places_[(*maximum)->operand(0)];
    const Index reduced = Variables(Picked(logits.index(), (*maximum)->dimensions()));
    if (reduced.size() != 1) return false;
    while (Rearranges(*logits.op) || ChangesPrecision(*logits.op)) logits = OperandOf(logits);
    match_.key = reduced[0];
    match_.logits = logits;
    match_.dropout = FindDropout();
    match_.probe =
        std::make_unique<SoftmaxProbe>(match_.scores.op, logits, match_.key, match_.dropout);
    return true;
  }

  // What lies between the softmax and the first dot that takes it.
  Dropout FindDropout() {
    SoftmaxProbe probe(match_.scores.op, match_.logits, match_.key);
    for (const auto& [dot, weights] : exits_) {
      if (!places_.contains(weights)) continue;
      Element x = places_[weights];
      Dropout steps = TakeDropout(x, match_.region);
      if (probe.IsWeights(x)) return steps;
    }
    return {};
  }

  Expr Depth(int64_t size) {
    const auto [entry, is_new] = depths_.try_emplace(size);
    if (is_new) entry->second = pool_.Variable({.max = size - 1});
    return entry->second;
  }

  Index OfQueries(Expr depth) const { return Joined(Joined(match_.batch, match_.rows), {depth}); }
  Index OfKeys(Expr depth) const { return Joined(match_.batch, {match_.key, depth}); }

  bool NameAxes(const Index& index) {
    const DotOperand left = LeftOf(*match_.scores.op);
    if (left.ContractedSize() < 2 || std::ranges::count(index, match_.key) == 0) return false;
    match_.depth = Depth(left.ContractedSize());
    const std::array<Element, 2> factors = FactorsOf(match_.scores, match_.depth);
    const int key_side = factors[0].DependsOn(match_.key) ? 0 : 1;
    match_.batch = Variables(Picked(index, Sequence(std::ssize(left.batch))));
    for (const Expr variable : Variables(index)) {
      if (!factors[key_side].DependsOn(variable)) match_.rows.push_back(variable);
    }
    // The longest is most likely the position, along which a mask changes. It goes last.
    std::ranges::sort(match_.rows, {}, [&](Expr row) {
      return std::pair(SizeOf(row), std::ranges::find(index, row) - index.begin());
    });
    match_.query = BehindWidening(factors[1 - key_side]);
    match_.keys = BehindWidening(factors[key_side]);
    return Spans(factors[1 - key_side], OfQueries(match_.depth)) &&
           Spans(factors[key_side], OfKeys(match_.depth));
  }

  std::optional<Found> SumOf(Op dot, Op weights) {
    const bool on_left = dot->operand(0) == weights;
    const DotOperand own = on_left ? LeftOf(*dot) : RightOf(*dot);
    const DotOperand other = on_left ? RightOf(*dot) : LeftOf(*dot);
    if (!places_.contains(weights) || match_.region.contains(other.value) || other.FreeSize() < 2) {
      return std::nullopt;
    }
    const Expr depth = Depth(other.FreeSize());
    const Index at = places_[weights].index();
    const Index along_depth = Delinearize(depth, Pick(other.value->dims(), other.free));
    Index other_index(other.value->rank());
    Place(other_index, other.batch, Picked(at, own.batch));
    Place(other_index, other.contracting, Picked(at, own.contracting));
    Place(other_index, other.free, along_depth);
    const Index kept = Picked(at, own.free);
    const Index result = Joined(Picked(at, own.batch),
                                on_left ? Joined(kept, along_depth) : Joined(along_depth, kept));
    return Found{{dot, places_[weights], FinalForm(Element::At(dot, result, pool_)), depth},
                 Element::At(other.value, other_index, pool_)};
  }

  // A kernel can write its result in any order of axes, and round it once.
  Element FinalForm(Element x) const {
    while (graph_.users.at(x.op).size() == 1) {
      Op user = graph_.users.at(x.op)[0];
      const bool narrows = ChangesPrecision(*user) && x.op->type() == ElementType::kF32;
      if (!narrows && !Rearranges(*user)) break;
      const Element next = CarriedTo(user, x);
      if (!IsDense(next)) break;
      x = next;
    }
    return x;
  }

  bool NameSums() {
    constexpr char kOtherProduct[] = "its weights also go to another product";
    constexpr char kNoSoftmax[] = "what weighs the values is not a softmax along the keys";
    std::vector<Found> over_rows;
    for (const auto& [dot, weights] : exits_) {
      const std::optional<Found> found = SumOf(dot, weights);
      if (!found) return Refuse(kOtherProduct);
      const WeightedSum& sum = found->sum;
      if (Spans(found->other, OfQueries(sum.depth)) && Spans(sum.result, OfKeys(sum.depth))) {
        over_rows.push_back(*found);
      } else if (!Spans(found->other, OfKeys(sum.depth)) ||
                 !Spans(sum.result, OfQueries(sum.depth))) {
        return Refuse("its values do not have the batch and head axes of its keys");
      } else if (match_.output.dot == nullptr && match_.probe->IsKeptWeights(sum.weights)) {
        match_.output = sum;
        match_.values = BehindWidening(found->other);
        match_.value_depth = sum.depth;
      } else if (!match_.query_gradient && BehindWidening(found->other) == match_.keys) {
        match_.query_gradient = sum;
      } else {
        return Refuse(match_.output.dot == nullptr ? kNoSoftmax : kOtherProduct);
      }
    }
    if (match_.output.dot == nullptr && !SupposeOutput()) return Refuse(kNoSoftmax);
    const auto is_named = [&](const Found& found) { return NameSumOverRows(found); };
    return (std::ranges::all_of(over_rows, is_named) && FindOutputGradient()) ||
           Refuse("its backward pass is not the gradient of its softmax");
  }

  bool NameSumOverRows(const Found& found) {
    const Element other = BehindWidening(found.other);
    if (!match_.value_gradient && found.sum.depth == match_.value_depth &&
        match_.probe->IsKeptWeights(found.sum.weights)) {
      match_.value_gradient = found.sum;
      match_.output_gradient = other;
      return true;
    }
    if (match_.key_gradient || other != match_.query) return false;
    match_.key_gradient = found.sum;
    return true;
  }

  // The factors of dP, if the region computes dZ.
  std::optional<std::array<Element, 2>> FactorsOfWeightsGradient() {
    const auto is_gradient = [&](Op op) {
      return places_.contains(op) && match_.probe->IsGradientOfLogits(places_[op]);
    };
    if (std::ranges::none_of(members_, is_gradient)) return std::nullopt;
    const Element& product = match_.probe->weights_gradient();
    return FactorsOf(product, Depth(LeftOf(*product.op).ContractedSize()));
  }

  // Under a checkpoint the backward pass may have no use for O, but its kernels have. It is then
  // computed in the form of dO.
  bool SupposeOutput() {
    const auto factors = FactorsOfWeightsGradient();
    if (!factors) return false;
    Op product = match_.probe->weights_gradient().op;
    const int value_side = (*factors)[0].DependsOn(match_.key) ? 0 : 1;
    match_.value_depth = Depth(LeftOf(*product).ContractedSize());
    match_.values = BehindWidening((*factors)[value_side]);
    const Element gradient = BehindWidening((*factors)[1 - value_side]);
    match_.output = {product, places_[exits_[0].second], gradient, match_.value_depth};
    match_.has_output = false;
    return SizeOf(match_.value_depth) > 1 &&
           Spans((*factors)[value_side], OfKeys(match_.value_depth)) &&
           Spans((*factors)[1 - value_side], OfQueries(match_.value_depth));
  }

  // dP must be a product of V with the dO that dV has.
  bool FindOutputGradient() {
    if (!match_.query_gradient && !match_.key_gradient) return true;
    const auto found = FactorsOfWeightsGradient();
    if (!found) return false;
    const std::array<Element, 2>& factors = *found;
    const int value_side = BehindWidening(factors[0]) == match_.values ? 0 : 1;
    const Element gradient = BehindWidening(factors[1 - value_side]);
    if (!match_.value_gradient) match_.output_gradient = gradient;
    return BehindWidening(factors[value_side]) == match_.values &&
           Spans(factors[1 - value_side], OfQueries(match_.value_depth)) &&
           gradient == match_.output_gradient;
  }

  const Graph& graph_;
  ExprPool& pool_;
  Match match_;
  std::string obstacle_;
  std::vector<Op> members_;               // Of the region, in the computation's order.
  std::vector<std::pair<Op, Op>> exits_;  // A dot, and the member that it takes.
  absl::flat_hash_map<Op, Element> places_;
  std::map<int64_t, Expr>
      depths_;  // One variable for each size, so that equal arrays compare equal.
};

}  // namespace

std::vector<WeightedSum> Match::Sums() const {
  std::vector<WeightedSum> sums = {output};
  for (const auto& sum : {query_gradient, key_gradient, value_gradient}) {
    if (sum) sums.push_back(*sum);
  }
  return sums;
}

absl::StatusOr<Match> MatchFromScores(Op dot, const Graph& graph, ExprPool& pool) {
  return Matcher(graph, pool).Run(dot);
}

}  // namespace tensord::compiler::attention
