// Kernels -> object code. No LLVM header is seen outside this folder.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <variant>
#include <vector>

#include "compiler/compiler.h"
#include "compiler/fusion/analysis.h"
#include "core/plan.h"

namespace tensord::compiler {

// Its buffers are the computation's parameters, then its results.
struct FusionKernel {
  const hlo::Computation* computation = nullptr;
  const KernelAnalysis* analysis = nullptr;
  Dims overwritten;  // For each result, the parameter whose memory it takes, or -1.
};

// One launch of a GPU's sort. Its one buffer is u64[rows, length].
struct SortPass {
  enum class Kind : uint8_t { kSortTiles, kMirror, kStep, kFinishTiles };

  Kind kind = Kind::kSortTiles;
  int64_t rows = 0;
  int64_t length = 0;
  int bit = 0;  // Of the distance between the keys that kMirror and kStep compare.
};

// The launches that sort each row in place. Requires length > 1.
std::vector<SortPass> SortPasses(int64_t rows, int64_t length);

using KernelSource = std::variant<FusionKernel, SortPass>;

// Fills Plan::kernels, in the order of `sources`, and Plan::code.
absl::Status GenerateCode(const std::vector<KernelSource>& sources, const Job& job, Plan& plan);

}  // namespace tensord::compiler
