#include "compiler/fusion/recomputation.h"

#include <algorithm>

#include "compiler/index/op_facts.h"

namespace tensord::compiler {
namespace {

using hlo::Instruction;
using hlo::Opcode;

// A cheap op may be computed this often rather than stored and loaded.
constexpr double kMaxRecomputation = 4;
// Fewer evaluations than this cost less than another kernel.
constexpr double kNegligibleEvaluations = 2048;
constexpr double kNegligibleGpuEvaluations = 16384;
constexpr double kMaxExtraBytes = 1.25;
constexpr int kMaxIndexOnlyWork = 8;
// A GPU does about this much arithmetic in the time that it takes to move an element.
constexpr int kMaxGpuWork = 32;
// So does a CPU, where an array is too large for its caches.
constexpr int kMaxCpuWork = 12;
constexpr int64_t kCpuCachedBytes = int64_t{4} << 20;
constexpr int kCostlyOpWork = 9;
constexpr int kMaxGpuPadReads = 6;
constexpr int kMaxGpuEdgeReads = 50;  // Where edges cost only a select for each load.
constexpr size_t kMaxSources = 4;

bool IsWidening(const Instruction& op) {
  return op.opcode == Opcode::kConvert && ByteWidth(op.type()) >= ByteWidth(op.operand(0)->type());
}

bool PassesOn(const Instruction& op) { return Has(op.opcode, hlo::kReindexes) || IsWidening(op); }

// The size of the array behind its reindexing and widening.
int64_t DirectBytes(const Instruction* op) {
  int64_t bytes = op->shape.byte_size();
  for (int depth = 0; depth < 16 && PassesOn(*op); ++depth) {
    op = op->operand(0);
    bytes = std::min(bytes, op->shape.byte_size());
  }
  return bytes;
}

bool PadsOuterEdges(const Instruction& pad) {
  const auto& padding = pad.get<hlo::Padding>();
  return pad.rank() > 1 && pad.dims().back() == pad.operand(0)->dims().back() &&
         padding.low.back() == 0 && std::ranges::max(padding.interior) == 0;
}

// A gather that takes each long row of its source many times, as the edges of a graph take nodes.
bool RepeatsRows(const Instruction& op) {
  if (op.opcode != Opcode::kGather || op.rank() < 2) return false;
  const Dims& sizes = op.get<hlo::Indexing>().slice_sizes;
  return !sizes.empty() && sizes.back() >= 16 &&
         ElementCount(op) >= 4 * ElementCount(*op.operand(0));
}

bool IsNoLarger(int64_t bytes, int64_t limit) {
  return static_cast<double>(bytes) <= kMaxExtraBytes * static_cast<double>(limit);
}

}  // namespace

void RecomputationCosts::Recipe::Add(Source source) {
  auto* known = std::ranges::find(sources, source.array, &Source::array);
  if (known == sources.end()) {
    sources.push_back(source);
  } else {
    known->bytes = std::min(known->bytes + source.bytes, source.array->shape.byte_size());
  }
}

int64_t RecomputationCosts::Recipe::Bytes() const {
  int64_t bytes = 0;
  for (const Source& source : sources) bytes += source.bytes;
  return bytes;
}

RecomputationCosts::RecomputationCosts(const hlo::Computation& computation, const Target& target)
    : on_gpu_(target.is_gpu()) {
  recipes_.reserve(computation.instructions.size());
  for (const auto& op : computation.instructions) {
    if (op->shape.is_array()) recipes_.emplace(op.get(), RecipeFor(*op));
  }
}

RecomputationCosts::Recipe RecomputationCosts::RecipeFor(const Instruction& op) const {
  if (op.opcode == Opcode::kIota || op.rank() == 0) return {};
  Recipe stored = {{{&op, op.shape.byte_size()}}};
  if (!PassesOn(op) && !Has(op.opcode, hlo::kElementwise)) return stored;

  Recipe recipe = {.work = PassesOn(op) ? 0 : Has(op.opcode, hlo::kCostly) ? kCostlyOpWork : 1};
  int64_t largest = op.shape.byte_size();
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (i > 0 && op.operands[i] == op.operands[i - 1]) continue;
    const Recipe& operand = recipes_.at(op.operands[i]);
    // What comes before a broadcast is computed for fewer elements, or stored.
    const bool shrinks = op.opcode == Opcode::kBroadcast && !operand.sources.empty();
    if (shrinks) return {{{op.operand(0), op.operand(0)->shape.byte_size()}}};
    recipe.work += operand.work;
    for (Source source : operand.sources) {
      source.bytes = std::min(source.bytes, ElementCount(op) * ByteWidth(source.array->type()));
      largest = std::max(largest, source.bytes);
      recipe.Add(source);
    }
  }
  const bool cheap = recipe.work <= kMaxGpuWork && recipe.sources.size() <= kMaxSources;
  return cheap && IsNoLarger(recipe.Bytes(), largest) ? recipe : stored;
}

bool RecomputationCosts::IsWorthRecomputing(const Instruction& op, double evaluations) const {
  const auto elements = static_cast<double>(ElementCount(op));
  if (evaluations <= elements * 1.01) return true;
  if (IsLoopReduce(op)) return false;
  if (PassesOn(op) || op.opcode == Opcode::kIota || op.opcode == Opcode::kDynamicSlice ||
      evaluations <= (on_gpu_ ? kNegligibleGpuEvaluations : kNegligibleEvaluations)) {
    return true;
  }
  if (RepeatsRows(op)) return evaluations <= elements * kMaxRecomputation;
  if (op.opcode == Opcode::kPad) {
    if (!on_gpu_) return evaluations <= elements * 2;
    return evaluations <= elements * (PadsOuterEdges(op) ? kMaxGpuEdgeReads : kMaxGpuPadReads);
  }
  if (!Has(op.opcode, hlo::kElementwise)) return false;
  const auto is_index_only = [](const Recipe& recipe) {
    return recipe.sources.empty() && recipe.work <= kMaxIndexOnlyWork;
  };
  const Recipe& recipe = recipes_.at(&op);
  if (is_index_only(recipe)) return true;
  if (evaluations > elements * kMaxRecomputation) return false;

  // It must read no more than its stored result would be.
  const int64_t size = op.shape.byte_size();
  const bool is_own_source = !recipe.sources.empty() && recipe.sources[0].array == &op;
  const bool is_fast_enough = on_gpu_ || (size > kCpuCachedBytes && recipe.work <= kMaxCpuWork &&
                                          evaluations <= 2 * elements);
  if (is_fast_enough && !is_own_source && IsNoLarger(recipe.Bytes(), size)) return true;
  int64_t bytes = 0;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const bool repeated = i > 0 && op.operands[i] == op.operands[i - 1];
    if (!is_index_only(recipes_.at(op.operands[i])) && !repeated)
      bytes += DirectBytes(op.operands[i]);
  }
  return !Has(op.opcode, hlo::kCostly) && IsNoLarger(bytes, size);
}

}  // namespace tensord::compiler
