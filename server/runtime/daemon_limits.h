// The host's resources that clients can use up, counted over all tenants.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "server/runtime/options.h"
#include "server/runtime/quota.h"

namespace tensord::server {

// Each is the whole of a quota in every tenant's TenantResources. ServiceOptions describes them.
struct DaemonLimits {
  explicit DaemonLimits(const ServiceOptions& options)
      : sessions(Limit("max-sessions", options.max_sessions)),
        handles(Limit("max-total-handles", options.max_total_handles, options.max_handles)),
        request_bytes(
            Limit("max-total-queued-bytes", options.max_total_queued_bytes, options.queue_bytes)),
        source_bytes(Limit("max-compile-queue-bytes", options.max_compile_queue_bytes,
                           options.limits.max_program_bytes)),
        loaded_programs(Limit("max-loaded-programs", options.max_loaded_programs)),
        loaded_bytes(Limit("max-loaded-bytes", options.max_loaded_bytes)),
        shared_segments(Limit("max-shared-segments", options.max_shared_segments)) {}

  const std::shared_ptr<Quota> sessions;
  const std::shared_ptr<Quota> handles;
  const std::shared_ptr<Quota> request_bytes;
  const std::shared_ptr<Quota> source_bytes;
  const std::shared_ptr<Quota> loaded_programs;
  const std::shared_ptr<Quota> loaded_bytes;
  const std::shared_ptr<Quota> shared_segments;

 private:
  // `for_one` is another flag's limit on one session or program. The total never undercuts it.
  static std::shared_ptr<Quota> Limit(const char* flag, int64_t limit, int64_t for_one = 0) {
    auto quota = std::make_shared<Quota>("the daemon", flag);
    quota->set_limit(std::max(limit, 2 * std::min(for_one, kNoQuota / 2)));
    return quota;
  }
};

}  // namespace tensord::server
