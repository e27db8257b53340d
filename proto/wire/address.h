// Where a daemon listens.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace tensord::wire {

struct Address {
  // HOST:PORT or [IPV6]:PORT, either after an optional tls://, or unix:PATH.
  static absl::StatusOr<Address> Parse(std::string_view text);

  bool is_unix() const { return !path.empty(); }
  // Whether only this machine can be at the other end.
  bool is_local() const;
  // The form that Parse takes.
  std::string ToString() const;
  std::string HostAndPort() const;
  // The form that gRPC takes.
  std::string ToUri() const;

  std::string host;  // Without brackets.
  int port = 0;
  std::string path;
  bool tls = false;
};

}  // namespace tensord::wire
