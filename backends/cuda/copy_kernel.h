// Several small copies in one launch. In a graph, even one is faster as a kernel than as a copy.
#pragma once

#include <absl/status/statusor.h>

#include <span>

#include "backends/gpu/driver.h"

namespace tensord::backends {

class CopyKernel {
 public:
  // `overlaps` is as Target::overlaps_kernels.
  static absl::StatusOr<CopyKernel> Load(Driver& driver, bool overlaps);

  // As Driver::CopyAll.
  absl::Status Run(Driver& driver, std::span<const SmallCopy> copies, Stream stream) const;

 private:
  Owned<OpaqueModule> module_;
  OpaqueFunction* function_ = nullptr;
  bool overlaps_ = false;
};

}  // namespace tensord::backends
