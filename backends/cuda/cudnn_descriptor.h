// cuDNN's graph ("backend") API, in which everything is a descriptor with attributes.
#pragma once

#include <absl/status/statusor.h>
#include <cudnn_graph.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/runtime/shared_library.h"

namespace tensord::backends {

struct CudnnApi {
  absl::Status Check(const char* call, cudnnStatus_t result) const;

  SharedLibrary library;
  TD_LIBRARY_FUNCTION(cudnnBackendCreateDescriptor);
  TD_LIBRARY_FUNCTION(cudnnBackendDestroyDescriptor);
  TD_LIBRARY_FUNCTION(cudnnBackendExecute);
  TD_LIBRARY_FUNCTION(cudnnBackendFinalize);
  TD_LIBRARY_FUNCTION(cudnnBackendGetAttribute);
  TD_LIBRARY_FUNCTION(cudnnBackendSetAttribute);
  TD_LIBRARY_FUNCTION(cudnnCreate);
  TD_LIBRARY_FUNCTION(cudnnDestroy);
  TD_LIBRARY_FUNCTION(cudnnGetErrorString);
  TD_LIBRARY_FUNCTION(cudnnGetLastErrorString);
  TD_LIBRARY_FUNCTION(cudnnGetVersion);
  TD_LIBRARY_FUNCTION(cudnnSetStream);
};

// A shared handle. It keeps alive the descriptors that it refers to, and remembers the first error
// in itself or in them, so that a whole graph needs one check.
class CudnnDescriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  CudnnDescriptor(const CudnnApi& api, cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return state_->handle; }
  const absl::Status& status() const { return state_->status; }

  template <typename T>
  CudnnDescriptor& Set(Attribute attribute, cudnnBackendAttributeType_t type, T value) {
    return SetArray(attribute, type, 1, static_cast<const void*>(&value));
  }
  CudnnDescriptor& Set(Attribute attribute, const std::vector<int64_t>& values);
  CudnnDescriptor& Set(Attribute attribute, const CudnnDescriptor& other);
  CudnnDescriptor& Set(Attribute attribute, const std::vector<CudnnDescriptor>& others);
  CudnnDescriptor& SetArray(Attribute attribute, cudnnBackendAttributeType_t type, size_t count,
                            const void* values);
  CudnnDescriptor& Finalize();

  // Up to `most` values; none after an error.
  template <typename T>
  std::vector<T> Get(Attribute attribute, cudnnBackendAttributeType_t type, size_t most) const {
    std::vector<T> values(most);
    values.resize(GetArray(attribute, type, most, values.data()));
    return values;
  }
  std::vector<CudnnDescriptor> GetDescriptors(Attribute attribute,
                                              cudnnBackendDescriptorType_t type, size_t most) const;

 private:
  struct State {
    ~State();

    const CudnnApi* api = nullptr;
    cudnnBackendDescriptor_t handle = nullptr;
    absl::Status status;
    std::vector<std::shared_ptr<State>> referred;
  };

  size_t GetArray(Attribute attribute, cudnnBackendAttributeType_t type, size_t most,
                  void* values) const;

  std::shared_ptr<State> state_;
};

}  // namespace tensord::backends
