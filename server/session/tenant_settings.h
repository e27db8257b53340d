// What the operator allows one tenant.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/runtime/quota.h"

namespace tensord::server {

struct Quotas {
  int64_t memory_bytes = kNoQuota;  // On each device.
  int64_t sessions = kNoQuota;
  int64_t executables = kNoQuota;
  int64_t queued_bytes = kNoQuota;
  int64_t compiles = kNoQuota;
};

// What a caller has proved, in a form that is no secret. All have one length.
using Credential = std::string;

struct TenantSettings {
  std::string name;
  std::vector<Credential> credentials;
  bool admin = false;
  Quotas quotas;
};

}  // namespace tensord::server
