// Metrics whose values are all known at the moment of a scrape.
#pragma once

#include <prometheus/metric_family.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "server/telemetry/metrics.h"

namespace tensord::server {

struct MetricSnapshot {
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // By Prometheus' convention, a name that ends in _total is a counter's. Others are gauges.
  void Add(const std::string& name, const char* help, Labels labels, double value) {
    auto family = std::ranges::find(families, name, &prometheus::MetricFamily::name);
    if (family == families.end()) {
      using prometheus::MetricType;
      const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
      family = families.insert(family, {name, help, type});
    }
    family->metric.push_back({.label = std::move(labels), .counter = {value}, .gauge = {value}});
  }

  MetricFamilies families;
};

}  // namespace tensord::server
