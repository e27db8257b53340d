// Kernels -> object code. No LLVM header is seen outside this folder.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <map>
#include <variant>
#include <vector>

#include "compiler/fusion/analysis.h"
#include "compiler/job.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

// Its buffers are the computation's parameters, then its results.
struct FusionKernel {
  const hlo::Computation* computation = nullptr;
  const KernelAnalysis* analysis = nullptr;
  Dims overwritten;  // For each result, the parameter whose memory it takes, or -1.
};

// One launch of a GPU's sort of long rows. The three stages order u64[rows, length] by one digit.
// The buffers of each are the keys, their destination, the counts, and the digit's shift as an s64.
struct RadixPass {
  enum class Stage : uint8_t { kCount, kSum, kMove };

  int64_t rows = 0;
  int64_t length = 0;
  Stage stage = Stage::kCount;
};

inline constexpr int kRadixBits = 8;
// The few counts of a short row are summed by each block that moves keys, which spares a launch.
bool HasSumStage(const RadixPass& pass);
int64_t RadixCountBytes(const RadixPass& pass);

// One kernel, or independent ones that a GPU runs in one launch. Its buffers are those of each in
// turn.
using KernelGroup = std::vector<FusionKernel>;

// True for those whose threads do not cooperate. They all have blocks of one size.
bool CanJoinGroup(const KernelAnalysis& kernel);

// Passes of a CPU's loop of kernels, copies and conditionals. After `buffers` it takes an s64: how
// many to make, at least one. It stops early once the loop's condition is false.
struct LoopKernel {
  WhileStep loop;
  std::map<int32_t, KernelGroup> kernels;  // Those that the loop's steps name.
  std::vector<Slice> buffers;              // Each that they name, once.
  double nanoseconds = 0;
};

// An instruction for which IsTileKernel holds, or a GPU's `ragged-gemm`. Its buffers are
// the operands, then the results.
struct TileKernel {
  const hlo::Instruction* op = nullptr;
  bool use_wgmma = false;
};

// As if no tile were hidden.
double TileKernelFlops(const hlo::Instruction& op);
// Whether code for this target may use Hopper's instructions for tensor cores.
bool HasWgmma(const Target& target);

using KernelSource = std::variant<KernelGroup, RadixPass, LoopKernel, TileKernel>;

// Fills Plan::kernels, in the order of `sources`, and Plan::code.
absl::Status GenerateCode(const std::vector<KernelSource>& sources, const Job& job, Plan& plan);

}  // namespace tensord::compiler
