#include <absl/strings/str_cat.h>

#include <memory>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

Json DeviceJson(const DeviceInfo& device) {
  Json types = Json::array();
  for (const ElementType type : device.element_types) types.push_back(Name(type));
  return {{"name", device.name},
          {"backend", device.backend},
          {"model", device.model},
          {"server", device.server},
          {"memory_limit_bytes", device.memory_limit_bytes},
          {"memory_used_bytes", device.memory_used_bytes},
          {"compute_units", device.compute_units},
          {"element_types", types}};
}

std::string DescribeDevices(const std::vector<DeviceInfo>& devices, bool json) {
  Json list = Json::array();
  Table rows = {{"NAME", "MODEL", "UNITS", "USED", "LIMIT", "SERVER"}};
  for (const DeviceInfo& device : devices) {
    list.push_back(DeviceJson(device));
    rows.push_back({device.name, device.model, absl::StrCat(device.compute_units),
                    SizeText(device.memory_used_bytes), SizeText(device.memory_limit_bytes),
                    device.server});
  }
  return json ? JsonText(list) : TableText(rows);
}

absl::Status ListDevices(const Server& server, bool json) {
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect());
  TD_ASSIGN_OR_RETURN(const auto devices, connection.client.ListDevices(connection.call));
  TD_ASSIGN_OR_RETURN(const auto faults, connection.client.ListDeviceFaults(connection.call));
  TD_RETURN_IF_ERROR(Print(DescribeDevices(devices, json)));
  if (faults.empty()) return absl::OkStatus();
  if (json) {  // Scripts take every element of the array for a device that works.
    for (const DeviceFault& fault : faults) {
      PrintError(absl::StrCat(fault.name, " of ", fault.server, " cannot be used: ", fault.cause));
    }
    return absl::OkStatus();
  }
  Table rows = {{"UNUSABLE", "SERVER", "CAUSE"}};
  for (const DeviceFault& fault : faults) rows.push_back({fault.name, fault.server, fault.cause});
  return Print("\n" + TableText(rows));
}

}  // namespace

Command DevicesCommand() {
  const auto json = std::make_shared<bool>();
  return {.name = "devices",
          .summary = "List the devices",
          .examples = {"devices", "devices --server gpubox:7470 --json"},
          .flags = {JsonFlag(*json)},
          .run = [json](const Server& server) { return ListDevices(server, *json); }};
}

}  // namespace tensord::cli
