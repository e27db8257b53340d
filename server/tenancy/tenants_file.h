// Who may use the daemon, and how much of it.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "server/session/tenant_settings.h"

namespace tensord::settings {
class Tenants;
}

namespace tensord::server {

// A token's is its SHA-256 in hexadecimal.
Credential TokenCredential(std::string_view token);
Credential CertificateCredential(std::string_view common_name);

absl::StatusOr<std::vector<TenantSettings>> CheckTenants(const settings::Tenants& file);
absl::StatusOr<std::vector<TenantSettings>> ReadTenantsFile(const std::string& path);

}  // namespace tensord::server
