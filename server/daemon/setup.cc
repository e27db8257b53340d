#include "server/daemon/setup.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "core/file.h"
#include "core/sizes.h"
#include "core/status_macros.h"
#include "proto/address.h"
#include "proto/protocol.h"
#include "proto/settings.h"
#include "server/daemon/certificates.h"
#include "server/random_text.h"
#include "server/tenants_file.h"

namespace tensord::server {
namespace {

constexpr char kReloadHint[] = "A daemon that is running takes this up at SIGHUP.\n";

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// While the result lives, other commands wait.
absl::StatusOr<FileDescriptor> LockFolder(const SecretsFolder& folder) {
  FileDescriptor lock(open(folder.path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || flock(lock.get(), LOCK_EX) != 0) return FileError("open", folder.path);
  return lock;
}

absl::StatusOr<std::vector<std::string>> HostsOf(const SetupOptions& options) {
  std::vector<std::string> hosts = options.hosts;
  char own_name[256] = {};
  gethostname(own_name, sizeof(own_name) - 1);
  if (hosts.empty()) hosts.emplace_back(own_name);
  for (const std::string& host : hosts) {
    const wire::Address address{.host = std::string(absl::StripPrefix(host, "*."))};
    const bool has_port = std::ranges::count(host, ':') == 1;
    if (has_port || !wire::Address::Parse(address.ToString()).ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--host: expected a DNS name or an IP address, with no port, got ", wire::Quoted(host)));
    }
  }
  hosts.insert(hosts.end(), {"localhost", "127.0.0.1", "::1"});
  return hosts;
}

// Profiles in clients' hands name the present certificate's hosts, so those stay.
absl::StatusOr<std::vector<std::string>> RenewedHosts(const SetupOptions& options) {
  std::vector<std::string> hosts =
      HostsInCertificate(ReadWholeFile(options.folder.certificate()).value_or(""));
  if (!hosts.empty() && options.hosts.empty()) return hosts;
  TD_ASSIGN_OR_RETURN(const std::vector<std::string> further, HostsOf(options));
  for (const std::string& host : further) {
    if (std::ranges::count(hosts, host) == 0) hosts.push_back(host);
  }
  return hosts;
}

absl::StatusOr<KeyPair> ReadAuthority(const SecretsFolder& folder) {
  KeyPair authority;
  TD_ASSIGN_OR_RETURN(authority.certificate, ReadWholeFile(folder.ca()));
  TD_ASSIGN_OR_RETURN(authority.key, ReadWholeFile(folder.ca_key()));
  return authority;
}

absl::Status WriteServerCertificate(const SecretsFolder& folder, const KeyPair& authority,
                                    const std::vector<std::string>& hosts) {
  TD_ASSIGN_OR_RETURN(const KeyPair pair, MakeServerCertificate(authority, hosts));
  TD_RETURN_IF_ERROR(settings::WritePrivateFile(folder.key(), pair.key));
  return settings::WritePrivateFile(folder.certificate(), pair.certificate);
}

absl::StatusOr<settings::Profile> NewProfile(const SetupOptions& options) {
  const SecretsFolder& folder = options.folder;
  settings::Profile profile;
  profile.set_version(settings::kFileVersion);
  profile.set_token("tensord_" + RandomHex(256));
  profile.set_address(options.address);
  if (options.address.empty()) {
    TD_ASSIGN_OR_RETURN(const std::string line, ReadWholeFile(folder.address()));
    profile.set_address(std::string(absl::StripAsciiWhitespace(line)));
  }
  if (Exists(folder.ca())) {
    TD_ASSIGN_OR_RETURN(*profile.mutable_ca(), ReadWholeFile(folder.ca()));
  }
  if (Exists(folder.client_ca()) && Exists(folder.ca_key())) {
    TD_ASSIGN_OR_RETURN(const KeyPair authority, ReadAuthority(folder));
    TD_ASSIGN_OR_RETURN(const KeyPair pair, MakeClientCertificate(authority, options.tenant));
    profile.set_certificate(pair.certificate);
    profile.set_key(pair.key);
  }
  return profile;
}

absl::Status HandOver(const settings::Profile& profile, const SetupOptions& options) {
  if (options.profile == "-") {
    TD_ASSIGN_OR_RETURN(const std::string text, settings::ToJson(profile));
    if (std::cout << text << std::flush) return {};
    return absl::UnavailableError("cannot write the profile to standard output");
  }
  const std::string path = options.profile.empty() ? options.tenant + ".profile" : options.profile;
  if (Exists(path)) {
    return absl::AlreadyExistsError(
        absl::StrCat(wire::Quoted(path), " exists; remove it, or give another --profile"));
  }
  TD_RETURN_IF_ERROR(settings::Save(path, profile));
  std::cerr << "Wrote " << wire::Quoted(path) << ", which holds the only copy of the token of '"
            << options.tenant << "'.\nOn the client, run: tensorctl profile import FILE\n";
  return {};
}

// The profile is written first, so that no tenant is left whose token nobody has.
absl::Status Admit(const SetupOptions& options, bool admin, settings::Tenants& file) {
  TD_ASSIGN_OR_RETURN(const settings::Profile profile, NewProfile(options));
  settings::Tenant& tenant = *file.add_tenants();
  tenant.set_name(options.tenant);
  tenant.set_admin(admin);
  tenant.add_token_sha256(TokenCredential(profile.token()));
  settings::Quotas& quotas = *tenant.mutable_quotas();
  quotas.set_memory(FormatSize(options.memory_bytes));
  quotas.set_queued_bytes(FormatSize(options.queued_bytes));
  quotas.set_sessions(options.sessions);
  quotas.set_executables(options.executables);
  quotas.set_compiles(options.compiles);
  TD_RETURN_IF_ERROR(CheckTenants(file).status());
  TD_RETURN_IF_ERROR(HandOver(profile, options));
  return settings::Save(options.folder.tenants(), file);
}

}  // namespace

absl::Status InitSecrets(const SetupOptions& options) {
  const SecretsFolder& folder = options.folder;
  TD_ASSIGN_OR_RETURN(const std::vector<std::string> hosts, HostsOf(options));
  TD_RETURN_IF_ERROR(settings::MakePrivateFolder(folder.path));
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, LockFolder(folder));
  if (Exists(folder.tenants())) {
    return absl::AlreadyExistsError(absl::StrCat(
        wire::Quoted(folder.path), " is set up already; see `tensord tenant` and `tensord renew`"));
  }
  TD_ASSIGN_OR_RETURN(const KeyPair authority, MakeAuthority());
  TD_RETURN_IF_ERROR(settings::WritePrivateFile(folder.ca(), authority.certificate));
  TD_RETURN_IF_ERROR(settings::WritePrivateFile(folder.ca_key(), authority.key));
  if (options.mutual_tls) {
    TD_RETURN_IF_ERROR(settings::WritePrivateFile(folder.client_ca(), authority.certificate));
  }
  TD_RETURN_IF_ERROR(WriteServerCertificate(folder, authority, hosts));
  const wire::Address address{.host = hosts[0], .port = options.port, .tls = true};
  TD_RETURN_IF_ERROR(settings::WritePrivateFile(
      folder.address(), (options.address.empty() ? address.ToString() : options.address) + "\n"));
  settings::Tenants file;
  file.set_version(settings::kFileVersion);
  TD_RETURN_IF_ERROR(Admit(options, /*admin=*/true, file));
  std::cerr << "Here, run: tensord --secrets-dir " << wire::Quoted(folder.path)
            << " --listen 0.0.0.0:" << options.port << '\n';
  return {};
}

absl::Status RenewCertificate(const SetupOptions& options) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, LockFolder(options.folder));
  TD_ASSIGN_OR_RETURN(const std::vector<std::string> hosts, RenewedHosts(options));
  TD_ASSIGN_OR_RETURN(const KeyPair authority, ReadAuthority(options.folder));
  TD_RETURN_IF_ERROR(WriteServerCertificate(options.folder, authority, hosts));
  std::cerr << "Made a new certificate for " << absl::StrJoin(hosts, ", ") << ".\n" << kReloadHint;
  return {};
}

absl::Status AddTenant(const SetupOptions& options) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, LockFolder(options.folder));
  TD_RETURN_IF_ERROR(settings::CheckName("tenant", options.tenant));
  settings::Tenants file;
  TD_RETURN_IF_ERROR(settings::Load(options.folder.tenants(), file));
  TD_RETURN_IF_ERROR(Admit(options, options.admin, file));
  std::cerr << kReloadHint;
  return {};
}

absl::Status RevokeTenant(const SetupOptions& options) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, LockFolder(options.folder));
  settings::Tenants file;
  TD_RETURN_IF_ERROR(settings::Load(options.folder.tenants(), file));
  const auto found =
      std::find_if(file.tenants().begin(), file.tenants().end(),
                   [&](const settings::Tenant& tenant) { return tenant.name() == options.tenant; });
  if (found == file.tenants().end()) {
    return absl::NotFoundError(absl::StrCat("there is no tenant ", wire::Quoted(options.tenant)));
  }
  file.mutable_tenants()->erase(found);
  TD_RETURN_IF_ERROR(settings::Save(options.folder.tenants(), file));
  std::cerr << "Revoked " << wire::Quoted(options.tenant) << ". " << kReloadHint;
  return {};
}

absl::Status ListTenants(const SetupOptions& options) {
  TD_ASSIGN_OR_RETURN(const auto tenants, ReadTenantsFile(options.folder.tenants()));
  for (const TenantSettings& tenant : tenants) {
    std::cout << tenant.name << (tenant.admin ? " admin=true" : "");
    const auto show = [](const char* name, int64_t quota, bool is_size) {
      if (quota == kNoQuota) return;
      std::cout << ' ' << name << '=' << (is_size ? FormatSize(quota) : absl::StrCat(quota));
    };
    show("memory", tenant.quotas.memory_bytes, true);
    show("sessions", tenant.quotas.sessions, false);
    show("executables", tenant.quotas.executables, false);
    show("queued_bytes", tenant.quotas.queued_bytes, true);
    show("compiles", tenant.quotas.compiles, false);
    std::cout << '\n';
  }
  return {};
}

}  // namespace tensord::server
