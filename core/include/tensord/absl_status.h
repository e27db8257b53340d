// Optional: converts between tensord's errors and those of your own copy of Abseil.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string>
#include <utility>

#include "tensord/status.h"

namespace tensord {

inline absl::Status ToAbsl(const Status& status) {
  return {static_cast<absl::StatusCode>(status.code()), status.message()};
}

template <typename T>
absl::StatusOr<T> ToAbsl(Result<T> result) {
  if (!result.ok()) return ToAbsl(result.status());
  return *std::move(result);
}

inline Status FromAbsl(const absl::Status& status) {
  return {static_cast<StatusCode>(status.code()), std::string(status.message())};
}

template <typename T>
Result<T> FromAbsl(absl::StatusOr<T> result) {
  if (!result.ok()) return FromAbsl(result.status());
  return *std::move(result);
}

}  // namespace tensord
