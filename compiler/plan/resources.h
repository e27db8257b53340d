// What the steps of all computations draw on: scratch buffers, constants and kernels.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/codegen/codegen.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

class Resources {
 public:
  // Equal fused computations share one of these.
  struct Fused {
    const hlo::Computation* computation;
    KernelAnalysis analysis;
    absl::flat_hash_map<Dims, int32_t> kernels;  // By what they overwrite.

    // True if the kernel reads this input only where it is about to write this output.
    bool MayOverwrite(int64_t output, int64_t input) const;
  };

  // Its index is the buffer's number, until PlaceInArena.
  Slice NewScratch(int64_t bytes);
  Slice Constant(const hlo::Instruction& constant);
  Slice Number(int64_t value);  // A constant s64.
  Fused& Analyze(const hlo::Computation& fused);
  int32_t KernelFor(Fused& fused, const Dims& overwritten);
  int32_t KernelFor(const RadixPass& pass);
  int32_t KernelFor(const TileKernel& kernel);

  const std::vector<int64_t>& scratch_sizes() const { return scratch_sizes_; }
  const std::vector<KernelSource>& kernels() const { return kernels_; }
  std::string TakeConstants() { return std::move(constants_); }

 private:
  Slice NewConstant(std::span<const std::byte> bytes);

  std::vector<int64_t> scratch_sizes_;
  std::string constants_;
  absl::flat_hash_map<const hlo::Instruction*, Slice> constant_slices_;
  std::vector<KernelSource> kernels_;
  absl::flat_hash_map<std::string, std::unique_ptr<Fused>> fused_;  // By their text.
  absl::flat_hash_map<const hlo::Computation*, Fused*> analyzed_;
  absl::flat_hash_map<Dims, int32_t> sort_kernels_;
  absl::flat_hash_map<std::string, std::vector<int32_t>> tile_kernels_;  // By their text.
};

}  // namespace tensord::compiler
