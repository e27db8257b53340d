// The current device, streams and events, and PyTorch's hooks. Each device has one stream.
#include <ATen/ATen.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <future>
#include <map>
#include <mutex>

#include "client/torch/native/device.h"
#include "client/torch/native/session.h"
#include "client/torch/native/trace.h"

namespace tensord::pytorch {
namespace {

// Autograd counts the devices once, at the first backward pass, even if that is on the CPU.
constexpr at::DeviceIndex kDevicesUntilConnected = 16;

thread_local at::DeviceIndex current_device = 0;

// The time is when the client heard that the device had got there.
struct Marker {
  int device;
  Event reached;
  std::shared_future<std::chrono::steady_clock::time_point> time;
};

class RemoteGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  at::DeviceType type() const override { return at::kPrivateUse1; }
  at::Device getDevice() const override { return {type(), current_device}; }
  void setDevice(at::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(at::Device device) const noexcept override {
    if (device.has_index()) current_device = device.index();
  }
  at::Device exchangeDevice(at::Device device) const override {
    const at::Device old = getDevice();
    setDevice(device);
    return old;
  }
  at::DeviceIndex deviceCount() const noexcept override {
    return IsConnected() ? static_cast<at::DeviceIndex>(Devices().size()) : kDevicesUntilConnected;
  }

  c10::Stream getStream(at::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT,
                       at::Device(type(), static_cast<at::DeviceIndex>(DeviceIndexOf(device))));
  }
  c10::Stream getDefaultStream(at::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(at::Device device, int /*priority*/) const override {
    return getStream(device);
  }
  c10::Stream getStreamFromGlobalPool(at::Device device, bool /*is_urgent*/) const override {
    return getStream(device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  bool queryStream(const c10::Stream& stream) const override {
    synchronizeStream(stream);
    return true;
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    synchronizeDevice(stream.device_index());
  }
  void synchronizeDevice(at::DeviceIndex device) const override {
    Trace& trace = Trace::Of(device < 0 ? current_device : device);
    trace.AwaitAndCheck(trace.Marker());
  }

  void record(void** event, const c10::Stream& stream, at::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    const auto time = std::make_shared<std::promise<std::chrono::steady_clock::time_point>>();
    auto marker = std::make_unique<Marker>(Marker{
        stream.device_index(), Trace::Of(stream.device_index()).Marker(), time->get_future()});
    marker->reached.OnDone(
        [time](const Status&) { time->set_value(std::chrono::steady_clock::now()); });
    delete static_cast<Marker*>(std::exchange(*event, marker.release()));
  }
  void destroyEvent(void* event, at::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Marker*>(event);
  }
  // Values order the work by themselves, also between devices.
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* event) const override {
    return event == nullptr || static_cast<Marker*>(event)->reached.done();
  }
  void synchronizeEvent(void* event) const override {
    if (const auto* marker = static_cast<Marker*>(event))
      Trace::Of(marker->device).AwaitAndCheck(marker->reached);
  }
  double elapsedTime(void* first, void* second, at::DeviceIndex /*device*/) const override {
    for (void* event : {first, second}) Await(static_cast<Marker*>(event)->reached);
    return std::chrono::duration<double, std::milli>(static_cast<Marker*>(second)->time.get() -
                                                     static_cast<Marker*>(first)->time.get())
        .count();
  }
};

// Ordinary memory, since every upload is copied. It only remembers what was asked to be pinned.
class PinnedAllocator final : public at::Allocator {
 public:
  static PinnedAllocator& Get() {
    static auto* const allocator = new PinnedAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t size) override {
    c10::DataPtr block = c10::GetDefaultCPUAllocator()->allocate(std::max<size_t>(size, 1));
    void* address = block.get();
    const std::lock_guard lock(mutex_);
    blocks_[address] = std::move(block);
    return {address, address, Free, at::Device(at::kCPU)};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }

  bool Has(const void* address) {
    const std::lock_guard lock(mutex_);
    return blocks_.contains(address);
  }

 private:
  static void Free(void* address) {
    const std::lock_guard lock(Get().mutex_);
    Get().blocks_.erase(address);
  }

  std::mutex mutex_;
  std::map<const void*, c10::DataPtr> blocks_;
};

class RemoteHooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(at::DeviceIndex /*device*/) const override { return IsConnected(); }
  const at::Generator& getDefaultGenerator(at::DeviceIndex device) const override {
    return DefaultGenerator(device < 0 ? current_device : device);
  }
  at::Generator getNewGenerator(at::DeviceIndex device) const override {
    return NewGenerator(device < 0 ? current_device : device);
  }
  at::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::Get(); }
  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::Get().Has(data); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    ResizeStorage(storage, bytes);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, RemoteGuard);
[[maybe_unused]] const bool kHasHooks =
    (at::RegisterPrivateUse1HooksInterface(new RemoteHooks()), true);

}  // namespace

int CurrentDevice() { return current_device; }

int DeviceIndexOf(std::optional<at::Device> device) {
  return device && device->has_index() ? device->index() : current_device;
}

}  // namespace tensord::pytorch
