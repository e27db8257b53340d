// The folder that holds a daemon's certificate and tenants.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "core/base/file.h"
#include "server/daemon/certificates.h"

namespace tensord::server {

bool FileExists(const std::string& path);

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

  // While the result lives, other commands wait.
  absl::StatusOr<FileDescriptor> Lock() const;
  absl::StatusOr<std::string> ReadAddress() const;
  // What clients must trust to accept the daemon's certificate. Empty means their systems' CAs.
  absl::StatusOr<std::string> ReadTrustedCa() const;
  // The CA that can make the daemon's certificate.
  absl::StatusOr<KeyPair> ReadAuthority() const;
  // Nothing if clients need no certificates, or get them elsewhere.
  absl::StatusOr<std::optional<KeyPair>> ReadClientAuthority() const;

  std::string path;
};

}  // namespace tensord::server
