#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/deciding_graphs.h"
#include "backends/gpu/launches.h"
#include "backends/gpu/timeline.h"
#include "backends/runtime/pooled_device.h"

namespace tensord::backends {

using GpuCustomKernels = absl::flat_hash_map<std::string, OpaqueFunction*>;

// The parts of a device that loading needs.
struct GpuLoadContext {
  Device& device;
  const Target& target;
  Timeline& timeline;
  VendorLibraries* libraries;  // May be null.
  const GpuCustomKernels& custom_kernels;
  Stream capture_stream;            // Null if graphs are not used.
  DecidingGraphs* deciding_graphs;  // May be null.
  MemoryAccount* account;
};

class GpuProgram final : public LoweredProgram {
 public:
  static absl::StatusOr<std::unique_ptr<GpuProgram>> Load(std::shared_ptr<const Plan> plan,
                                                          const GpuLoadContext& context);
  explicit GpuProgram(Timeline& timeline) : timeline_(timeline) {}
  // Waits until the GPU is done with the code.
  ~GpuProgram() override;

  void NoteUse(int64_t tick) { last_use_ = tick; }
  // The sequence as it was before its launches were joined into graphs.
  const Sequence& single_steps() const { return single_steps_; }

 private:
  // Loads the modules and builds the libraries' plans, all at once.
  absl::Status Build(const GpuLoadContext& context);
  MaybeOperation Prepare(const Step& step, const GpuLoadContext& context);

  Timeline& timeline_;
  std::atomic<int64_t> last_use_ = 0;
  std::vector<Owned<OpaqueModule>> modules_;
  Sequence single_steps_;
  // By LibraryKey. The first is the chosen one; with none, the step is refused.
  absl::flat_hash_map<std::string, LibraryPlans> library_plans_;
};

}  // namespace tensord::backends
