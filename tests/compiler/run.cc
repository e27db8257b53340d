#include "tests/compiler/run.h"

#include <cstdlib>
#include <map>

#include "backends/registry.h"
#include "compiler/compiler.h"
#include "core/array/packing.h"
#include "core/base/status_macros.h"
#include "core/plan/verify_plan.h"

namespace tensord {
namespace {

using backends::Device;
using backends::Memory;

struct LoadedPlan {
  std::shared_ptr<const Plan> plan;
  std::unique_ptr<backends::Program> program;
};

absl::StatusOr<LoadedPlan> CompileAndLoad(Device& device, compiler::Job job) {
  TD_ASSIGN_OR_RETURN(job.target, device.target());
  while (true) {
    TD_ASSIGN_OR_RETURN(Plan compiled, compiler::Compile(job));
    TD_RETURN_IF_ERROR(VerifyPlan(compiled));
    auto plan = std::make_shared<const Plan>(std::move(compiled));
    TD_ASSIGN_OR_RETURN(backends::Loaded loaded, device.Load(plan));
    if (loaded.program != nullptr) return LoadedPlan{plan, std::move(loaded.program)};
    for (const int32_t call : loaded.refused_calls) job.refused_calls.push_back(call);
  }
}

class Allocations {
 public:
  explicit Allocations(Device& device) : device_(device) {}

  absl::StatusOr<Memory*> Holding(std::span<const std::byte> bytes) {
    TD_ASSIGN_OR_RETURN(owned_.emplace_back(), device_.Allocate(std::ssize(bytes)));
    TD_RETURN_IF_ERROR(device_.Write(bytes, *owned_.back(), 0));
    return owned_.back().get();
  }

  absl::StatusOr<Memory*> Holding(const Literal& array) {
    if (!IsPacked(array.shape())) return Holding(array.bytes());
    std::vector<std::byte> packed(DeviceBytes(array.shape()));
    PackElements(array.bytes(), packed.data(), 0);
    return Holding(packed);
  }

  absl::Status Read(const Memory& memory, Literal& array) {
    if (!IsPacked(array.shape())) return device_.Read(memory, 0, array.mutable_bytes());
    std::vector<std::byte> packed(DeviceBytes(array.shape()));
    TD_RETURN_IF_ERROR(device_.Read(memory, 0, packed));
    UnpackElements(packed.data(), 0, array.mutable_bytes());
    return {};
  }

  absl::StatusOr<Memory*> Junk(int64_t bytes) {
    return Holding(std::vector<std::byte>(bytes, std::byte{0xfb}));
  }

 private:
  Device& device_;
  std::vector<std::unique_ptr<Memory>> owned_;
};

}  // namespace

Device* TestDevice(const std::string& name) {
  static auto& opened = *new std::map<std::string, std::vector<std::unique_ptr<Device>>>;
  const auto [entry, added] = opened.try_emplace(name.substr(0, name.find(':')));
  if (added) {
    auto devices = backends::OpenDevices({.backends = {entry->first}});
    if (devices.ok()) entry->second = *std::move(devices);
  }
  for (const auto& device : entry->second) {
    if (device->info().name == name) return device.get();
  }
  return nullptr;
}

std::string TestDeviceName() {
  const char* name = std::getenv("TENSORD_TEST_DEVICE");
  return name != nullptr ? name : "cpu:0";
}

absl::StatusOr<std::vector<Literal>> RunCompiled(Device& device, const std::string& program,
                                                 const std::vector<Literal>& arguments,
                                                 const CompileOptions& options) {
  TD_ASSIGN_OR_RETURN(const LoadedPlan loaded,
                      CompileAndLoad(device, {.program = program, .options = options}));
  const Signature& signature = loaded.plan->signature;
  const std::vector<Shape> parameters = Shape::Tuple(signature.parameters).Leaves();
  if (parameters.size() != arguments.size())
    return absl::InvalidArgumentError("wrong argument count");

  Allocations memory(device);
  backends::ExecutionBuffers buffers;
  for (size_t i = 0; i < arguments.size(); ++i) {
    TD_ASSIGN_OR_RETURN(const Literal argument, arguments[i].WithLayout(parameters[i].layout()));
    TD_ASSIGN_OR_RETURN(buffers.arguments.emplace_back(), memory.Holding(argument));
  }
  std::vector<Literal> results;
  for (const Shape& shape : signature.result.Leaves()) {
    TD_ASSIGN_OR_RETURN(results.emplace_back(), Literal::Uninitialized(shape));
    TD_ASSIGN_OR_RETURN(buffers.results.emplace_back(), memory.Junk(DeviceBytes(shape)));
  }
  for (const auto& [parameter, result] : signature.aliases) {
    buffers.results[result] = buffers.arguments[parameter];
  }
  TD_ASSIGN_OR_RETURN(buffers.scratch, memory.Junk(loaded.program->scratch_bytes()));

  TD_ASSIGN_OR_RETURN(const auto execution, device.Start(*loaded.program, buffers));
  for (bool done = false; !done;) {
    const auto end_of_turn = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
    TD_ASSIGN_OR_RETURN(done, execution->Advance(end_of_turn));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    TD_RETURN_IF_ERROR(memory.Read(*buffers.results[i], results[i]));
  }
  return results;
}

}  // namespace tensord
