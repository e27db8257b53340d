#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/runtime/operation.h"

namespace tensord::backends {

// The addresses of one item of a batch, in the order of ArraysOf.
using RoutineAddresses = absl::InlinedVector<std::byte*, 6>;

// A RoutineStep, cut into parts between the items of its batch.
class RoutineOperation : public Operation {
 public:
  explicit RoutineOperation(const RoutineStep& step) : step_(step) {
    for (const RoutineArray& array : ArraysOf(step.routine))
      item_bytes_.push_back(array.item_bytes());
  }

 protected:
  const Routine& routine() const { return step_.routine; }
  const std::vector<int64_t>& item_bytes() const { return item_bytes_; }
  bool is_long() const { return partition().is_long(); }

  RoutineAddresses AddressesOf(const Bindings& bindings, int64_t item) const {
    RoutineAddresses addresses;
    for (size_t i = 0; i < item_bytes_.size(); ++i) {
      addresses.push_back(bindings.At(step_.arrays[i]) + item * item_bytes_[i]);
    }
    return addresses;
  }

 private:
  const RoutineStep& step_;
  std::vector<int64_t> item_bytes_;
};

}  // namespace tensord::backends
