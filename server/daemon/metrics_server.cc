#include "server/daemon/metrics_server.h"

#include <absl/strings/str_cat.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <algorithm>
#include <exception>
#include <iterator>

#include "core/base/status_macros.h"
#include "server/daemon/gpu_metrics.h"
#include "server/daemon/listen.h"

namespace tensord::server {
namespace {

class AllMetrics final : public prometheus::Collectable {
 public:
  explicit AllMetrics(Service& service) : service_(service) {}

  MetricFamilies Collect() const override {
    MetricFamilies families = service_.CollectMetrics();
    std::ranges::move(CollectGpuMetrics(), std::back_inserter(families));
    return families;
  }

 private:
  Service& service_;
};

class RunningMetricsServer final : public MetricsServer {
 public:
  RunningMetricsServer(Service& service, wire::Address address)
      : address_(std::move(address)),
        metrics_(std::make_shared<AllMetrics>(service)),
        exposer_(std::vector<std::string>{"listening_ports", address_.HostAndPort(), "num_threads",
                                          "2", "request_timeout_ms", "2000"}) {
    address_.port = exposer_.GetListeningPorts().at(0);
    exposer_.RegisterCollectable(metrics_);
  }

  const wire::Address& address() const override { return address_; }

 private:
  wire::Address address_;
  const std::shared_ptr<AllMetrics> metrics_;
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(Service& service,
                                                                    const wire::Address& address) {
  // CivetWeb would not say why it cannot listen.
  TD_RETURN_IF_ERROR(Listener::Open(address).status());
  try {
    return std::make_unique<RunningMetricsServer>(service, address);
  } catch (const std::exception& failure) {
    const bool is_ipv6 = address.host.find(':') != std::string::npos;
    return absl::UnavailableError(absl::StrCat(
        "cannot serve metrics on ", address.ToString(), ": ",
        is_ipv6 ? "this system's CivetWeb lacks IPv6, so give an IPv4 address" : failure.what()));
  }
}

}  // namespace tensord::server
