#include "server/daemon/limited_warnings.h"

#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

constexpr int64_t kWarningsPerMinute = 10;

}  // namespace

void LimitedWarnings::Warn(const std::string& text) {
  const auto now = std::chrono::steady_clock::now();
  const absl::MutexLock lock(&mutex_);
  if (now >= minute_ends_) {
    minute_ends_ = now + std::chrono::minutes(1);
    count_ = 0;
  }
  ++count_;
  Log(count_ <= kWarningsPerMinute ? LogLevel::kWarning : LogLevel::kDebug,
      count_ == kWarningsPerMinute ? text + " (more of this kind are left out for up to a minute)"
                                   : text);
}

}  // namespace tensord::server
