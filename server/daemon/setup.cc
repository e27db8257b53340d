// The commands that make certificates.
#include "server/daemon/setup.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/settings/settings.h"
#include "proto/wire/address.h"
#include "proto/wire/protocol.h"

namespace tensord::server {
namespace {

using Hosts = std::vector<std::string>;
using NewFiles = std::vector<std::pair<std::string, std::string>>;  // Paths and contents.

// None means this machine's name.
absl::StatusOr<Hosts> CheckHosts(Hosts hosts) {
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
  return hosts;
}

Hosts Merged(Hosts hosts, const Hosts& further) {
  for (const std::string& host : further) {
    if (std::ranges::count(hosts, host) == 0) hosts.push_back(host);
  }
  return hosts;
}

Hosts WithLoopback(Hosts hosts) {
  return Merged(std::move(hosts), {"localhost", "127.0.0.1", "::1"});
}

absl::StatusOr<std::string> AddressForProfiles(const SetupOptions& options, const Hosts& hosts) {
  if (!options.address.empty()) return options.address;
  for (const std::string& host : hosts) {
    if (host.starts_with('*')) continue;
    return wire::Address{.host = host, .port = options.port, .tls = true}.ToString();
  }
  return absl::InvalidArgumentError(
      "profiles need a name that is not a wildcard; give a further --host, or --address");
}

absl::StatusOr<NewFiles> FilesWithNewCa(const SetupOptions& options) {
  const SecretsFolder& folder = options.folder;
  TD_ASSIGN_OR_RETURN(const Hosts hosts, CheckHosts(options.hosts));
  TD_ASSIGN_OR_RETURN(const std::string address, AddressForProfiles(options, hosts));
  TD_ASSIGN_OR_RETURN(const KeyPair authority, MakeAuthority());
  TD_ASSIGN_OR_RETURN(const KeyPair pair, MakeServerCertificate(authority, WithLoopback(hosts)));
  NewFiles files = {{folder.ca(), authority.certificate},
                    {folder.ca_key(), authority.key},
                    {folder.key(), pair.key},
                    {folder.certificate(), pair.certificate},
                    {folder.address(), address + "\n"}};
  if (options.mutual_tls) files.emplace_back(folder.client_ca(), authority.certificate);
  return files;
}

absl::StatusOr<NewFiles> FilesBesideOwnCertificate(const SetupOptions& options) {
  const SecretsFolder& folder = options.folder;
  TD_ASSIGN_OR_RETURN(const KeyPair pair, ReadServerPair(folder.certificate(), folder.key()));
  TD_ASSIGN_OR_RETURN(const Hosts hosts,
                      CheckHosts(Merged(options.hosts, HostsInCertificate(pair.certificate))));
  TD_ASSIGN_OR_RETURN(const std::string address, AddressForProfiles(options, hosts));
  NewFiles files = {{folder.address(), address + "\n"}};
  if (options.mutual_tls) {
    TD_ASSIGN_OR_RETURN(const KeyPair authority, MakeAuthority());
    files.emplace_back(folder.client_ca(), authority.certificate);
    files.emplace_back(folder.ca_key(), authority.key);
  }
  return files;
}

// Profiles in clients' hands name the present certificate's hosts, so those stay.
absl::StatusOr<Hosts> RenewedHosts(const SetupOptions& options, const std::string& certificate) {
  Hosts hosts = HostsInCertificate(certificate);
  if (hosts.empty()) {
    TD_ASSIGN_OR_RETURN(const std::string line, options.folder.ReadAddress());
    TD_ASSIGN_OR_RETURN(const auto address,
                        wire::Address::Parse(std::string(absl::StripPrefix(line, "pool:"))));
    hosts = WithLoopback(address.is_unix() ? Hosts() : Hosts{address.host});
  }
  return CheckHosts(Merged(std::move(hosts), options.hosts));
}

}  // namespace

absl::Status InitSecrets(const SetupOptions& options) {
  const SecretsFolder& folder = options.folder;
  TD_RETURN_IF_ERROR(settings::MakePrivateFolder(folder.path));
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, folder.Lock());
  if (FileExists(folder.tenants())) {
    return absl::AlreadyExistsError(absl::StrCat(
        wire::Quoted(folder.path), " is set up already; see `tensord tenant` and `tensord renew`"));
  }
  const bool has_certificate = FileExists(folder.certificate());
  TD_ASSIGN_OR_RETURN(const NewFiles files, has_certificate ? FilesBesideOwnCertificate(options)
                                                            : FilesWithNewCa(options));
  std::vector<std::string> written;
  absl::Cleanup undo = [&] {
    for (const std::string& path : written) unlink(path.c_str());
  };
  for (const auto& [path, contents] : files) {
    if (FileExists(path)) {
      return absl::AlreadyExistsError(
          absl::StrCat(wire::Quoted(path), " exists; move it away, or take another folder"));
    }
    TD_RETURN_IF_ERROR(settings::WritePrivateFile(path, contents));
    written.push_back(path);
  }
  TD_RETURN_IF_ERROR(AdmitFirstTenant(options));
  std::move(undo).Cancel();
  if (has_certificate) std::cerr << "Kept " << wire::Quoted(folder.certificate()) << ".\n";
  std::cerr << "Here, run: tensord --secrets-dir " << wire::Quoted(folder.path)
            << " --listen 0.0.0.0:" << options.port << '\n';
  return {};
}

absl::Status RenewCertificate(const SetupOptions& options) {
  const SecretsFolder& folder = options.folder;
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, folder.Lock());
  const std::string present = ReadWholeFile(folder.certificate()).value_or("");
  const absl::StatusOr<KeyPair> authority = folder.ReadAuthority();
  const bool is_foreign = authority.ok() ? !LeadsTo(present, authority->certificate)
                                         : !FileExists(folder.ca()) || !FileExists(folder.ca_key());
  if (is_foreign && CheckCertificate(present).ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(wire::Quoted(folder.certificate()),
                     " comes from a CA that is not in this folder; ", "renew it there"));
  }
  TD_RETURN_IF_ERROR(authority.status());
  TD_ASSIGN_OR_RETURN(const Hosts hosts, RenewedHosts(options, present));
  TD_ASSIGN_OR_RETURN(const KeyPair pair, MakeServerCertificate(*authority, hosts));
  TD_RETURN_IF_ERROR(settings::WritePrivateFile(folder.key(), pair.key));
  TD_RETURN_IF_ERROR(settings::WritePrivateFile(folder.certificate(), pair.certificate));
  std::cerr << "Made a new certificate for " << absl::StrJoin(hosts, ", ") << ".\n" << kReloadHint;
  return {};
}

}  // namespace tensord::server
