#include "backends/lapack/openblas.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

namespace tensord::backends {
namespace {

std::atomic<int> openblas_threads = 0;

// OpenBLAS chooses by the processor's model, and takes one that is newer than itself for a very old
// one. Null leaves the choice to it.
const char* KernelsForThisProcessor() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    return "SkylakeX";
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "Haswell";
#endif
  return nullptr;
}

// It reads its settings from the environment, as it is loaded.
const SharedLibrary* LoadOpenBlas() {
  // NOLINTBEGIN(concurrency-mt-unsafe): devices are opened before the daemon serves.
  if (const char* kernels = KernelsForThisProcessor()) setenv("OPENBLAS_CORETYPE", kernels, 0);
  setenv("OPENBLAS_NUM_THREADS", "1", 1);
  // Its idle threads spin for 2 to this power cycles, on cores that our own threads need next.
  setenv("OPENBLAS_THREAD_TIMEOUT", "19", 0);
  // NOLINTEND(concurrency-mt-unsafe)
  absl::StatusOr<SharedLibrary> library = SharedLibrary::Open({"libopenblas.so.0"});
  absl::Status status = library.status();
  if (status.ok()) {
    for (const char* symbol : {"openblas_get_config", "openblas_set_num_threads", "dgesdd_"}) {
      library->Require(symbol);
    }
    status = library->status();
  }
  if (status.ok()) return new SharedLibrary(*std::move(library));
  spdlog::warn(
      "OpenBLAS is not used, so factorisations run as generated code, and eig not at all: {}",
      std::string(status.message()));
  return nullptr;
}

}  // namespace

const SharedLibrary* OpenBlas() {
  static const SharedLibrary* const library = LoadOpenBlas();
  return library;
}

std::string OpenBlasVersion() {
  return reinterpret_cast<const char* (*)()>(OpenBlas()->Find("openblas_get_config"))();
}

void SetOpenBlasThreads(int threads) {
  int unset = 0;
  openblas_threads.compare_exchange_strong(unset, threads);
}

int OpenBlasThreads() { return openblas_threads; }

void StartOpenBlasThreads() {
  static std::once_flag started;
  std::call_once(started, [] {
    SetOpenBlasThreads(1);
    reinterpret_cast<void (*)(int)>(OpenBlas()->Find("openblas_set_num_threads"))(openblas_threads);
  });
}

}  // namespace tensord::backends
