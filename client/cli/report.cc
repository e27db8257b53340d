#include "client/cli/report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "core/file.h"
#include "tensord/absl_status.h"

namespace tensord::cli {
namespace {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

std::string JsonText(const Json& value) {
  return value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::string TableText(const Table& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppend(&line, row[i], std::string(widths[i] - row[i].size() + 2, ' '));
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string CellText(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return absl::StrFormat("%.4f", value.get<double>());
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(CellText(item));
  return items.empty() ? "none" : absl::StrJoin(items, ", ");
}

// As text, a line for each field.
std::string FieldsText(const Json& fields, bool json) {
  if (json) return JsonText(fields);
  Table rows;
  for (const auto& field : fields.items()) rows.push_back({field.key(), CellText(field.value())});
  return TableText(rows);
}

std::string SizeText(int64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < std::size(kUnits); ++unit) size /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 1, size, kUnits[unit]);
}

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

Json ProgramJson(const ProgramInfo& info, const std::string& target) {
  Json parameters = Json::array();
  for (const Shape& shape : info.signature.parameters) parameters.push_back(shape.ToString());
  Json aliases = Json::array();
  for (const Alias& alias : info.signature.aliases) {
    aliases.push_back({{"parameter", alias.parameter}, {"result", alias.result}});
  }
  const CompileStatistics& statistics = info.statistics;
  return {{"name", info.signature.name},
          {"target", target},
          {"parameters", parameters},
          {"result", info.signature.result.ToString()},
          {"aliases", aliases},
          {"compile_ms", statistics.compile_ms},
          {"from_cache", info.from_cache},
          {"input_instructions", statistics.input_instructions},
          {"optimized_instructions", statistics.optimized_instructions},
          {"kernels", statistics.kernels},
          {"kernel_launches", statistics.kernel_launches},
          {"library_calls", statistics.library_calls},
          {"flops", statistics.flops},
          {"scratch_bytes", info.scratch_bytes},
          {"constant_bytes", statistics.constant_bytes},
          {"passes", statistics.passes}};
}

std::string WithoutControls(const std::string& text) {
  std::string safe;
  for (const char c : text) {
    if (absl::ascii_iscntrl(c) && c != '\n' && c != '\t') {
      absl::StrAppendFormat(&safe, "\\x%02x", c);
    } else {
      safe += c;
    }
  }
  return safe;
}

}  // namespace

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

std::string DescribeProgram(const ProgramInfo& info, const std::string& target, bool json) {
  Json fields = ProgramJson(info, target);
  if (info.optimized_hlo.empty()) return FieldsText(fields, json);
  if (json) {
    fields["optimized_hlo"] = info.optimized_hlo;
    return JsonText(fields);
  }
  std::string summary = FieldsText(fields, json);
  summary.pop_back();
  return absl::StrCat("// ", absl::StrReplaceAll(summary, {{"\n", "\n// "}}), "\n\n",
                      info.optimized_hlo);
}

std::string DescribeTimings(const Timings& timings, bool json) {
  const std::vector<double>& samples = timings.sorted_samples_ms;
  const size_t count = samples.size();
  return FieldsText({{"device", timings.device},
                     {"iterations", count},
                     {"depth", timings.depth},
                     {"median_ms", (samples[(count - 1) / 2] + samples[count / 2]) / 2},
                     {"min_ms", samples.front()},
                     {"max_ms", samples.back()},
                     {"compile_ms", timings.compile_ms},
                     {"first_run_ms", timings.first_run_ms},
                     {"scratch_bytes", timings.scratch_bytes}},
                    json);
}

absl::Status Print(const std::string& text) {
  if (std::fputs(WithoutControls(text).c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    return FileError("write", "standard output");
  }
  return absl::OkStatus();
}

void PrintError(const absl::Status& error) {
  std::fprintf(stderr, "tensorctl: %s\n", WithoutControls(FromAbsl(error).ToString()).c_str());
}

}  // namespace tensord::cli
