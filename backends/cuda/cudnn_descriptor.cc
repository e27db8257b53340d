#ifdef TENSORD_WITH_CUDNN

#include "backends/cuda/cudnn_descriptor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

namespace tensord::backends {

absl::Status CudnnApi::Check(const char* call, cudnnStatus_t result) const {
  if (result == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  return absl::InternalError(
      absl::StrCat(call, " failed: ", cudnnGetErrorString(result), " ", detail.data()));
}

CudnnDescriptor::State::~State() {
  if (handle != nullptr) api->cudnnBackendDestroyDescriptor(handle);
}

CudnnDescriptor::CudnnDescriptor(const CudnnApi& api, cudnnBackendDescriptorType_t type)
    : state_(std::make_shared<State>()) {
  state_->api = &api;
  state_->status = api.Check("cudnnBackendCreateDescriptor",
                             api.cudnnBackendCreateDescriptor(type, &state_->handle));
}

CudnnDescriptor& CudnnDescriptor::Set(Attribute attribute, const std::vector<int64_t>& values) {
  return SetArray(attribute, CUDNN_TYPE_INT64, values.size(), values.data());
}

CudnnDescriptor& CudnnDescriptor::Set(Attribute attribute, const CudnnDescriptor& other) {
  return Set(attribute, std::vector{other});
}

CudnnDescriptor& CudnnDescriptor::Set(Attribute attribute,
                                      const std::vector<CudnnDescriptor>& others) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const CudnnDescriptor& other : others) {
    state_->status.Update(other.status());
    state_->referred.push_back(other.state_);
    handles.push_back(other.get());
  }
  return SetArray(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.size(), handles.data());
}

CudnnDescriptor& CudnnDescriptor::SetArray(Attribute attribute, cudnnBackendAttributeType_t type,
                                           size_t count, const void* values) {
  if (!status().ok()) return *this;
  const CudnnApi& api = *state_->api;
  state_->status = api.Check("cudnnBackendSetAttribute",
                             api.cudnnBackendSetAttribute(get(), attribute, type, count, values));
  return *this;
}

CudnnDescriptor& CudnnDescriptor::Finalize() {
  if (!status().ok()) return *this;
  const CudnnApi& api = *state_->api;
  state_->status = api.Check("cudnnBackendFinalize", api.cudnnBackendFinalize(get()));
  return *this;
}

std::vector<CudnnDescriptor> CudnnDescriptor::GetDescriptors(Attribute attribute,
                                                             cudnnBackendDescriptorType_t type,
                                                             size_t most) const {
  std::vector<CudnnDescriptor> found;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (size_t i = 0; i < most; ++i) {
    handles.push_back(found.emplace_back(*state_->api, type).get());
    found.back().state_->referred.push_back(state_);
  }
  const size_t count = GetArray(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles.data());
  found.erase(found.begin() + count, found.end());
  return found;
}

size_t CudnnDescriptor::GetArray(Attribute attribute, cudnnBackendAttributeType_t type, size_t most,
                                 void* values) const {
  int64_t count = 0;
  const bool succeeded =
      status().ok() && state_->api->cudnnBackendGetAttribute(get(), attribute, type, most, &count,
                                                             values) == CUDNN_STATUS_SUCCESS;
  return succeeded ? std::min<size_t>(count, most) : 0;
}

}  // namespace tensord::backends

#endif
