#include "server/telemetry/metrics.h"

#include <absl/container/flat_hash_map.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "tensord/v1/tensord.pb.h"

namespace tensord::server {
namespace {

prometheus::Histogram::BucketBoundaries LatencyBuckets() {
  return {1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300};
}

}  // namespace

struct Metrics::Families {
  struct Kind {
    prometheus::Counter* count = nullptr;
    prometheus::Histogram* latency = nullptr;
  };

  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  prometheus::Family<prometheus::Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& rpcs =
      Counters("tensord_rpcs_total", "RPCs that have ended");
  prometheus::Family<prometheus::Histogram>& rpc_latency =
      Histograms("tensord_rpc_duration_seconds", "The length of RPCs");
  prometheus::Family<prometheus::Counter>& compiles =
      Counters("tensord_compiles_total", "Compiles, by whether a cache had the program");
  absl::flat_hash_map<int, Kind> kinds;
};

void Stopwatch::Stop() const {
  if (histogram_ == nullptr) return;
  histogram_->Observe(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count());
}

Metrics::Metrics() : families_(std::make_unique<Families>()) {
  auto& counts = families_->Counters("tensord_requests_total", "Requests, of streams and RPCs");
  auto& latencies = families_->Histograms("tensord_request_duration_seconds",
                                          "From a request on a session's stream to its reply");
  const google::protobuf::OneofDescriptor& kinds = *v1::Request::descriptor()->oneof_decl(0);
  for (int i = 0; i < kinds.field_count(); ++i) {
    const prometheus::Labels labels = {{"kind", kinds.field(i)->name()}};
    families_->kinds[kinds.field(i)->number()] = {&counts.Add(labels),
                                                  &latencies.Add(labels, LatencyBuckets())};
  }
  for (const char* outcome : {"hit", "miss", "error"}) {
    families_->compiles.Add({{"outcome", outcome}});
  }
}

Metrics::~Metrics() = default;

Stopwatch Metrics::BeginRpc(const std::string& method) {
  return Stopwatch(families_->rpc_latency.Add({{"method", method}}, LatencyBuckets()));
}

void Metrics::CountRpc(const std::string& method, absl::StatusCode code) {
  families_->rpcs.Add({{"method", method}, {"code", absl::StatusCodeToString(code)}}).Increment();
}

Stopwatch Metrics::BeginRequest(int kind, bool timed) {
  const auto found = families_->kinds.find(kind);
  if (found == families_->kinds.end()) return {};
  found->second.count->Increment();
  return timed ? Stopwatch(*found->second.latency) : Stopwatch();
}

void Metrics::CountCompile(const absl::Status& outcome, bool from_cache) {
  const char* served = from_cache ? "hit" : "miss";
  families_->compiles.Add({{"outcome", outcome.ok() ? served : "error"}}).Increment();
}

MetricFamilies Metrics::Collect() const { return families_->registry.Collect(); }

}  // namespace tensord::server
