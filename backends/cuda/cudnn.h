#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "backends/cuda/cuda_driver.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// cuDNN 9 on one GPU. Thread-safe; it must outlive its plans.
class Cudnn {
 public:
  static absl::StatusOr<std::unique_ptr<Cudnn>> Open(CudaDriver& driver, const CudaProperties& gpu);

  virtual ~Cudnn() = default;
  virtual std::string version() const = 0;
  // As VendorLibraries::Propose.
  virtual LibraryPlans Propose(const ConvolutionStep& step, const PlanRequest& request) = 0;
  virtual LibraryPlans Propose(const AttentionStep& step, const PlanRequest& request) = 0;
};

}  // namespace tensord::backends
