#include "backends/cuda/nvidia_library.h"

#include <vector>

#include "core/plan/gpu_toolkits.h"

namespace tensord::backends {

absl::StatusOr<SharedLibrary> OpenNvidiaLibrary(const std::string& name,
                                                const std::string& first_folder) {
  // A second copy from another folder would be loaded beside the first.
  if (SharedLibrary::IsLoaded(name)) return SharedLibrary::Open({name});
  std::vector<std::string> candidates = FindCudaLibraries(name);
  candidates.insert(candidates.begin(), name);
  if (!first_folder.empty()) candidates.insert(candidates.begin(), first_folder + "/" + name);
  return SharedLibrary::Open(candidates);
}

absl::StatusOr<SharedLibrary> OpenForDriver(int driver_version, const std::string& name_for_13,
                                            const std::string& name_for_12) {
  if (driver_version < 13000) return OpenNvidiaLibrary(name_for_12);
  absl::StatusOr<SharedLibrary> newer = OpenNvidiaLibrary(name_for_13);
  if (newer.ok()) return newer;
  absl::StatusOr<SharedLibrary> older = OpenNvidiaLibrary(name_for_12);
  return older.ok() ? older : newer;
}

}  // namespace tensord::backends
