// Compiles and runs programs on a device of this process, with no daemon between.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "backends/device.h"
#include "tensord/compile_options.h"
#include "tensord/literal.h"

namespace tensord {

// A device such as "cpu:0", opened on first use; null if the machine has none of that name.
backends::Device* TestDevice(const std::string& name);

// The device named by TENSORD_TEST_DEVICE, else cpu:0.
std::string TestDeviceName();

// Arguments may be in any layout, and are donated wherever the program allows it. Results are in
// the layouts of the signature. Fresh memory is filled with junk first.
absl::StatusOr<std::vector<Literal>> RunCompiled(backends::Device& device,
                                                 const std::string& program,
                                                 const std::vector<Literal>& arguments,
                                                 const CompileOptions& options = {});

}  // namespace tensord
