#include "client/link/ssh_address.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "proto/wire/address.h"
#include "proto/wire/protocol.h"

namespace tensord::client {
namespace {

bool IsLoginName(std::string_view name) {
  return !name.empty() && name.front() != '-' && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-@").find(c) != std::string_view::npos;
  });
}

}  // namespace

absl::StatusOr<SshAddress> SshAddress::Parse(const std::string& text) {
  std::string rest = text.substr(kSshScheme.size());
  if (rest.ends_with('/')) rest.pop_back();
  SshAddress address;
  const size_t at = rest.rfind('@');
  if (at != std::string::npos) {
    address.user = rest.substr(0, at);
    rest.erase(0, at + 1);
  }
  const bool has_port = rest.find(':') != std::string::npos && !rest.ends_with(']');
  // With the scheme, a host may be called "unix".
  const auto place = wire::Address::Parse(absl::StrCat("tls://", rest, has_port ? "" : ":22"));
  if (!place.ok() || place->port == 0 || place->host.front() == '-' ||
      (at != std::string::npos && !IsLoginName(address.user))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "address ", wire::Quoted(text),
        ": expected ssh://[USER@]HOST[:PORT], with names of letters, digits, dots, underscores and "
        "inner hyphens; for any other, give the host an alias in ~/.ssh/config"));
  }
  address.host = place->host;
  if (has_port) address.port = std::to_string(place->port);
  return address;
}

}  // namespace tensord::client
