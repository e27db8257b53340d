#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>

#include "backends/gpu/driver.h"

namespace tensord::backends {

struct HipProperties {
  std::string model;
  std::string architecture;  // "gfx90a", without features such as ":xnack-".
  int compute_units = 0;
  int runtime_version = 0;  // 60241134 for 6.2.41134.
};

class HipDriver : public Driver {
 public:
  // Opens HIP's library the first time. No GPU is an error.
  static absl::StatusOr<int> CountGpus();
  static absl::StatusOr<HipProperties> Describe(int index);
  static absl::StatusOr<std::shared_ptr<HipDriver>> Open(int index);

  virtual absl::StatusOr<int64_t> FreeBytes() = 0;
};

}  // namespace tensord::backends
