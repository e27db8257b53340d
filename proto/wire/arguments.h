// Checks an execution's arguments. The client does so to fail at once, and the daemon because it
// trusts no client.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <string>
#include <vector>

#include "tensord/shape.h"
#include "tensord/v1/tensord.pb.h"

namespace tensord::wire {

struct ArgumentChecker {
  absl::Status CheckCount(size_t count) const;
  // Any layout will do.
  absl::Status CheckShape(size_t index, const Shape& shape) const;
  // Each donated argument must exist, and be passed only once.
  absl::Status CheckDonations(const v1::ExecuteRequest& request) const;

  absl::Status WrongDevice(size_t index, const std::string& expected,
                           const std::string& actual) const;
  absl::Status Refuse(size_t index, const std::string& cause) const;

  const std::string& program_name;
  const std::vector<Shape>& parameters;  // The leaves.
};

}  // namespace tensord::wire
