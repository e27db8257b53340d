// Walks from results to parameters. Each instruction sees the sites at which its users would
// evaluate it, and is computed at all of them, or stored by the first kernel that needs it, or
// stored by a new kernel.
#include "compiler/fusion/grouping.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>
#include <span>

#include "compiler/fusion/site.h"
#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"

namespace tensord::compiler {
namespace {

using hlo::Instruction;
using hlo::Opcode;

constexpr int kNever = std::numeric_limits<int>::max();
// These bound a kernel's code size, its arguments and its nesting.
constexpr int kMaxSitesInKernel = 400;
constexpr int kMaxSitesOfOneValue = 16;
constexpr int kMaxOutputs = 12;
constexpr int kMaxGuards = 3;
// A cheap op may be computed this often rather than stored and loaded.
constexpr double kMaxRecomputation = 4;
// Fewer evaluations than this cost less than another kernel.
constexpr double kNegligibleEvaluations = 2048;
constexpr int kMaxIndexOnlyOps = 8;
// The most that one thread or block should do for a row while others are idle.
constexpr int64_t kMaxSerialRow = 32768;
// The most that it may do for a row at all, since a task cannot be interrupted.
constexpr int64_t kMaxRow = int64_t{1} << 22;

bool IsGenerated(const Instruction& op) {
  switch (op.opcode) {
    case Opcode::kConcatenate:
    case Opcode::kDynamicSlice:
    case Opcode::kDynamicUpdateSlice:
    case Opcode::kGather:
    case Opcode::kIota:
    case Opcode::kPad:
    case Opcode::kReduce:
    case Opcode::kScatter:
      return true;
    case Opcode::kBitcastConvert:
      return !IsAlias(op);
    default:
      return Has(op.opcode, hlo::kElementwise) || Has(op.opcode, hlo::kReindexes);
  }
}

// Needs no kernel to be in memory, and costs nothing inside one.
bool IsTransparent(const Instruction& op) {
  return op.opcode == Opcode::kReshape ||
         (op.opcode == Opcode::kConstant && op.rank() == 0 && !IsComplex(op.type()));
}

bool IsWidening(const Instruction& op) {
  return op.opcode == Opcode::kConvert && ByteWidth(op.type()) >= ByteWidth(op.operand(0)->type());
}

bool IsLoopReduce(const Instruction& op) {
  return op.opcode == Opcode::kReduce && KindOfReduce(op) != ReduceKind::kUnrolled;
}

const Instruction* BehindAliases(const Instruction* op) {
  while (IsAlias(*op)) op = op->operand(0);
  return op;
}

class Grouper {
 public:
  Grouper(const hlo::Computation& computation, const Target& target, bool fuse)
      : computation_(computation), target_(target), fuse_(fuse) {}

  std::vector<Group> Run() {
    values_.reserve(computation_.instructions.size());
    for (const auto& op : computation_.instructions) Estimate(*op);
    const int count = static_cast<int>(computation_.instructions.size());
    NeedInMemory(*computation_.root, count);
    for (int position = count - 1; position >= 0; --position) {
      Decide(*computation_.instructions[position], position);
    }
    return {kernels_.begin(), kernels_.end()};
  }

 private:
  struct Value {
    std::vector<Site> sites;
    int needed_at = kNever;       // The position of the first step that wants it in memory.
    int64_t source_bytes = 0;     // Of the array behind its reindexing and widening.
    int index_only_ops = kNever;  // How many ops compute it, if it reads no array.
  };

  struct Kernel : Group {
    int position = 0;
    int sites = 0;
    // How many of its loops count rows, if it computes some values once for each row.
    int row_rank = -1;
    bool has_column_reduce = false;

    const Instruction& hero() const { return *outputs[0]; }
    Dims loops() const { return WithoutOnes(IterationDims(hero())); }
  };

  void Estimate(const Instruction& op) {
    Value value;
    if (op.shape.is_array()) value.source_bytes = op.shape.byte_size();
    const bool passes_on = Has(op.opcode, hlo::kReindexes) || IsWidening(op);
    if (passes_on) {
      value.source_bytes = std::min(value.source_bytes, values_[op.operand(0)].source_bytes);
    }
    if (op.opcode == Opcode::kIota || (op.shape.is_array() && op.rank() == 0)) {
      value.index_only_ops = 0;
    } else if (passes_on || (Has(op.opcode, hlo::kElementwise) && !Has(op.opcode, hlo::kCostly))) {
      int64_t ops = passes_on ? 0 : 1;
      for (const Instruction* operand : op.operands) ops += values_[operand].index_only_ops;
      if (ops <= kMaxIndexOnlyOps) value.index_only_ops = static_cast<int>(ops);
    }
    values_[&op] = std::move(value);
  }

  void NeedInMemory(const Instruction& op, int position) {
    int& needed_at = values_[&op].needed_at;
    needed_at = std::min(needed_at, position);
  }

  void Decide(Instruction& op, int position) {
    std::vector<Site> sites = std::move(values_[&op].sites);
    const int needed_at = values_[&op].needed_at;
    if (sites.empty() && needed_at == kNever) return;
    // Later kernels have lower numbers, so the earliest comes first.
    std::ranges::sort(sites, std::greater(), &Site::kernel);

    const bool of_reduce =
        op.opcode == Opcode::kGetTupleElement && op.operand(0)->opcode == Opcode::kReduce;
    if (IsTransparent(op) || of_reduce) {
      ComputeAt(op, sites);
      NeedOperands(op, needed_at);
    } else if (IsAlias(op) || op.opcode == Opcode::kGetTupleElement) {
      NeedOperands(
          op, sites.empty() ? needed_at : std::min(needed_at, kernels_[sites[0].kernel].position));
    } else if (!IsGenerated(op)) {
      NeedOperands(op, position);
    } else if (needed_at == kNever && CanComputeAt(op, sites)) {
      ComputeAt(op, sites);
    } else if (!StoreInFirstUser(op, sites, needed_at)) {
      StartKernel(op, position);
    }
  }

  void NeedOperands(const Instruction& op, int position) {
    for (const Instruction* operand : op.operands) NeedInMemory(*operand, position);
  }

  void ComputeAt(Instruction& op, std::span<const Site> sites) {
    for (const Site& site : sites) {
      Kernel& kernel = kernels_[site.kernel];
      if (kernel.members.empty() || kernel.members.back() != &op) kernel.members.push_back(&op);
      if (IsLoopReduce(op) && KindOfReduce(op) == ReduceKind::kRow) {
        kernel.row_rank = static_cast<int>(site.loops.size());
      } else if (IsLoopReduce(op)) {
        kernel.has_column_reduce = true;
      }
      ForEachOperandSite(pool_, op, site, [&](const Instruction& operand, Site at) {
        if (AddSite(values_[&operand].sites, std::move(at))) ++kernel.sites;
      });
    }
  }

  void StartKernel(Instruction& op, int position) {
    const int id = static_cast<int>(kernels_.size());
    kernels_.emplace_back().outputs = {&op};
    kernels_.back().position = position;
    for (int64_t i = 0; i < DestinationCount(op); ++i) NeedInMemory(*op.operand(i), position);
    const Site site = RootSite(pool_, id, IterationDims(op), IterationDims(op));
    ComputeAt(op, {&site, 1});
  }

  // Makes `op` a further output of the first kernel that uses it, which saves reading it back.
  bool StoreInFirstUser(Instruction& op, std::span<const Site> sites, int needed_at) {
    if (!fuse_ || sites.empty()) return false;
    const int id = sites[0].kernel;
    Kernel& kernel = kernels_[id];
    sites = sites.first(std::ranges::count(sites, id, &Site::kernel));
    if (needed_at <= kernel.position || UpdatesInPlace(kernel.hero()) || op.shape.is_tuple() ||
        std::ssize(kernel.outputs) >= kMaxOutputs || sites.size() != 1 ||
        !sites[0].Covers(pool_, op) || !CanComputeAt(op, sites)) {
      return false;
    }
    const Site& site = sites[0];
    if (site.reduce != nullptr && site.conditional) return false;
    if (site.reduce == nullptr && site.loops.size() < kernel.loops().size()) {
      if (!CanHaveRows(kernel, site)) return false;
      kernel.row_rank = static_cast<int>(site.loops.size());
    }
    kernel.outputs.push_back(&op);
    ComputeAt(op, sites);
    return true;
  }

  bool CanComputeAt(const Instruction& op, std::span<const Site> sites) {
    if (UpdatesInPlace(op)) return false;
    if (!fuse_ && op.opcode != Opcode::kBroadcast && op.opcode != Opcode::kWindows &&
        !IsOnlyReduced(op, sites)) {
      return false;
    }
    double evaluations = 0;
    for (size_t first = 0; first < sites.size();) {
      size_t end = first;
      while (end < sites.size() && sites[end].kernel == sites[first].kernel) {
        if (!FitsAt(op, sites[end])) return false;
        // A kernel has rows at one depth only.
        if (IsLoopReduce(op) && sites[end].loops.size() != sites[first].loops.size()) return false;
        evaluations += sites[end++].Evaluations();
      }
      const auto copies = static_cast<int64_t>(end - first);
      const int64_t added = copies * std::ssize(op.operands);
      // Arrays that are far larger than their sources must never be stored.
      const bool expands = op.opcode == Opcode::kBroadcast || op.opcode == Opcode::kWindows;
      if (!expands && (copies > kMaxSitesOfOneValue ||
                       kernels_[sites[first].kernel].sites + added > kMaxSitesInKernel)) {
        return false;
      }
      first = end;
    }
    return IsWorthRecomputing(op, evaluations);
  }

  // The products of a dot and the windows of a pooling are part of that op, even without fusion.
  static bool IsOnlyReduced(const Instruction& op, std::span<const Site> sites) {
    const bool of_views = std::ranges::any_of(op.operands, [](const Instruction* operand) {
      return operand->opcode == Opcode::kBroadcast || operand->opcode == Opcode::kWindows;
    });
    return of_views &&
           std::ranges::all_of(sites, [](const Site& s) { return s.reduce != nullptr; });
  }

  bool FitsAt(const Instruction& op, const Site& site) {
    const Kernel& kernel = kernels_[site.kernel];
    if (ReadsDestination(op, kernel.hero())) return false;
    const bool guards = op.opcode == Opcode::kPad || op.opcode == Opcode::kConcatenate ||
                        op.opcode == Opcode::kDynamicUpdateSlice;
    if (guards && site.guards >= kMaxGuards) return false;
    if (!IsLoopReduce(op)) return true;

    if (site.guards > 0 || site.reduce != nullptr || UpdatesInPlace(kernel.hero())) return false;
    if (KindOfReduce(op) == ReduceKind::kRow) return CanHaveRows(kernel, site);
    // Lanes must run along the reduction's own minor axis, and tiles along its other ones.
    const Dims loops = kernel.loops();
    return kernel.row_rank < 0 && site.loops.size() == loops.size() && site.Covers(pool_, op) &&
           std::ranges::all_of(site.index, &Expr::IsLinear);
  }

  // Such a read would force a copy of the whole destination.
  static bool ReadsDestination(const Instruction& op, const Instruction& hero) {
    for (int64_t i = 0; i < DestinationCount(hero); ++i) {
      const Instruction* destination = BehindAliases(hero.operand(i));
      if (destination->opcode == Opcode::kParameter) continue;  // It is copied in any case.
      for (const Instruction* operand : op.operands) {
        if (BehindAliases(operand) == destination) return true;
      }
    }
    return false;
  }

  // Whether the kernel can give each iteration of the site's loops to one thread or block.
  bool CanHaveRows(const Kernel& kernel, const Site& site) const {
    const int rank = static_cast<int>(site.loops.size());
    if (kernel.row_rank >= 0) return kernel.row_rank == rank;
    const int64_t rows = Product(site.loops);
    const int64_t row = Product(kernel.loops()) / rows;
    return !kernel.has_column_reduce && row <= kMaxRow &&
           (row <= kMaxSerialRow || rows >= int64_t{2} * target_.compute_units);
  }

  bool IsWorthRecomputing(const Instruction& op, double evaluations) {
    const auto elements = static_cast<double>(ElementCount(op));
    if (evaluations <= elements * 1.01) return true;
    if (IsLoopReduce(op)) return false;
    if (Has(op.opcode, hlo::kReindexes) || IsWidening(op) || op.opcode == Opcode::kIota ||
        op.opcode == Opcode::kDynamicSlice || evaluations <= kNegligibleEvaluations) {
      return true;
    }
    if (!Has(op.opcode, hlo::kElementwise) || Has(op.opcode, hlo::kCostly)) return false;
    if (values_[&op].index_only_ops != kNever) return true;
    // It must read no more than its stored result would be.
    int64_t bytes = 0;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Value& operand = values_[op.operands[i]];
      const bool repeated = i > 0 && op.operands[i] == op.operands[i - 1];
      if (operand.index_only_ops == kNever && !repeated) bytes += operand.source_bytes;
    }
    return evaluations <= elements * kMaxRecomputation &&
           static_cast<double>(bytes) <= 1.25 * static_cast<double>(op.shape.byte_size());
  }

  const hlo::Computation& computation_;
  const Target& target_;
  bool fuse_;
  ExprPool pool_;
  absl::flat_hash_map<const Instruction*, Value> values_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::vector<Group> GroupIntoKernels(const hlo::Computation& computation, const Target& target,
                                    bool fuse) {
  return Grouper(computation, target, fuse).Run();
}

}  // namespace tensord::compiler
