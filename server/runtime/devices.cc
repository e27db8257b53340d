#include "server/runtime/devices.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iterator>

#include "backends/runtime/host.h"
#include "proto/wire/protocol.h"

namespace tensord::server {
namespace {

// The error that repeats a name stays with a request's results.
constexpr size_t kMaxBackendNameBytes = 32;

}  // namespace

DeviceSet::DeviceSet(const OwnedDevices& devices, const ServiceOptions& options, StateFolder* state)
    : devices_(devices), faults_(options.device_faults) {
  // Unless their memory is set, CPU devices may take most of the host's.
  std::vector<backends::Device*> sharing_the_host;
  for (const auto& device : devices_) {
    if (device->info().backend == "cpu" && options.backends.device_memory_bytes == 0)
      sharing_the_host.push_back(device.get());
  }
  for (const auto& device : devices_) {
    std::unique_ptr<backends::BlockSource> pinned = device->MakePinnedSource();
    if (pinned == nullptr) continue;
    host_memory_ = std::make_shared<HostMemory>(
        options.host_memory_bytes.value_or(backends::UsableMemoryBytes() / 2), std::move(pinned),
        sharing_the_host);
    break;
  }
  // CPU devices share one pool of threads, which is quickest when one thread enters it.
  std::shared_ptr<Executor> cpu;
  for (const auto& device : devices_) {
    const bool is_cpu = device->info().backend == "cpu";
    if (is_cpu && cpu == nullptr) cpu = std::make_shared<Executor>();
    executors_[device.get()] = is_cpu ? cpu : std::make_shared<Executor>();
    const bool spills_to_host = device->MakePinnedSource() != nullptr;
    spillers_[device.get()] = std::make_unique<Spiller>(
        *device,
        SpillPlaces{.host = spills_to_host ? host_memory_ : nullptr,
                    .disk = state,
                    .list_all_storages = [this] { return ListAllStorages(); },
                    .lent_to_gpus = is_cpu ? host_memory_ : nullptr},
        options.grace_time, spill_threads_);
  }
}

absl::StatusOr<backends::Device*> DeviceSet::Find(const std::string& name) const {
  for (const auto& device : devices_) {
    if (name.empty() || device->info().name == name) return device.get();
  }
  const std::string backend = name.substr(0, std::min(name.find(':'), kMaxBackendNameBytes));
  std::vector<std::string> names;
  bool has_backend = false;
  for (const auto& device : devices_) {
    names.push_back(device->info().name);
    has_backend |= device->info().backend == backend;
  }
  std::string message = absl::StrCat("there is no device ", wire::Quoted(name), "; the daemon has ",
                                     absl::StrJoin(names, ", "));
  if (const auto fault = std::ranges::find(faults_, name, &backends::DeviceFault::name);
      fault != faults_.end()) {
    absl::StrAppend(&message, ": ", name, " cannot be used: ", fault->cause);
  } else if (!has_backend) {
    const std::string absence = backends::ExplainAbsence(backend);
    absl::StrAppend(&message, ": ",
                    absence.empty() ? "its --backends leaves that back end out" : absence);
  }
  return absl::NotFoundError(message);
}

Storages DeviceSet::ListAllStorages() const {
  Storages all;
  for (const auto& [device, spiller] : spillers_) {
    std::ranges::move(spiller->storages()->Snapshot(), std::back_inserter(all));
  }
  return all;
}

bool DeviceSet::IsFaulty(const std::string& name) const {
  return std::ranges::any_of(faults_, [&](const backends::DeviceFault& fault) {
    return name == fault.name || name.starts_with(fault.name + ":");
  });
}

void DeviceSet::Stop() const {
  for (const auto& [device, spiller] : spillers_) spiller->Stop();
  for (const auto& [device, executor] : executors_) executor->Stop();
  // What those hold counts towards quotas, which end before the devices do.
  for (const auto& device : devices_) device->AwaitAbandoned();
}

void DeviceSet::DescribeAll(google::protobuf::RepeatedPtrField<v1::Device>& out) const {
  for (const auto& device : devices_) out.Add(Describe(*device));
}

void DeviceSet::DescribeFaults(google::protobuf::RepeatedPtrField<v1::DeviceFault>& out) const {
  for (const backends::DeviceFault& fault : faults_) {
    v1::DeviceFault& proto = *out.Add();
    proto.set_name(fault.name);
    proto.set_cause(wire::ValidUtf8(fault.cause));
  }
}

v1::Device Describe(const backends::Device& device) {
  const backends::DeviceInfo& info = device.info();
  v1::Device proto;
  proto.set_name(info.name);
  proto.set_backend(info.backend);
  proto.set_model(wire::ValidUtf8(info.model));
  proto.set_memory_limit_bytes(info.memory_limit_bytes);
  proto.set_memory_used_bytes(device.memory_used_bytes());
  proto.set_memory_peak_bytes(device.memory_peak_bytes());
  proto.set_compute_units(info.compute_units);
  for (const ElementType type : info.element_types) {
    proto.add_element_types(static_cast<v1::ElementType>(type));
  }
  return proto;
}

}  // namespace tensord::server
