#include "server/tenancy/tenants_file.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/base/sizes.h"
#include "core/base/status_macros.h"
#include "proto/settings/settings.h"
#include "proto/wire/protocol.h"
#include "server/compile/digest.h"

namespace tensord::server {
namespace {

absl::StatusOr<int64_t> SizeQuota(const char* name, const std::string& text) {
  if (text.empty()) return kNoQuota;
  if (const std::optional<int64_t> size = ParseSize(text)) return *size;
  return absl::InvalidArgumentError(absl::StrCat(
      "quota ", name, ": expected a size such as 512MiB or 2GiB, got ", wire::Quoted(text)));
}

absl::StatusOr<int64_t> CountQuota(const char* name, bool is_set, uint32_t count) {
  if (!is_set) return kNoQuota;
  if (count > 0) return count;
  return absl::InvalidArgumentError(
      absl::StrCat("quota ", name, ": expected at least 1; leave it out to set no limit"));
}

absl::StatusOr<TenantSettings> CheckTenant(const settings::Tenant& entry) {
  TD_RETURN_IF_ERROR(settings::CheckName("tenant", entry.name()));
  TenantSettings tenant{.name = entry.name(), .admin = entry.admin()};
  for (const std::string& hash : entry.token_sha256()) {
    // It may be a token that was pasted by mistake, so it is not shown.
    if (hash.size() != kDigestLength || !std::ranges::all_of(hash, absl::ascii_isxdigit)) {
      return absl::InvalidArgumentError("each token_sha256 must be 64 hexadecimal digits");
    }
    tenant.credentials.push_back(absl::AsciiStrToLower(hash));
  }
  for (const std::string& name : entry.certificate_names()) {
    tenant.credentials.push_back(CertificateCredential(name));
  }
  const settings::Quotas& quotas = entry.quotas();
  TD_ASSIGN_OR_RETURN(tenant.quotas.memory_bytes, SizeQuota("memory", quotas.memory()));
  TD_ASSIGN_OR_RETURN(tenant.quotas.queued_bytes, SizeQuota("queued_bytes", quotas.queued_bytes()));
  TD_ASSIGN_OR_RETURN(tenant.quotas.sessions,
                      CountQuota("sessions", quotas.has_sessions(), quotas.sessions()));
  TD_ASSIGN_OR_RETURN(tenant.quotas.executables,
                      CountQuota("executables", quotas.has_executables(), quotas.executables()));
  TD_ASSIGN_OR_RETURN(tenant.quotas.compiles,
                      CountQuota("compiles", quotas.has_compiles(), quotas.compiles()));
  return tenant;
}

}  // namespace

Credential TokenCredential(std::string_view token) {
  unsigned char hash[SHA256_DIGEST_LENGTH];
  if (SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), hash) == nullptr) {
    std::abort();  // A wrong hash could let anyone in.
  }
  return absl::BytesToHexString({reinterpret_cast<const char*>(hash), sizeof(hash)});
}

// Its first letter is no digit, so no token's hash can equal it.
Credential CertificateCredential(std::string_view common_name) {
  return "X" + TokenCredential(common_name).substr(1);
}

absl::StatusOr<std::vector<TenantSettings>> CheckTenants(const settings::Tenants& file) {
  std::vector<TenantSettings> tenants;
  absl::flat_hash_set<std::string> names;
  absl::flat_hash_set<Credential> credentials;
  for (const settings::Tenant& entry : file.tenants()) {
    const auto refuse = [&](absl::string_view cause) {
      return absl::InvalidArgumentError(
          absl::StrCat("tenant ", wire::Quoted(entry.name()), ": ", cause));
    };
    absl::StatusOr<TenantSettings> tenant = CheckTenant(entry);
    if (!tenant.ok()) return refuse(tenant.status().message());
    if (!names.insert(tenant->name).second) return refuse("another tenant has this name");
    for (const Credential& credential : tenant->credentials) {
      if (!credentials.insert(credential).second) {
        return refuse("one of its tokens or certificate names is listed twice");
      }
    }
    tenants.push_back(*std::move(tenant));
  }
  return tenants;
}

absl::StatusOr<std::vector<TenantSettings>> ReadTenantsFile(const std::string& path) {
  settings::Tenants file;
  TD_RETURN_IF_ERROR(settings::Load(path, file));
  absl::StatusOr<std::vector<TenantSettings>> tenants = CheckTenants(file);
  if (tenants.ok()) return tenants;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use ", wire::Quoted(path), ": ", tenants.status().message()));
}

}  // namespace tensord::server
