#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "backends/cuda/cuda_driver.h"
#include "backends/runtime/lowering.h"

namespace tensord::backends {

// cuSOLVER, with cuBLAS, on one GPU. Thread-safe; it must outlive its operations.
class Cusolver {
 public:
  static absl::StatusOr<std::unique_ptr<Cusolver>> Open(CudaDriver& driver,
                                                        const CudaProperties& gpu);

  virtual ~Cusolver() = default;
  virtual std::string version() const = 0;
  virtual MaybeOperation Prepare(const RoutineStep& step, const Target& target) = 0;
};

}  // namespace tensord::backends
