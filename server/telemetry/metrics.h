// What the daemon counts as it works. It keeps Prometheus' headers out of other files.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

namespace prometheus {
class Histogram;
struct MetricFamily;
}  // namespace prometheus

namespace tensord::server {

using MetricFamilies = std::vector<prometheus::MetricFamily>;

// Adds the time since it was made to a histogram. A default one does nothing.
class Stopwatch {
 public:
  Stopwatch() = default;
  explicit Stopwatch(prometheus::Histogram& histogram)
      : histogram_(&histogram), start_(std::chrono::steady_clock::now()) {}

  void Stop() const;

 private:
  prometheus::Histogram* histogram_ = nullptr;
  std::chrono::steady_clock::time_point start_;
};

// Thread-safe. No label holds text that a client chose.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // `method` is one of the service's.
  Stopwatch BeginRpc(const std::string& method);
  void CountRpc(const std::string& method, absl::StatusCode code);
  // `kind` is a field number of Request, or zero.
  Stopwatch BeginRequest(int kind, bool timed);
  void CountCompile(const absl::Status& outcome, bool from_cache);

  MetricFamilies Collect() const;

 private:
  struct Families;
  const std::unique_ptr<Families> families_;
};

}  // namespace tensord::server
