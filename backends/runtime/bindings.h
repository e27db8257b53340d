#pragma once

#include <absl/container/inlined_vector.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/plan/plan.h"

namespace tensord::backends {

// Where one execution's buffers lie, in the device's address space.
class Bindings {
 public:
  Bindings(std::byte* scratch, std::byte* constants, std::byte* workspace, size_t parameter_count)
      : bases_{scratch, constants}, first_{0, 1, 2, 2 + parameter_count}, workspace_(workspace) {}

  // Takes the parameters, then the results.
  void Add(std::byte* buffer) { bases_.push_back(buffer); }

  template <typename T = std::byte>
  T* At(const Slice& slice) const {
    std::byte* base = bases_[first_[static_cast<size_t>(slice.space)] + slice.index];
    return reinterpret_cast<T*>(base + slice.offset);
  }
  // Null for an absent slice.
  template <typename T = std::byte>
  T* At(const std::optional<Slice>& slice) const {
    return slice ? At<T>(*slice) : nullptr;
  }

  // At least Operation::workspace_bytes, of no use beyond one Operation. It lies in the same
  // buffer as the arena.
  std::byte* workspace() const { return workspace_; }

 private:
  absl::InlinedVector<std::byte*, 16> bases_;
  std::array<size_t, 4> first_;  // Of each Slice::Space, in `bases_`.
  std::byte* workspace_;
};

}  // namespace tensord::backends
