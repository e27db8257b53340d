// The commands that make and change a secrets folder. They print what they did.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

#include "server/daemon/secrets_folder.h"

namespace tensord::server {

inline constexpr char kReloadHint[] = "A daemon that is running takes this up at SIGHUP.\n";

struct SetupOptions {
  SecretsFolder folder;

  // Clients reach the daemon by the first. None means this machine's name.
  std::vector<std::string> hosts;
  int port = 7470;
  bool mutual_tls = false;

  std::string tenant = "admin";
  bool admin = false;
  std::string profile;  // Empty means TENANT.profile, and "-" standard output.
  std::string address;  // For the profile. Empty means the folder's.
  // Zero sets no quota.
  int64_t memory_bytes = 0;
  int64_t queued_bytes = 0;
  uint32_t sessions = 0;
  uint32_t executables = 0;
  uint32_t compiles = 0;
};

// An administrator with a profile, and a CA and a certificate unless the folder has a certificate.
// It replaces no file, and leaves none behind if it fails.
absl::Status InitSecrets(const SetupOptions& options);
// A new certificate from the same CA, for the present hosts and the given ones, so that profiles
// stay valid.
absl::Status RenewCertificate(const SetupOptions& options);

// The caller holds the folder's lock.
absl::Status AdmitFirstTenant(const SetupOptions& options);
absl::Status AddTenant(const SetupOptions& options);
// A new profile, whose token replaces all of the tenant's.
absl::Status ReissueTenant(const SetupOptions& options);
absl::Status RevokeTenant(const SetupOptions& options);
absl::Status ListTenants(const SetupOptions& options);

}  // namespace tensord::server
