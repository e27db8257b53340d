#include "server/tenants.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "core/status_macros.h"
#include "server/log.h"

namespace tensord::server {

Tenants::Tenants(Machine& machine) : machine_(machine), sessions_(machine.options, *this) {
  if (machine.options.tenants_file.empty()) Configure({{.name = "default", .credentials = {""}}});
}

absl::Status Tenants::Reload() {
  const std::string& path = machine_.options.tenants_file;
  if (path.empty()) return {};
  TD_ASSIGN_OR_RETURN(const std::vector<TenantSettings> settings, ReadTenantsFile(path));
  Configure(settings);
  Log(LogLevel::kInfo, absl::StrCat("tenants in ", path, ": ", settings.size()));
  return {};
}

void Tenants::Configure(const std::vector<TenantSettings>& settings) {
  const std::lock_guard lock(mutex_);
  std::map<std::string, Tenant*> revoked = std::exchange(current_, {});
  for (const TenantSettings& wanted : settings) {
    const auto known = revoked.extract(wanted.name);
    if (!known) all_.push_back(std::make_unique<Tenant>(wanted.name, machine_, sessions_));
    Tenant* tenant = current_[wanted.name] = known ? known.mapped() : all_.back().get();
    tenant->Configure(wanted);
  }
  for (const auto& [name, tenant] : revoked) {
    tenant->Configure({});
    tenant->allotment().names.Clear();
  }
}

absl::StatusOr<Identity> Tenants::Identify(const wire::Caller& caller) {
  Identity identity;
  if (!machine_.options.tenants_file.empty()) {
    if (caller.token.empty() && caller.certificate_name.empty()) {
      return absl::UnauthenticatedError("the daemon needs a token, and none was sent");
    }
    identity.credential = caller.token.empty() ? CertificateCredential(caller.certificate_name)
                                               : TokenCredential(caller.token);
  }
  for (Tenant* tenant : Current()) {
    if (tenant->Accepts(identity.credential)) identity.tenant = tenant;
  }
  if (identity.tenant == nullptr) return UnknownCaller();
  return identity;
}

std::vector<Tenant*> Tenants::Current() {
  const std::lock_guard lock(mutex_);
  std::vector<Tenant*> tenants;
  for (const auto& [name, tenant] : current_) tenants.push_back(tenant);
  return tenants;
}

std::vector<Tenant*> Tenants::VisibleTo(const Allotment& asker) {
  const bool admin = asker.admin;
  std::vector<Tenant*> tenants = Current();
  std::erase_if(tenants, [&](Tenant* tenant) { return !admin && &tenant->allotment() != &asker; });
  return tenants;
}

void Tenants::ListSessions(const Allotment& asker, v1::ListSessionsReply& reply) {
  for (Tenant* tenant : VisibleTo(asker)) tenant->Describe(reply);
  std::sort(reply.mutable_sessions()->pointer_begin(), reply.mutable_sessions()->pointer_end(),
            [](const auto* a, const auto* b) { return a->number() < b->number(); });
}

absl::Status Tenants::Evict(const Allotment& asker, uint64_t session) {
  for (Tenant* tenant : VisibleTo(asker)) {
    if (tenant->EndSession(session, "it was evicted by " + asker.tenant)) return {};
  }
  return absl::NotFoundError(absl::StrCat(
      asker.admin ? "there is" : "tenant '" + asker.tenant + "' has", " no session ", session));
}

}  // namespace tensord::server
