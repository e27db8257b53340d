// What the CPU and the GPUs have in common.
#pragma once

#include <memory>
#include <utility>

#include "backends/device.h"
#include "backends/runtime/lowering.h"
#include "backends/runtime/memory_pool.h"

namespace tensord::backends {

// A back end derives from this to keep its code alive.
struct LoweredProgram : Program {
  int64_t scratch_bytes() const override;
  int64_t workspace_offset() const;

  std::shared_ptr<const Plan> plan;
  Lowered lowered;
  std::unique_ptr<Memory> constants;  // Null if there are none.
};

class PooledDevice : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<Target> target() const override { return target_; }
  absl::StatusOr<std::unique_ptr<Memory>> Allocate(int64_t bytes, MemoryAccount* account,
                                                   QuotaCheck check = QuotaCheck::kNew) override {
    return pool_.Allocate(bytes, account, check);
  }
  int64_t memory_used_bytes() const override { return pool_.used_bytes(); }
  int64_t memory_peak_bytes() const override { return pool_.peak_bytes(); }
  void CountOthersUse(int64_t bytes) override { pool_.CountOthersUse(bytes); }
  void Trim() override { pool_.Trim(); }
  void TrimUnused() override { pool_.TrimUnused(); }
  absl::StatusOr<Loaded> Load(std::shared_ptr<const Plan> plan, MemoryAccount* account) final;

 protected:
  // Fills in the parts of `info` that follow from the target.
  PooledDevice(DeviceInfo info, Target target, std::unique_ptr<BlockSource> source);

  const Target& own_target() const { return target_; }

  // Given a program with `plan` and `lowered` set, uploads its constants or reports refusals.
  absl::StatusOr<Loaded> FinishLoading(std::unique_ptr<LoweredProgram> program,
                                       MemoryAccount* account);
  static Bindings Bind(const LoweredProgram& program, const ExecutionBuffers& buffers);
  // Aliased arguments that were not donated must be copied into their results before the first
  // step. This issues the copies if they are small, and returns the others for the Walker.
  absl::StatusOr<Sequence> CopyAliasedArguments(const LoweredProgram& program,
                                                const ExecutionBuffers& buffers);

  // Load, except that it may throw std::bad_alloc.
  virtual absl::StatusOr<Loaded> LoadPlan(std::shared_ptr<const Plan> plan,
                                          MemoryAccount* account) = 0;
  virtual MaybeOperation PrepareCopy(const CopyStep& step) const = 0;

 private:
  DeviceInfo info_;
  Target target_;
  MemoryPool pool_;
};

}  // namespace tensord::backends
