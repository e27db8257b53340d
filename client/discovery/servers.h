// From what the user wrote as an address to the servers that it means, each with its own secrets.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "client/link/endpoint.h"
#include "tensord/client.h"

namespace tensord::settings {
class Profile;
}

namespace tensord::client {

// The name of an endpoint that has no address until its private daemon has been started.
inline constexpr char kLocalAddress[] = "local";

// The option, else the environment variable, else the fallback.
std::string Setting(const std::string& option, const char* variable,
                    const std::string& fallback = "");

// In the order of the list. The endpoints have no transport yet.
absl::StatusOr<std::vector<Endpoint>> FindServers(const ClientOptions& options);

// Fails if a client would not use it, and otherwise gives its host. Contacts nobody.
absl::StatusOr<std::string> CheckProfile(const settings::Profile& profile);

}  // namespace tensord::client
