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

void AddPlaceMetrics(const char* place, int64_t used, int64_t limit, MetricSnapshot& out) {
  out.Add("tensord_spill_used_bytes", "Of the host's memory for spilling, or of the state folder",
          {{"place", place}}, used);
  out.Add("tensord_spill_limit_bytes", "What that place may hold", {{"place", place}}, limit);
}

void AddUsageMetrics(const DeviceUsage& usage, const MetricSnapshot::Labels& labels,
                     MetricSnapshot& out) {
  out.Add("tensord_memory_used_bytes", "A tenant's memory", labels, usage.memory.used_bytes);
  for (const auto& [place, bytes] :
       {std::pair("host", &usage.host_bytes), std::pair("disk", &usage.disk_bytes)}) {
    MetricSnapshot::Labels with_place = labels;
    with_place.push_back({"place", place});
    out.Add("tensord_spilled_bytes", "A tenant's tensors that are not on their device", with_place,
            *bytes);
  }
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

MetricFamilies CollectUsage(const DaemonResources& daemon, const std::vector<Tenant*>& tenants) {
  MetricSnapshot snapshot;
  const OwnedDevices& devices = daemon.devices.all();
  const HostMemory* host = daemon.devices.host_memory();
  AddPlaceMetrics("host", host ? host->used_bytes() : 0, host ? host->limit_bytes() : 0, snapshot);
  const StateFolder* disk = daemon.state;
  AddPlaceMetrics("disk", disk ? disk->space().used() : 0, disk ? disk->space().limit() : 0,
                  snapshot);
  for (const auto& device : devices) AddDeviceMetrics(*device, snapshot);
  for (Tenant* tenant : tenants) AddTenantMetrics(*tenant, devices, snapshot);
  return std::move(snapshot.families);
}

}  // namespace tensord::server
