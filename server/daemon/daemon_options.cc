#include "server/daemon/daemon_options.h"

#include <absl/strings/str_cat.h>

#include "core/base/status_macros.h"
#include "server/daemon/secrets_folder.h"

namespace tensord::server {
namespace {

// The environment may hold these for a shared daemon on the same machine.
void ForgetSharing(DaemonOptions& options) {
  options.metrics_address = options.health_address = std::nullopt;
  options.secrets_dir = options.service.tenants_file = options.service.state_dir = "";
  options.tls = {};
}

void UseSecretsFolder(const SecretsFolder& folder, DaemonOptions& options) {
  const auto fill = [](std::string& option, const std::string& path) {
    if (option.empty()) option = path;
  };
  fill(options.tls.certificate, folder.certificate());
  fill(options.tls.key, folder.key());
  fill(options.service.tenants_file, folder.tenants());
  if (FileExists(folder.client_ca())) fill(options.tls.client_ca, folder.client_ca());
}

absl::Status SettleAddress(wire::Address& address, const DaemonOptions& options) {
  const bool has_tls = !options.tls.certificate.empty();
  if (address.tls && !has_tls) {
    return absl::InvalidArgumentError(
        absl::StrCat("--listen ", address.ToString(), " needs --secrets-dir or --tls-cert"));
  }
  address.tls = has_tls && !address.is_unix();
  if (options.insecure || !IsExposed(address, options)) return {};
  return absl::InvalidArgumentError(absl::StrCat(
      "--listen ", address.HostAndPort(),
      " reaches beyond this machine, which needs both TLS and authentication. Run `tensord init "
      "--secrets-dir DIR` once and start with --secrets-dir DIR, or give --insecure"));
}

}  // namespace

absl::Status Settle(DaemonOptions& options) {
  if (options.is_private) ForgetSharing(options);
  options.service.serves_unidentified = options.insecure;
  if (!options.secrets_dir.empty()) UseSecretsFolder({options.secrets_dir}, options);
  const TlsFiles& tls = options.tls;
  if (tls.certificate.empty() != tls.key.empty() || (tls.key.empty() && !tls.client_ca.empty())) {
    return absl::InvalidArgumentError("TLS needs both --tls-cert and --tls-key");
  }
  for (wire::Address& address : options.addresses) {
    TD_RETURN_IF_ERROR(SettleAddress(address, options));
  }
  for (const std::string& path : {options.secrets_dir, tls.key, options.service.tenants_file,
                                  options.service.compile.cache_dir, options.service.state_dir}) {
    if (!path.empty()) options.service.compile.secret_paths.push_back(path);
  }
  return {};
}

bool IsExposed(const wire::Address& address, const DaemonOptions& options) {
  const bool authenticates =
      !options.service.tenants_file.empty() || !options.tls.client_ca.empty();
  return !address.is_local() && !(address.tls && authenticates);
}

}  // namespace tensord::server
