#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "backends/cuda/cuda_driver.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// cuBLASLt on one GPU. Thread-safe; it must outlive its plans.
class CublasLt {
 public:
  static absl::StatusOr<std::unique_ptr<CublasLt>> Open(CudaDriver& driver,
                                                        const CudaProperties& gpu);

  virtual ~CublasLt() = default;
  virtual std::string version() const = 0;
  // As VendorLibraries::Propose.
  virtual LibraryPlans Propose(const GemmStep& step, const PlanRequest& request) = 0;
};

}  // namespace tensord::backends
