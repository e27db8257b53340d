// Where a daemon listens.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace tensord::wire {

struct Address {
  // HOST:PORT, [IPV6]:PORT or unix:PATH.
  static absl::StatusOr<Address> Parse(std::string_view text);

  bool is_unix() const { return !path.empty(); }
  // The form that Parse takes.
  std::string ToString() const;
  // The form that gRPC takes.
  std::string ToUri() const;

  std::string host;  // Without brackets.
  int port = 0;
  std::string path;
};

}  // namespace tensord::wire
