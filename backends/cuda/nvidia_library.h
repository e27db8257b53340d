// Opens the libraries of the CUDA toolkit and of cuDNN.
#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "backends/runtime/shared_library.h"

namespace tensord::backends {

// Looks in `first_folder` if there is one, then where the system's loader looks, and then wherever
// NVIDIA's files may be installed. Once it is open, other libraries find it by its name.
absl::StatusOr<SharedLibrary> OpenNvidiaLibrary(const std::string& name,
                                                const std::string& first_folder = "");

// A library runs only on a driver of its own major version of CUDA, or of a later one.
absl::StatusOr<SharedLibrary> OpenForDriver(int driver_version, const std::string& name_for_13,
                                            const std::string& name_for_12);

}  // namespace tensord::backends
