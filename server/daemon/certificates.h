// Makes and checks X.509 certificates. Everything is PEM.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

namespace tensord::server {

struct KeyPair {
  std::string certificate;
  std::string key;
};

// Each has a new P-256 key, and lasts ten years.
absl::StatusOr<KeyPair> MakeAuthority();
// `hosts` are DNS names and IP addresses.
absl::StatusOr<KeyPair> MakeServerCertificate(const KeyPair& authority,
                                              const std::vector<std::string>& hosts);
absl::StatusOr<KeyPair> MakeClientCertificate(const KeyPair& authority, const std::string& name);

// The DNS names and IP addresses that it lists. None if it cannot be read.
std::vector<std::string> HostsInCertificate(const std::string& certificate);

absl::Status CheckCertificate(const std::string& certificate);
// Also fails if the key is not the certificate's.
absl::Status CheckKeyPair(const KeyPair& pair);
// Whether one of `authorities` is the root of the chain. Dates are not looked at.
bool LeadsTo(const std::string& chain, const std::string& authorities);

// Fails unless TLS can be served with the two files.
absl::StatusOr<KeyPair> ReadServerPair(const std::string& certificate_path,
                                       const std::string& key_path);

}  // namespace tensord::server
