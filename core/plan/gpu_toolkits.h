// Where the files of CUDA and ROCm are installed. The daemon and its compile workers search alike,
// so this reads only variables that the workers inherit: CUDA_HOME, CUDA_PATH, ROCM_PATH and PATH.
#pragma once

#include <string>
#include <vector>

namespace tensord {

// The files that match these patterns, pattern by pattern. `*` matches any part of a name, and of
// one pattern's matches the highest version comes first: cuda-12.10, then cuda-12.9.
std::vector<std::string> FindFiles(const std::vector<std::string>& patterns);

// Each of these gives all that it finds, the preferred one first.
//
// NVIDIA's files are looked for under CUDA_HOME, under CUDA_PATH, in the toolkit's usual folders,
// and in the pip wheels of each Python environment that is on PATH or holds this program.
std::vector<std::string> FindCudaLibraries(const std::string& name);
std::vector<std::string> FindLibdevice();
// AMD's are looked for under ROCM_PATH and /opt/rocm, and where Debian's packages put them.
std::vector<std::string> FindRocmLibraries(const std::string& name);
std::vector<std::string> FindOcml();
std::vector<std::string> FindRocmLinkers();

}  // namespace tensord
