// Who may use the daemon, and how much of it.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace tensord::settings {
class Tenants;
}

namespace tensord::server {

inline constexpr int64_t kNoQuota = std::numeric_limits<int64_t>::max();

struct Quotas {
  int64_t memory_bytes = kNoQuota;  // On each device.
  int64_t sessions = kNoQuota;
  int64_t executables = kNoQuota;
  int64_t queued_bytes = kNoQuota;
  int64_t compiles = kNoQuota;
};

// What a caller has proved, in a form that is no secret. All have one length.
using Credential = std::string;

// A token's is its SHA-256 in hexadecimal.
Credential TokenCredential(std::string_view token);
Credential CertificateCredential(std::string_view common_name);

struct TenantSettings {
  std::string name;
  std::vector<Credential> credentials;
  bool admin = false;
  Quotas quotas;
};

absl::StatusOr<std::vector<TenantSettings>> CheckTenants(const settings::Tenants& file);
absl::StatusOr<std::vector<TenantSettings>> ReadTenantsFile(const std::string& path);

}  // namespace tensord::server
