// The commands that make and change a secrets folder. They print what they did.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

namespace tensord::server {

// Where things are in the folder.
struct SecretsFolder {
  std::string certificate() const { return path + "/server.crt"; }
  std::string key() const { return path + "/server.key"; }
  std::string tenants() const { return path + "/tenants.json"; }
  // If it exists, clients need certificates.
  std::string client_ca() const { return path + "/client-ca.crt"; }
  // Only the commands need these.
  std::string ca() const { return path + "/ca.crt"; }
  std::string ca_key() const { return path + "/ca.key"; }
  std::string address() const { return path + "/address"; }

  std::string path;
};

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

// A CA, the daemon's certificate, and an administrator with a profile.
absl::Status InitSecrets(const SetupOptions& options);
// A new certificate from the same CA, for the present hosts and the given ones, so that profiles
// stay valid.
absl::Status RenewCertificate(const SetupOptions& options);

absl::Status AddTenant(const SetupOptions& options);
absl::Status RevokeTenant(const SetupOptions& options);
absl::Status ListTenants(const SetupOptions& options);

}  // namespace tensord::server
