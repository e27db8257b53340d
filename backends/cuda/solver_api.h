// The functions of cuSOLVER and cuBLAS. Only for builds that have their headers.
#pragma once

#include <absl/strings/str_cat.h>
#include <cublas_v2.h>
#include <cusolverDn.h>

#include <string>

#include "backends/gpu/driver.h"
#include "backends/runtime/shared_library.h"
#include "core/array/float_format.h"

namespace tensord::backends {

// Both libraries use zero for success.
template <typename Code>
absl::Status CheckSolver(const char* call, Code code) {
  if (static_cast<int>(code) == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(call, " failed with code ", static_cast<int>(code)));
}

#define TD_SOLVER(api, function, ...) CheckSolver(#function, (api).function(__VA_ARGS__))

// One of the four functions that differ in the type of their numbers. It has the signature of that
// for float, whose pointers stand for those of any type.
template <typename Function>
struct ForType;

template <typename Code, typename... Parameters>
struct ForType<Code(Parameters...)> {
  template <typename... Arguments>
  absl::Status operator()(Arguments... arguments) const {
    if (function == nullptr) return absl::NotFoundError("NVIDIA's library lacks " + name);
    return CheckSolver(name.c_str(),
                       reinterpret_cast<Code (*)(Parameters...)>(function)(arguments...));
  }

  std::string name;
  void* function = nullptr;
};

// A device's address, as whichever pointer a function takes.
struct AnyPointer {
  template <typename T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(address);
  }

  void* address;
};

struct CublasApi {
  SharedLibrary library;
  TD_LIBRARY_FUNCTION(cublasCreate);
  TD_LIBRARY_FUNCTION(cublasDestroy);
  TD_LIBRARY_FUNCTION(cublasSetStream);
};

struct CusolverApi {
  SharedLibrary library;
  TD_LIBRARY_FUNCTION(cusolverDnCreate);
  TD_LIBRARY_FUNCTION(cusolverDnCreateGesvdjInfo);
  TD_LIBRARY_FUNCTION(cusolverDnCreateParams);
  TD_LIBRARY_FUNCTION(cusolverDnCreateSyevjInfo);
  TD_LIBRARY_FUNCTION(cusolverDnDestroy);
  TD_LIBRARY_FUNCTION(cusolverDnDestroyGesvdjInfo);
  TD_LIBRARY_FUNCTION(cusolverDnDestroyParams);
  TD_LIBRARY_FUNCTION(cusolverDnDestroySyevjInfo);
  TD_LIBRARY_FUNCTION(cusolverDnSetStream);
  TD_LIBRARY_FUNCTION(cusolverDnXgesvdp);
  TD_LIBRARY_FUNCTION(cusolverDnXgesvdp_bufferSize);
  TD_LIBRARY_FUNCTION(cusolverGetVersion);
};

// What the libraries keep for the work of one stream. One thread at a time may use it.
struct SolverHandles {
  Owned<cublasContext> blas;
  Owned<cusolverDnContext> solver;
  Owned<cusolverDnParams> parameters;
  Owned<syevjInfo> eigh_settings;
  Owned<gesvdjInfo> svd_settings;
};

}  // namespace tensord::backends
