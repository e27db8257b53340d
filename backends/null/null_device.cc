#include "backends/null/null_device.h"

#include <absl/strings/str_cat.h>

namespace tensord::backends {
namespace {

class NullDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<Target> target() const override { return Refuse("Compile"); }

  absl::StatusOr<std::unique_ptr<Memory>> Allocate(int64_t /*bytes*/, MemoryAccount* /*account*/,
                                                   QuotaCheck /*check*/) override {
    return Refuse("Allocate");
  }
  int64_t memory_used_bytes() const override { return 0; }
  void Trim() override {}
  void TrimUnused() override {}

  absl::Status Write(std::span<const std::byte> /*bytes*/, Memory& /*memory*/,
                     int64_t /*offset*/) override {
    return Refuse("Write");
  }
  absl::Status Read(const Memory& /*memory*/, int64_t /*offset*/,
                    std::span<std::byte> /*out*/) override {
    return Refuse("Read");
  }
  absl::Status Copy(const Memory& /*source*/, Memory& /*destination*/) override {
    return Refuse("Copy");
  }

  absl::StatusOr<Loaded> Load(std::shared_ptr<const Plan> /*plan*/,
                              MemoryAccount* /*account*/) override {
    return Refuse("Load");
  }
  absl::StatusOr<std::unique_ptr<Execution>> Start(Program& /*program*/,
                                                   ExecutionBuffers /*buffers*/,
                                                   const ExecutionOptions& /*options*/) override {
    return Refuse("Execute");
  }
  absl::StatusOr<std::shared_ptr<Event>> Record() override { return nullptr; }

 private:
  absl::Status Refuse(const char* operation) const {
    return absl::UnimplementedError(
        absl::StrCat(operation, " is not implemented by ", info_.name, ", which refuses all work"));
  }

  DeviceInfo info_{.name = "null:0", .backend = "null", .model = "none"};
};

}  // namespace

std::unique_ptr<Device> MakeNullDevice() { return std::make_unique<NullDevice>(); }

}  // namespace tensord::backends
