#include "backends/gpu/host_routines.h"

#include <utility>

#include "backends/lapack/lapack_call.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

class HostRoutine final : public RoutineOperation {
 public:
  HostRoutine(const RoutineStep& step, LapackCall call, Driver& driver)
      : RoutineOperation(step), call_(std::move(call)), driver_(driver) {
    set_partition({routine().batch, call_.nanoseconds(), 1});
    // It is used on the host, but must be paid for somewhere.
    set_workspace_bytes(call_.workspace_bytes());
    set_placement(Placement::kAside);
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    const int64_t items = partition().end(part) - partition().begin(part);
    const RoutineAddresses on_device = AddressesOf(bindings, partition().begin(part));
    const std::vector<RoutineArray> arrays = ArraysOf(routine());
    std::vector<std::vector<std::byte>> on_host;
    for (const int64_t bytes : item_bytes()) on_host.emplace_back(items * bytes);
    std::vector<std::byte> workspace(call_.workspace_bytes());

    absl::Status status;
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i].access == RoutineArray::Access::kWritten) continue;
      status.Update(driver_.Copy(Direction::kToHost, on_device[i], on_host[i].data(),
                                 on_host[i].size(), stream));
    }
    status.Update(driver_.Synchronize(stream));
    TD_RETURN_IF_ERROR(status);
    for (int64_t item = 0; item < items; ++item) {
      RoutineAddresses addresses;
      for (size_t i = 0; i < arrays.size(); ++i) {
        addresses.push_back(on_host[i].data() + item * item_bytes()[i]);
      }
      call_.Run(addresses, workspace.data());
    }
    for (size_t i = 0; i < arrays.size(); ++i) {
      status.Update(driver_.Copy(Direction::kToDevice, on_host[i].data(), on_device[i],
                                 on_host[i].size(), stream));
    }
    status.Update(driver_.Synchronize(stream));
    return status;
  }

 private:
  const LapackCall call_;
  Driver& driver_;
};

}  // namespace

std::vector<Routine::Kind> HostRoutines() {
  std::vector<Routine::Kind> kinds = LapackRoutines();
  std::erase_if(kinds, [](Routine::Kind kind) { return !Routine{kind}.needs_host(); });
  return kinds;
}

MaybeOperation PrepareHostRoutine(const RoutineStep& step, Driver& driver) {
  TD_ASSIGN_OR_RETURN(LapackCall call, LapackCall::Prepare(step.routine));
  return std::make_shared<HostRoutine>(step, std::move(call), driver);
}

}  // namespace tensord::backends
