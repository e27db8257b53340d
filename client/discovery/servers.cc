#include "client/discovery/servers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "client/discovery/profiles.h"
#include "client/link/ssh_transport.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::client {
namespace {

constexpr std::string_view kPoolScheme = "pool:";

// A host that is merely called "pool" has only a port after its colon.
bool IsPool(const std::string& address) {
  return address.starts_with(kPoolScheme) &&
         address.find(':', kPoolScheme.size()) != std::string::npos;
}

absl::Status CheckSecrets(const settings::Profile& profile, const wire::Address& address,
                          bool is_encrypted) {
  if (!std::ranges::all_of(profile.token(), absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("a token holds only printable ASCII, and no spaces");
  }
  if (profile.certificate().empty() != profile.key().empty()) {
    return absl::InvalidArgumentError("a client certificate and its key must be given together");
  }
  if (profile.token().empty() || is_encrypted || address.is_local()) return {};
  return absl::FailedPreconditionError(
      absl::StrCat("the token would travel to ", address.ToString(), " in clear text; use tls://",
                   address.ToString(), ", or unset TENSORD_TOKEN if that server needs none"));
}

// For a pool, the address holds the pool's name.
absl::StatusOr<Endpoint> EndpointOf(const settings::Profile& profile) {
  const bool pool = IsPool(profile.address());
  Endpoint endpoint{.name = profile.address()};
  const bool ssh = endpoint.name.starts_with(kSshScheme);
  if (ssh) {
    TD_ASSIGN_OR_RETURN(SshAddress address, SshAddress::Parse(endpoint.name));
    endpoint.address.host = address.host;
    endpoint.transport = MakeSshTransport(std::move(address));
  } else {
    TD_ASSIGN_OR_RETURN(endpoint.address,
                        wire::Address::Parse(endpoint.name.substr(pool ? kPoolScheme.size() : 0)));
    endpoint.address.tls |= pool && !profile.ca().empty();
  }
  TD_RETURN_IF_ERROR(
      CheckSecrets(profile, endpoint.address, /*is_encrypted=*/ssh || endpoint.address.tls));
  endpoint.options = {.token = profile.token(),
                      .authority = profile.ca(),
                      .certificate = profile.certificate(),
                      .key = profile.key()};
  return endpoint;
}

absl::Status AddServers(const settings::Profile& profile, std::vector<Endpoint>& servers) {
  TD_ASSIGN_OR_RETURN(Endpoint endpoint, EndpointOf(profile));
  if (!IsPool(profile.address())) {
    servers.push_back(std::move(endpoint));
    return {};
  }
  endpoint.options.server_name = endpoint.address.host;
  TD_ASSIGN_OR_RETURN(const auto hosts, HostsBehind(endpoint.address.host));
  for (const std::string& host : hosts) {
    endpoint.address.host = host;
    endpoint.name = endpoint.address.ToString();
    endpoint.member =
        std::make_shared<PoolMember>(endpoint.options.server_name, hosts.size(), host);
    servers.push_back(endpoint);
  }
  return {};
}

absl::StatusOr<settings::Profile> ProfileFor(const std::string& item,
                                             const Credentials& credentials) {
  if (item.find(':') != std::string::npos) return MakeProfile(item, credentials);
  absl::StatusOr<settings::Profile> profile = LoadProfile(item);
  if (profile.ok() ||
      (settings::CheckName("profile", item).ok() && !absl::IsNotFound(profile.status()))) {
    return profile;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("address ", wire::Quoted(item),
                   ": expected HOST:PORT, ssh://HOST, tls://HOST:PORT, unix:PATH, local or the "
                   "name of a profile, but ",
                   profile.status().message()));
}

// Credentials that do not say whose they are go only to a server that stands alone.
absl::StatusOr<Credentials> LooseCredentials(Credentials given, size_t server_count) {
  if (server_count == 1) {
    given.token = Setting(given.token, "TENSORD_TOKEN");
    given.ca_file = Setting(given.ca_file, "TENSORD_CA_FILE");
  } else if (!(given.token + given.ca_file + given.certificate_file + given.key_file).empty()) {
    return absl::InvalidArgumentError(
        "credentials serve a single server; give each of several servers a profile");
  }
  return given;
}

}  // namespace

std::string Setting(const std::string& option, const char* variable, const std::string& fallback) {
  if (!option.empty()) return option;
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : fallback;
}

absl::StatusOr<std::vector<Endpoint>> FindServers(const ClientOptions& options) {
  const std::vector<std::string> items =
      absl::StrSplit(Setting(options.address, "TENSORD_ADDRESS", wire::kDefaultAddress), ',');
  TD_ASSIGN_OR_RETURN(const Credentials credentials,
                      LooseCredentials(options.credentials, items.size()));
  std::vector<Endpoint> servers;
  for (std::string item : items) {
    absl::StripAsciiWhitespace(&item);
    if (item == kLocalAddress) {
      servers.push_back({.name = item});
      continue;
    }
    TD_ASSIGN_OR_RETURN(const settings::Profile profile, ProfileFor(item, credentials));
    TD_RETURN_IF_ERROR(AddServers(profile, servers));
  }
  for (Endpoint& server : servers) {
    server.connect_timeout = options.connect_timeout;
    server.options.stall_timeout = options.stall_timeout;
    // A proxy is another machine, and must not see a token.
    server.options.use_proxy =
        options.use_proxy && (server.address.tls || server.options.token.empty());
  }
  return servers;
}

absl::StatusOr<std::string> CheckProfile(const settings::Profile& profile) {
  TD_ASSIGN_OR_RETURN(const Endpoint endpoint, EndpointOf(profile));
  return endpoint.address.host;
}

}  // namespace tensord::client
