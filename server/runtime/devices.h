// The machine's devices, each with the executor that drives it and the spiller that makes room on
// it.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/registry.h"
#include "server/runtime/executor.h"
#include "server/runtime/options.h"
#include "server/runtime/spiller.h"
#include "tensord/v1/tensord.pb.h"

namespace tensord::server {

using OwnedDevices = std::vector<std::unique_ptr<backends::Device>>;

// Thread-safe. The devices and the state folder, which may be null, must outlive it.
class DeviceSet {
 public:
  DeviceSet(const OwnedDevices& devices, const ServiceOptions& options, StateFolder* state);

  const OwnedDevices& all() const { return devices_; }
  // Empty means the default device. NOT_FOUND says what is missing.
  absl::StatusOr<backends::Device*> Find(const std::string& name) const;
  Executor& ExecutorOf(const backends::Device& device) const { return *executors_.at(&device); }
  Spiller& SpillerOf(const backends::Device& device) const { return *spillers_.at(&device); }
  Storages ListAllStorages() const;
  // Whether the machine has that device, but the daemon cannot use it.
  bool IsFaulty(const std::string& name) const;
  // Null if no device can spill to the host.
  HostMemory* host_memory() const { return host_memory_.get(); }
  // Ends the threads of both.
  void Stop() const;
  void DescribeAll(google::protobuf::RepeatedPtrField<v1::Device>& out) const;
  void DescribeFaults(google::protobuf::RepeatedPtrField<v1::DeviceFault>& out) const;

 private:
  const OwnedDevices& devices_;
  const std::vector<backends::DeviceFault> faults_;
  absl::flat_hash_map<const backends::Device*, std::shared_ptr<Executor>> executors_;
  std::shared_ptr<HostMemory> host_memory_;
  absl::flat_hash_map<const backends::Device*, std::unique_ptr<Spiller>> spillers_;
  JobThreads spill_threads_{1};  // For each device.
};

v1::Device Describe(const backends::Device& device);

}  // namespace tensord::server
