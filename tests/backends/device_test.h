// The fixture of the suite that every back end passes.
#pragma once

#include <absl/status/statusor.h>
#include <gtest/gtest.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/registry.h"

namespace tensord::backends {

// These end the test with the error's message.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

inline Slice Parameter(int32_t index, int64_t size, int64_t offset = 0) {
  return {Slice::Space::kParameter, index, offset, size};
}
inline Slice Output(int32_t index, int64_t size, int64_t offset = 0) {
  return {Slice::Space::kResult, index, offset, size};
}
inline Slice Scratch(int64_t size, int64_t offset = 0) {
  return {Slice::Space::kScratch, 0, offset, size};
}

// A file that the build has put in bin/test_kernels.
std::string TestKernelPath(const std::string& name);
std::string ReadTestKernels(const std::string& name);
// Any AMD code object makes the fake HIP library offer its own kernels.
std::string FakeHipModule();

inline std::string BackendName(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

using Buffer = std::unique_ptr<Memory>;

// The parameter is the back end's name.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Replaces the device that tests share with one of the test's own.
  void Reopen(BackendOptions options);

  Device& device() const { return *device_; }
  Target target() const { return Must(device_->target()); }

  template <typename T>
  Buffer Upload(const std::vector<T>& values) const {
    const std::span bytes = std::as_bytes(std::span(values));
    Buffer memory = Must(device_->Allocate(std::ssize(bytes)));
    Must(device_->Write(bytes, *memory, 0));
    return memory;
  }

  template <typename T>
  std::vector<T> Download(const Buffer& memory) const {
    std::vector<T> values(memory->size() / sizeof(T));
    Must(device_->Read(*memory, 0, std::as_writable_bytes(std::span(values))));
    return values;
  }

  // A plan with the kernels of tests/backends/kernels, and no steps yet.
  Plan PlanWithKernels() const;
  // Steps over `count` elements, for such a plan.
  static Step Call(Plan& plan, const std::string& symbol, int64_t count,
                   std::vector<Slice> arguments, double task_nanoseconds = 1);

  std::unique_ptr<Program> Load(Plan plan) const;
  // Keeps the scratch memory until the test ends.
  std::unique_ptr<Execution> Start(Program& program, std::vector<Memory*> arguments,
                                   std::vector<Memory*> results);
  void Run(Program& program, std::vector<Memory*> arguments, std::vector<Memory*> results) const;
  // Advances in the shortest turns, and returns how many it took.
  static int CountTurns(Execution& execution);

 private:
  std::shared_ptr<Device> device_;
  std::vector<Buffer> scratch_;
};

// For what only the CPU has.
class CpuDeviceTest : public DeviceTest {};

}  // namespace tensord::backends
