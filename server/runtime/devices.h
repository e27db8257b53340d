// The machine's devices, and the executors that drive them.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/registry.h"
#include "server/runtime/executor.h"
#include "tensord/v1/tensord.pb.h"

namespace tensord::server {

using OwnedDevices = std::vector<std::unique_ptr<backends::Device>>;

// Thread-safe. The devices must outlive it.
class DeviceSet {
 public:
  DeviceSet(const OwnedDevices& devices, std::vector<backends::DeviceFault> faults);

  const OwnedDevices& all() const { return devices_; }
  // Empty means the default device. NOT_FOUND says what is missing.
  absl::StatusOr<backends::Device*> Find(const std::string& name) const;
  Executor& ExecutorOf(const backends::Device& device) const { return *executors_.at(&device); }
  void StopExecutors() const;
  void DescribeAll(google::protobuf::RepeatedPtrField<v1::Device>& out) const;
  void DescribeFaults(google::protobuf::RepeatedPtrField<v1::DeviceFault>& out) const;

 private:
  const OwnedDevices& devices_;
  const std::vector<backends::DeviceFault> faults_;
  absl::flat_hash_map<const backends::Device*, std::shared_ptr<Executor>> executors_;
};

v1::Device Describe(const backends::Device& device);

}  // namespace tensord::server
