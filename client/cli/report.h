// What tensorctl prints: text for people, or JSON for scripts.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tensord/client.h"

namespace tensord::cli {

struct Timings {
  std::string device;
  int depth = 1;
  double compile_ms = 0;
  double first_run_ms = 0;
  std::vector<double> sorted_samples_ms;  // Not empty.
  int64_t scratch_bytes = 0;
};

std::string DescribeDevices(const std::vector<DeviceInfo>& devices, bool json);
// With optimised HLO, the text is a program that can be run: the rest becomes its comments.
std::string DescribeProgram(const ProgramInfo& info, const std::string& target, bool json);
std::string DescribeTimings(const Timings& timings, bool json);

// To standard output and standard error. Both escape what could control a terminal.
absl::Status Print(const std::string& text);
void PrintError(const absl::Status& error);

}  // namespace tensord::cli
