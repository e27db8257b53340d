#include "compiler/codegen/arrays.h"

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <vector>

namespace tensord::compiler {
namespace {

// Elements this close are loaded with those between them, and picked out by a shuffle.
constexpr int64_t kMaxGap = 4;

// A position that is a scalar plus a known offset in each lane.
struct Pattern {
  Expr start;
  Dims offsets;
};

struct Span {
  int64_t first;
  int count;
};

std::optional<Pattern> PatternOf(Expr position) {
  Terms varying = position.terms();
  varying.erase(std::remove_if(varying.begin(), varying.end(),
                               [](const Term& term) { return term.atom->facts.lanes == 1; }),
                varying.end());
  const Expr by_lane = position.pool().Sum(varying, 0);
  if (!by_lane.InLane(0)) return std::nullopt;
  Pattern pattern{position - by_lane, {}};
  for (int lane = 0; lane < position.facts().lanes; ++lane) {
    pattern.offsets.push_back(*by_lane.InLane(lane));
  }
  return pattern;
}

std::vector<Span> SpansOf(Dims offsets, int64_t max_gap) {
  std::ranges::sort(offsets);
  std::vector<Span> spans;
  for (const int64_t offset : offsets) {
    if (spans.empty() || offset - (spans.back().first + spans.back().count - 1) > max_gap) {
      spans.push_back({offset, 1});
    }
    spans.back().count = static_cast<int>(offset - spans.back().first + 1);
  }
  return spans;
}

// The offsets, with an active lane's in place of each inactive one's. Empty unless the mask is a
// constant that has an active lane.
Dims ActiveOffsets(Dims offsets, Value mask) {
  const auto* known = llvm::dyn_cast<llvm::Constant>(mask);
  if (known == nullptr || known->isNullValue() || LanesOf(mask) != std::ssize(offsets)) return {};
  const auto is_active = [&](size_t lane) {
    return known->getAggregateElement(lane)->isOneValue();
  };
  size_t first = 0;
  while (!is_active(first)) ++first;
  for (size_t lane = 0; lane < offsets.size(); ++lane) {
    if (!is_active(lane)) offsets[lane] = offsets[first];
  }
  return offsets;
}

// The distance between neighbouring lanes, if it is always the same.
std::optional<int64_t> StrideOf(const Dims& offsets) {
  for (size_t lane = 2; lane < offsets.size(); ++lane) {
    if (offsets[lane] - offsets[lane - 1] != offsets[1] - offsets[0]) return std::nullopt;
  }
  return offsets[1] - offsets[0];
}

// True if lane i is element i / n of span i % n.
bool IsTransposition(const Dims& offsets, const std::vector<Span>& spans) {
  const size_t n = spans.size();
  if (!std::has_single_bit(n) || spans[0].count == 1 || offsets.size() != n * spans[0].count) {
    return false;
  }
  for (size_t lane = 0; lane < offsets.size(); ++lane) {
    if (offsets[lane] != spans[lane % n].first + static_cast<int64_t>(lane / n)) return false;
  }
  return true;
}

// Interleaves in pairs, for which processors have instructions.
Value Interleave(Ir& ir, Values vectors) {
  while (vectors.size() > 1) {
    const size_t half = vectors.size() / 2;
    const auto mask = llvm::createInterleaveMask(LanesOf(vectors[0]), 2);
    for (size_t i = 0; i < half; ++i) {
      vectors[i] = ir.CreateShuffleVector(vectors[i], vectors[half + i], mask);
    }
    vectors.resize(half);
  }
  return vectors[0];
}

Value Distribute(Ir& ir, const Dims& offsets, const std::vector<Span>& spans,
                 const Values& loaded) {
  const int lanes = static_cast<int>(offsets.size());
  Value result = nullptr;
  for (size_t i = 0; i < spans.size(); ++i) {
    llvm::SmallVector<int, 32> picks(lanes, -1);
    llvm::SmallVector<int, 32> blend(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t within = offsets[lane] - spans[i].first;
      const bool here = within >= 0 && within < spans[i].count;
      if (here) picks[lane] = static_cast<int>(within);
      blend[lane] = here ? lanes + lane : lane;
    }
    Value placed = ir.Shuffle(loaded[i], picks);
    result = result == nullptr ? placed : ir.CreateShuffleVector(result, placed, blend);
  }
  return result;
}

}  // namespace

Value ArrayAccess::Address(const Array& array, Expr position) {
  // The constant goes last, where it folds into the instruction's address.
  const Expr variable = position - position.constant();
  Value address = array.base;
  if (!variable.is_constant()) {
    address = nest_.Memoized(nest_.LevelOf({variable}), {array.base, {variable}}, [&] {
      return Values{ir_.CreateGEP(array.element, array.base, nest_.Materialize(variable))};
    })[0];
  }
  if (position.constant() == 0) return address;
  return ir_.CreateGEP(array.element, address, ir_.getInt64(position.constant()));
}

Value ArrayAccess::LaneAddresses(const Array& array, Expr position) {
  return ir_.CreateGEP(array.element, array.base, nest_.Materialize(position));
}

llvm::Align ArrayAccess::AlignmentOf(const Array& array, Expr start) const {
  const int64_t bytes = array.element->getScalarSizeInBits() / 8;
  int64_t multiple =
      std::gcd(kKernelBufferAlignment / bytes, start.constant() % kKernelBufferAlignment);
  for (const Term& term : start.terms()) {
    multiple = std::gcd(multiple, term.coefficient % kKernelBufferAlignment);
  }
  return llvm::Align(multiple * bytes);
}

// GPUs move narrow elements best as 32-bit words.
llvm::Type* ArrayAccess::TransferType(const Array& array, Expr start, int count) const {
  const int element_bits = static_cast<int>(array.element->getScalarSizeInBits());
  const int bits = count * element_bits;
  const bool as_words =
      on_gpu_ && element_bits < 32 && bits % 32 == 0 && AlignmentOf(array, start) >= 4;
  return as_words ? WithLanes(ir_.getInt32Ty(), bits / 32) : WithLanes(array.element, count);
}

Value ArrayAccess::LoadSpan(const Array& array, Expr start, int count) {
  // LLVM would take an odd number of a GPU's widest loads apart into scalars.
  const int widest = 128 / static_cast<int>(array.element->getScalarSizeInBits());
  if (on_gpu_ && count > widest && count % widest == 0) {
    Values parts;
    for (int i = 0; i < count; i += widest) parts.push_back(LoadSpan(array, start + i, widest));
    return llvm::concatenateVectors(ir_, parts);
  }
  Value loaded = ir_.CreateAlignedLoad(TransferType(array, start, count), Address(array, start),
                                       AlignmentOf(array, start));
  return ir_.CreateBitCast(loaded, WithLanes(array.element, count));
}

Value ArrayAccess::LoadMasked(const Array& array, Expr position) {
  llvm::Type* type = WithLanes(array.element, position.facts().lanes);
  Value zeros = llvm::Constant::getNullValue(type);
  const llvm::Align alignment(array.element->getScalarSizeInBits() / 8);
  const std::optional<Pattern> pattern = PatternOf(position);
  // Plain loads let a loop kernel keep the array in registers.
  if (const Dims offsets = pattern ? ActiveOffsets(pattern->offsets, nest_.mask()) : Dims();
      !offsets.empty()) {
    const std::vector<Span> spans = SpansOf(offsets, kMaxGap);
    Values loaded;
    for (const Span& span : spans) {
      loaded.push_back(LoadSpan(array, pattern->start + span.first, span.count));
    }
    return Distribute(ir_, offsets, spans, loaded);
  }
  if (pattern && StrideOf(pattern->offsets) == 1) {
    return ir_.CreateMaskedLoad(type, Address(array, pattern->start + pattern->offsets[0]),
                                alignment, nest_.mask(), zeros);
  }
  return ir_.CreateMaskedGather(type, LaneAddresses(array, position), alignment, nest_.mask(),
                                zeros);
}

Value ArrayAccess::Assemble(const Array& array, Expr position, SpanLoader load_span) {
  if (position.facts().lanes == 1) return load_span(position, 1);
  const std::optional<Pattern> pattern = PatternOf(position);
  if (!pattern) {
    return ir_.EachLane({nest_.Materialize(position)}, [&](const Values& at) {
      return ir_.CreateLoad(array.element, ir_.CreateGEP(array.element, array.base, at[0]));
    });
  }
  const auto& [start, offsets] = *pattern;
  std::vector<Span> spans = SpansOf(offsets, kMaxGap);
  if (const int64_t stride = StrideOf(offsets).value_or(0); stride > 1 && stride <= kMaxGap) {
    // The fields of interleaved records all come out of the same load.
    const int64_t field = ((start.constant() + offsets[0]) % stride + stride) % stride;
    const Span records = {offsets[0] - field, static_cast<int>(stride * std::ssize(offsets))};
    if ((start + records.first).IsWithin(0, array.count - records.count)) spans = {records};
  }
  Values loaded;
  for (const Span& span : spans) loaded.push_back(load_span(start + span.first, span.count));
  return IsTransposition(offsets, spans) && spans.back().count == spans[0].count
             ? Interleave(ir_, loaded)
             : Distribute(ir_, offsets, spans, loaded);
}

Value ArrayAccess::LoadConstant(const Array& array, Expr position) {
  const bool in_bounds = position.IsWithin(0, array.count - 1);
  if (!in_bounds && nest_.mask() != nullptr && position.facts().lanes > 1) {
    return LoadMasked(array, position);
  }
  return Assemble(array, position, [&](Expr start, int count) {
    const Nest::Key key = {array.base, {start, nest_.pool().Constant(count)}};
    return nest_.Memoized(nest_.LevelOf({position}, in_bounds), key,
                          [&] { return Values{LoadSpan(array, start, count)}; })[0];
  });
}

Value ArrayAccess::Load(const Array& array, Expr position) {
  return Assemble(array, position,
                  [&](Expr start, int count) { return LoadSpan(array, start, count); });
}

void ArrayAccess::Store(const Array& array, Expr position, Value value) {
  const int lanes = position.facts().lanes;
  value = ir_.Spread(value, lanes);
  const std::optional<Pattern> pattern = PatternOf(position);
  if (!pattern) {
    Value addresses = LaneAddresses(array, position);
    for (int lane = 0; lane < lanes; ++lane) {
      ir_.CreateStore(ir_.Lane(value, lane), ir_.Lane(addresses, lane));
    }
    return;
  }
  const Dims& offsets = pattern->offsets;
  for (int first = 0, end = 1; first < lanes; first = end++) {
    while (end < lanes && offsets[end] == offsets[end - 1] + 1) ++end;
    const Expr start = pattern->start + offsets[first];
    Value run = ir_.CreateBitCast(ir_.Lanes(value, first, end - first),
                                  TransferType(array, start, end - first));
    ir_.CreateAlignedStore(run, Address(array, start), AlignmentOf(array, start));
  }
}

}  // namespace tensord::compiler
