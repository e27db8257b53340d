#include "server/daemon/gpu_metrics.h"

#include <optional>

#include "backends/runtime/shared_library.h"
#include "server/telemetry/metric_snapshot.h"

namespace tensord::server {
namespace {

// The little of NVML's interface that is needed, so that building takes no header of NVIDIA's.
// Every function gives zero on success.
struct Nvml {
  using Gpu = void*;
  struct Percentages {
    unsigned gpu = 0;
    unsigned memory = 0;
  };
  static constexpr int kDieSensor = 0;

  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(library.Find(name));
    return function != nullptr && function(arguments...) == 0;
  }

  backends::SharedLibrary library;
};

std::optional<Nvml> StartNvml() {
  const auto library = backends::SharedLibrary::Open({"libnvidia-ml.so.1"});
  if (!library.ok() || !Nvml{*library}.Call("nvmlInit_v2")) return std::nullopt;
  return Nvml{*library};
}

void AddReadings(const Nvml& nvml, unsigned index, MetricSnapshot& out) {
  Nvml::Gpu gpu = nullptr;
  char uuid[96] = {};
  if (!nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &gpu) ||
      !nvml.Call("nvmlDeviceGetUUID", gpu, +uuid, unsigned{sizeof(uuid)})) {
    return;
  }
  const MetricSnapshot::Labels labels = {{"gpu", std::to_string(index)}, {"uuid", uuid}};
  if (Nvml::Percentages busy; nvml.Call("nvmlDeviceGetUtilizationRates", gpu, &busy)) {
    out.Add("tensord_gpu_utilization_ratio", "The share of time in which any process's kernel ran",
            labels, busy.gpu / 100.0);
  }
  if (unsigned milliwatts = 0; nvml.Call("nvmlDeviceGetPowerUsage", gpu, &milliwatts)) {
    out.Add("tensord_gpu_power_watts", "The board's power", labels, milliwatts / 1000.0);
  }
  if (unsigned heat = 0; nvml.Call("nvmlDeviceGetTemperature", gpu, Nvml::kDieSensor, &heat)) {
    out.Add("tensord_gpu_temperature_celsius", "The die's temperature", labels, heat);
  }
}

}  // namespace

MetricFamilies CollectGpuMetrics() {
  static const std::optional<Nvml> nvml = StartNvml();
  MetricSnapshot snapshot;
  if (unsigned count = 0; nvml && nvml->Call("nvmlDeviceGetCount_v2", &count)) {
    for (unsigned index = 0; index < count; ++index) AddReadings(*nvml, index, snapshot);
  }
  return std::move(snapshot.families);
}

}  // namespace tensord::server
