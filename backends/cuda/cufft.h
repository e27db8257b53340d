#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "backends/cuda/cuda_driver.h"
#include "backends/runtime/lowering.h"

namespace tensord::backends {

// cuFFT on one GPU. Thread-safe; it must outlive its operations.
class Cufft {
 public:
  static absl::StatusOr<std::unique_ptr<Cufft>> Open(CudaDriver& driver, const CudaProperties& gpu);

  virtual ~Cufft() = default;
  virtual std::string version() const = 0;
  virtual MaybeOperation Prepare(const RoutineStep& step) = 0;
};

}  // namespace tensord::backends
