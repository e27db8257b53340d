// The commands that change the tenants file, and write profiles.
#include <absl/strings/str_cat.h>

#include <iostream>

#include "core/base/sizes.h"
#include "core/base/status_macros.h"
#include "proto/settings/settings.h"
#include "proto/wire/protocol.h"
#include "server/daemon/setup.h"
#include "server/store/random_text.h"
#include "server/tenancy/tenants_file.h"

namespace tensord::server {
namespace {

absl::StatusOr<settings::Profile> NewProfile(const SetupOptions& options) {
  const SecretsFolder& folder = options.folder;
  settings::Profile profile;
  profile.set_version(settings::kFileVersion);
  profile.set_token("tensord_" + RandomHex(256));
  profile.set_address(options.address);
  if (options.address.empty()) {
    TD_ASSIGN_OR_RETURN(*profile.mutable_address(), folder.ReadAddress());
  }
  TD_ASSIGN_OR_RETURN(*profile.mutable_ca(), folder.ReadTrustedCa());
  TD_ASSIGN_OR_RETURN(const std::optional<KeyPair> authority, folder.ReadClientAuthority());
  if (authority) {
    TD_ASSIGN_OR_RETURN(const KeyPair pair, MakeClientCertificate(*authority, options.tenant));
    profile.set_certificate(pair.certificate);
    profile.set_key(pair.key);
  } else if (FileExists(folder.client_ca())) {
    std::cerr << "The profile has no client certificate: get one from the CA in "
              << wire::Quoted(folder.client_ca()) << ".\n";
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
  if (FileExists(path)) {
    return absl::AlreadyExistsError(
        absl::StrCat(wire::Quoted(path), " exists; remove it, or give another --profile"));
  }
  TD_RETURN_IF_ERROR(settings::Save(path, profile));
  std::cerr << "Wrote " << wire::Quoted(path) << ", which holds the only copy of the token of '"
            << options.tenant << "'.\nOn the client, run: tensorctl profile import FILE\n";
  return {};
}

// The profile is written first, so that no tenant is left whose token nobody has.
absl::Status IssueOnlyToken(const SetupOptions& options, settings::Tenant& tenant,
                            const settings::Tenants& file) {
  TD_ASSIGN_OR_RETURN(const settings::Profile profile, NewProfile(options));
  tenant.clear_token_sha256();
  tenant.add_token_sha256(TokenCredential(profile.token()));
  TD_RETURN_IF_ERROR(CheckTenants(file).status());
  TD_RETURN_IF_ERROR(HandOver(profile, options));
  return settings::Save(options.folder.tenants(), file);
}

absl::Status Admit(const SetupOptions& options, bool admin, settings::Tenants& file) {
  TD_RETURN_IF_ERROR(settings::CheckName("tenant", options.tenant));
  settings::Tenant& tenant = *file.add_tenants();
  tenant.set_name(options.tenant);
  tenant.set_admin(admin);
  settings::Quotas& quotas = *tenant.mutable_quotas();
  quotas.set_memory(FormatSize(options.memory_bytes));
  quotas.set_queued_bytes(FormatSize(options.queued_bytes));
  if (options.sessions != 0) quotas.set_sessions(options.sessions);
  if (options.executables != 0) quotas.set_executables(options.executables);
  if (options.compiles != 0) quotas.set_compiles(options.compiles);
  return IssueOnlyToken(options, tenant, file);
}

absl::StatusOr<int> IndexOfTenant(const settings::Tenants& file, const std::string& name) {
  for (int i = 0; i < file.tenants_size(); ++i) {
    if (file.tenants(i).name() == name) return i;
  }
  return absl::NotFoundError(absl::StrCat("there is no tenant ", wire::Quoted(name)));
}

}  // namespace

absl::Status AdmitFirstTenant(const SetupOptions& options) {
  settings::Tenants file;
  file.set_version(settings::kFileVersion);
  return Admit(options, /*admin=*/true, file);
}

absl::Status AddTenant(const SetupOptions& options) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, options.folder.Lock());
  settings::Tenants file;
  TD_RETURN_IF_ERROR(settings::Load(options.folder.tenants(), file));
  TD_RETURN_IF_ERROR(Admit(options, options.admin, file));
  std::cerr << kReloadHint;
  return {};
}

absl::Status ReissueTenant(const SetupOptions& options) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, options.folder.Lock());
  settings::Tenants file;
  TD_RETURN_IF_ERROR(settings::Load(options.folder.tenants(), file));
  TD_ASSIGN_OR_RETURN(const int index, IndexOfTenant(file, options.tenant));
  TD_RETURN_IF_ERROR(IssueOnlyToken(options, *file.mutable_tenants(index), file));
  std::cerr << "Revoked its earlier tokens. " << kReloadHint;
  return {};
}

absl::Status RevokeTenant(const SetupOptions& options) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor lock, options.folder.Lock());
  settings::Tenants file;
  TD_RETURN_IF_ERROR(settings::Load(options.folder.tenants(), file));
  TD_ASSIGN_OR_RETURN(const int index, IndexOfTenant(file, options.tenant));
  file.mutable_tenants()->DeleteSubrange(index, 1);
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
