#include "server/tenancy/usage_metrics.h"

#include "server/telemetry/metric_snapshot.h"

namespace tensord::server {
namespace {

void AddDeviceMetrics(backends::Device& device, MetricSnapshot& out) {
  const MetricSnapshot::Labels labels = {{"device", device.info().name}};
  out.Add("tensord_device_healthy", "One unless the device has failed", labels,
          device.CheckHealth().ok() ? 1 : 0);
  out.Add("tensord_device_memory_limit_bytes", "Memory that the device may lend", labels,
          device.info().memory_limit_bytes);
  out.Add("tensord_device_memory_used_bytes", "Memory in use, without what is pooled", labels,
          device.memory_used_bytes());
}

void AddUsageMetrics(const DeviceUsage& usage, const MetricSnapshot::Labels& labels,
                     MetricSnapshot& out) {
  out.Add("tensord_memory_used_bytes", "A tenant's memory", labels, usage.memory.used_bytes);
  if (const int64_t quota = usage.memory.quota_bytes; quota != kNoQuota) {
    out.Add("tensord_memory_quota_bytes", "A tenant's quota of memory", labels, quota);
  }
  out.Add("tensord_queued_steps", "Steps that are queued or running", labels, usage.queued_steps);
  out.Add("tensord_executions_total", "Executions that have started", labels, usage.executions);
  out.Add("tensord_flops_total", "Their operations, as the compiler counts them", labels,
          usage.flops);
  out.Add("tensord_busy_seconds_total", "Time for which a tenant's work had the device's turn",
          labels, static_cast<double>(usage.busy_nanoseconds) / 1e9);
}

void AddTenantMetrics(Tenant& tenant, const OwnedDevices& devices, MetricSnapshot& out) {
  TenantResources& resources = tenant.resources();
  const prometheus::ClientMetric::Label name{"tenant", resources.tenant};
  out.Add("tensord_sessions", "Sessions, connected or not", {name}, resources.sessions.used());
  out.Add("tensord_executables", "Programs that sessions hold", {name},
          resources.executables.used());
  out.Add("tensord_queued_bytes", "The weight of queued requests", {name},
          resources.queued_bytes.used());
  out.Add("tensord_running_compiles", "Compiles that have not ended", {name},
          resources.compiles.used());
  for (const auto& [direction, bytes] : {std::pair("up", &resources.traffic.uploaded),
                                         std::pair("down", &resources.traffic.downloaded)}) {
    out.Add("tensord_transferred_bytes_total", "Bytes of tensors", {name, {"direction", direction}},
            *bytes);
  }
  for (const auto& device : devices) {
    AddUsageMetrics(resources.On(*device), {name, {"device", device->info().name}}, out);
  }
}

}  // namespace

MetricFamilies CollectUsage(const OwnedDevices& devices, const std::vector<Tenant*>& tenants) {
  MetricSnapshot snapshot;
  for (const auto& device : devices) AddDeviceMetrics(*device, snapshot);
  for (Tenant* tenant : tenants) AddTenantMetrics(*tenant, devices, snapshot);
  return std::move(snapshot.families);
}

}  // namespace tensord::server
