#include "compiler/schedule/weight_layout.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>

#include "compiler/index/op_facts.h"

namespace tensord::compiler {
namespace {

using hlo::Instruction;
using hlo::Opcode;

constexpr uint32_t kByChannel = 1;
constexpr uint32_t kByDepth = 2;

bool IsStack(const Instruction& concatenate) {
  return concatenate.dims()[concatenate.number()] == std::ssize(concatenate.operands);
}

// For each instruction, the size of the largest array that it is computed from.
class SourceBytes {
 public:
  int64_t operator()(const Instruction* op) {
    if (const auto found = known_.find(op); found != known_.end()) return found->second;
    int64_t bytes = op->opcode == Opcode::kParameter ? op->shape.byte_size() : 0;
    if (IsTableLookup(*op)) {
      bytes = (*this)(op->operand(1));
    } else if (op->opcode == Opcode::kDynamicSlice || op->opcode == Opcode::kGather ||
               op->opcode == Opcode::kSlice) {
      const double part = static_cast<double>(ElementCount(*op)) /
                          static_cast<double>(std::max<int64_t>(ElementCount(*op->operand(0)), 1));
      const int64_t whole = (*this)(op->operand(0));
      bytes = part < 1 ? std::llround(static_cast<double>(whole) * part) : whole;
    } else if (op->opcode == Opcode::kConcatenate && !IsStack(*op)) {
      for (const Instruction* operand : op->operands) bytes += (*this)(operand);
    } else {
      for (const Instruction* operand : op->operands) bytes = std::max(bytes, (*this)(operand));
    }
    return known_[op] = bytes;
  }

 private:
  absl::flat_hash_map<const Instruction*, int64_t> known_;
};

// The way from a weight to the largest array behind it.
struct Descent {
  StoredWeight end;
  bool is_exact = true;
  // Of the last stack on the way.
  int64_t stacked = 1;
  uint64_t stacked_by = 0;
};

Descent Descend(ExprPool& pool, const Instruction& weights, Index index) {
  Descent descent;
  const auto read = [&](const Instruction& /*array*/, const Index& /*at*/, int64_t max) {
    descent.is_exact = false;
    return pool.Variable({.max = max});
  };
  SourceBytes source_bytes;
  const Instruction* op = &weights;
  while (!op->operands.empty() && op->rank() > 0) {
    if (IsTableLookup(*op)) {
      const int64_t vector_axis = op->get<hlo::Indexing>().index_vector_dim;
      op = op->operand(1);
      if (vector_axis < op->rank()) index.insert(index.begin() + vector_axis, pool.Constant(0));
    } else if (IsView(*op)) {
      index = ViewedIndex(pool, *op, index, read);
      op = op->operand(0);
    } else if (op->opcode == Opcode::kConcatenate) {
      descent.is_exact &= IsStack(*op);
      if (IsStack(*op)) {
        descent.stacked = std::ssize(op->operands);
        descent.stacked_by = index[op->number()].facts().levels;
      }
      op = op->operand(0);
    } else {
      op = *std::ranges::max_element(op->operands, {}, std::ref(source_bytes));
    }
    for (int64_t axis = 0; axis < op->rank(); ++axis) {
      if (op->dims()[axis] == 1) index[axis] = pool.Constant(0);
    }
  }
  descent.is_exact &= op->opcode == Opcode::kParameter && op->rank() > 0;
  descent.end = {op, std::move(index)};
  return descent;
}

}  // namespace

bool IsTableLookup(const Instruction& op) {
  constexpr int64_t kMaxEntries = 256;
  return op.opcode == Opcode::kGather && op.operand(0)->rank() == 1 &&
         op.operand(0)->dims()[0] <= kMaxEntries && op.get<hlo::Indexing>().window_dims.empty() &&
         op.get<hlo::Indexing>().index_map.size() == 1;
}

WeightLayout LayoutOfWeights(const Instruction& weights) {
  ExprPool pool;
  const Descent descent =
      Descend(pool, weights,
              {pool.Variable({.max = weights.dims()[0] - 1, .levels = kByChannel}),
               pool.Variable({.max = weights.dims()[1] - 1, .levels = kByDepth})});
  WeightLayout layout = {
      .bits = std::max<int64_t>(8 * SourceBytes()(&weights) / ElementCount(weights), 1)};
  auto [source, index] = descent.end;
  if (source->rank() == 0) return layout;
  while (index.size() > 1 && index.back().is_constant()) index.pop_back();
  layout.along_depth = (index.back().facts().levels & kByDepth) != 0;
  if (descent.stacked_by == (layout.along_depth ? kByDepth : kByChannel) &&
      (descent.stacked == 2 || descent.stacked == 4)) {
    layout.phases = descent.stacked;
  }
  const ElementType type = source->type();
  layout.is_quantised = layout.bits >= 2 && layout.bits <= 8 &&
                        (IsInteger(type) || (IsFloat(type) && ByteWidth(type) == 1));
  return layout;
}

std::optional<StoredWeight> PlaceOfWeight(const Instruction& weights, const Index& index) {
  const Descent descent = Descend(index[0].pool(), weights, index);
  return descent.is_exact ? std::optional(descent.end) : std::nullopt;
}

}  // namespace tensord::compiler
