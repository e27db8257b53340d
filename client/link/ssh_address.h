// The address ssh://[USER@]HOST[:PORT].
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace tensord::client {

inline constexpr std::string_view kSshScheme = "ssh://";

// No part can be taken for an option, or means anything to a shell: ssh hands them to one in a
// ProxyCommand.
struct SshAddress {
  static absl::StatusOr<SshAddress> Parse(const std::string& text);

  std::string host;  // Without brackets.
  // If these are empty, the user's ssh configuration decides.
  std::string user;
  std::string port;
};

}  // namespace tensord::client
