// The CPU back end's use of LLVM: naming the host, and linking objects into this process.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "core/plan/target.h"

namespace tensord::backends {

// With the architecture, the features and the vector size set.
Target HostInstructionSet();

class NativeCode {
 public:
  // Takes ELF relocatable objects. Of the process they see only what RuntimeSymbol finds.
  static absl::StatusOr<std::unique_ptr<NativeCode>> Link(const std::vector<std::string>& objects);

  virtual ~NativeCode() = default;
  // Null if no object defines it.
  virtual void* Find(const std::string& symbol) const = 0;
};

}  // namespace tensord::backends
