#include "server/tenancy/tenants.h"

#include <absl/strings/str_cat.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/settings/settings.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

constexpr char kSharedTenantName[] = "default";
constexpr char kNumberedUserPrefix[] = "uid-";
// Tenants are never destroyed, and one person's containers can have 65,536 user ids.
constexpr size_t kMaxUnixUsers = 4096;

// The login name, or nothing if there is none that could be a tenant's. It may ask a directory
// server, and so block.
std::optional<std::string> LoginName(uid_t user) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> strings(size_t{16} << 10);
  getpwuid_r(user, &entry, strings.data(), strings.size(), &found);
  if (found == nullptr) return std::nullopt;
  std::string name = entry.pw_name;
  const bool reserved = name == kSharedTenantName || name.starts_with(kNumberedUserPrefix);
  if (reserved || !settings::CheckName("tenant", name).ok()) return std::nullopt;
  return name;
}

}  // namespace

Tenants::Tenants(DaemonResources& daemon) : daemon_(daemon), sessions_(*this) {}

absl::Status Tenants::Reload() {
  const std::string& path = daemon_.options.tenants_file;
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
    if (!known) all_.push_back(std::make_unique<Tenant>(wanted.name, daemon_, sessions_));
    Tenant* tenant = current_[wanted.name] = known ? known.mapped() : all_.back().get();
    tenant->Configure(wanted);
  }
  for (const auto& [name, tenant] : revoked) {
    tenant->Configure({});
    tenant->resources().names.Clear();
  }
}

absl::StatusOr<Identity> Tenants::Identify(const wire::Caller& caller) {
  if (!daemon_.options.tenants_file.empty()) return FindInFile(caller);
  if (caller.unix_user && !caller.has_certificate) {
    TD_ASSIGN_OR_RETURN(Tenant* const tenant, TenantOfUser(*caller.unix_user));
    return Identity{tenant};
  }
  if (caller.has_certificate || daemon_.options.serves_unidentified) {
    return Identity{SharedTenant()};
  }
  return absl::UnauthenticatedError(
      "the daemon cannot tell which Unix user this connection belongs to. It needs a tenants file "
      "(see `tensord init`) or --insecure to serve such callers");
}

absl::StatusOr<Identity> Tenants::FindInFile(const wire::Caller& caller) {
  if (caller.token.empty() && caller.certificate_name.empty()) {
    return absl::UnauthenticatedError("the daemon needs a token, and none was sent");
  }
  Identity identity{.credential = caller.token.empty()
                                      ? CertificateCredential(caller.certificate_name)
                                      : TokenCredential(caller.token)};
  for (Tenant* tenant : Current()) {
    if (tenant->Accepts(identity.credential)) identity.tenant = tenant;
  }
  if (identity.tenant == nullptr) return UnknownCaller();
  return identity;
}

absl::StatusOr<Tenant*> Tenants::TenantOfUser(uint32_t user) {
  std::unique_lock lock(mutex_);
  if (by_unix_user_.contains(user)) return by_unix_user_[user];
  lock.unlock();
  const std::optional<std::string> login = LoginName(user);
  lock.lock();
  if (by_unix_user_.contains(user)) return by_unix_user_[user];
  const bool admin = user == 0 || user == geteuid();
  if (!admin && by_unix_user_.size() >= kMaxUnixUsers) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon has served ", kMaxUnixUsers,
                     " Unix users, which is its limit until a restart"));
  }
  const bool has_own_name = login && !current_.contains(*login);
  return by_unix_user_[user] =
             AddUnlisted(has_own_name ? *login : absl::StrCat(kNumberedUserPrefix, user), admin);
}

Tenant* Tenants::SharedTenant() {
  const std::lock_guard lock(mutex_);
  const auto found = current_.find(kSharedTenantName);
  return found != current_.end() ? found->second : AddUnlisted(kSharedTenantName, /*admin=*/false);
}

Tenant* Tenants::AddUnlisted(const std::string& name, bool admin) {
  Tenant* tenant = all_.emplace_back(std::make_unique<Tenant>(name, daemon_, sessions_)).get();
  tenant->Configure({.name = name, .credentials = {Credential()}, .admin = admin});
  return current_[name] = tenant;
}

std::vector<Tenant*> Tenants::Current() {
  const std::lock_guard lock(mutex_);
  std::vector<Tenant*> tenants;
  for (const auto& [name, tenant] : current_) tenants.push_back(tenant);
  return tenants;
}

void Tenants::KeepHouse() {
  std::vector<Tenant*> tenants;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& tenant : all_) tenants.push_back(tenant.get());
  }
  for (Tenant* tenant : tenants) tenant->KeepHouse();
}

std::vector<Tenant*> Tenants::VisibleTo(const TenantResources& asker) {
  const bool admin = asker.admin;
  std::vector<Tenant*> tenants = Current();
  std::erase_if(tenants, [&](Tenant* tenant) { return !admin && &tenant->resources() != &asker; });
  return tenants;
}

void Tenants::ListSessions(const TenantResources& asker, v1::ListSessionsReply& reply) {
  for (Tenant* tenant : VisibleTo(asker)) tenant->Describe(reply);
  std::sort(reply.mutable_sessions()->pointer_begin(), reply.mutable_sessions()->pointer_end(),
            [](const auto* a, const auto* b) { return a->number() < b->number(); });
}

absl::Status Tenants::Evict(const TenantResources& asker, uint64_t session) {
  for (Tenant* tenant : VisibleTo(asker)) {
    if (tenant->EndSession(session, "it was evicted by " + asker.tenant)) return {};
  }
  return absl::NotFoundError(absl::StrCat(
      asker.admin ? "there is" : "tenant '" + asker.tenant + "' has", " no session ", session));
}

}  // namespace tensord::server
