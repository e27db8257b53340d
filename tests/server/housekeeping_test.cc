// What the daemon frees by itself, and no client can see.
#include "server/tenancy/tenants.h"
#include "tests/server/harness/child_process.h"
#include "tests/server/harness/tenants.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace tensord::server {
namespace {

TEST(Housekeeping, FreesTheEndedSessionsOfARevokedTenant) {
  const ScratchFolder folder;
  const auto write_tenant = [&](const std::string& name) {
    return folder.Write("tenants", harness::TenantsFile({harness::TenantEntry(name)}));
  };
  ServiceOptions options;
  options.tenants_file = write_tenant("ada");
  const OwnedDevices no_devices;
  DaemonResources machine(options, no_devices, /*compiler=*/nullptr);
  Tenants tenants(machine);
  ASSERT_OK(tenants.Reload());
  ASSERT_OK_AND_ASSIGN(const Identity ada, tenants.Identify({.token = "ada-token"}));
  const std::weak_ptr<Session> session =
      ada.tenant->OpenSession({}, ada.credential).value()->session;

  write_tenant("bob");
  ASSERT_OK(tenants.Reload());
  ASSERT_FALSE(session.expired());
  EXPECT_TRUE(harness::Eventually([&] {
    tenants.KeepHouse();
    return session.expired();
  }));
}

}  // namespace
}  // namespace tensord::server
