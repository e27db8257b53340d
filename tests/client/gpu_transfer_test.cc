// Memory that the host cannot address takes other paths through the daemon. A fake HIP library
// provides such a device on any machine.
#include "tests/client/fixture.h"

namespace tensord {
namespace {

TEST(GpuTransfer, BytesReachTheDeviceAndComeBackByEveryPath) {
#ifndef FAKE_HIP_LIBRARY
  GTEST_SKIP() << "the ROCm back end is not built";
#else
  const ScratchFolder folder;
  const ScopedVariable preload("LD_PRELOAD", FAKE_HIP_LIBRARY);
  const ScopedVariable allow_preload("ASAN_OPTIONS", "verify_asan_link_order=0");
  const auto daemon = Must(harness::DaemonProcess::Start(
      {"--backends", "rocm,cpu"}, {"127.0.0.1:0", "unix:" + folder.PathOf("socket")}));
  for (const std::string& address : {daemon->address(0), daemon->address(1)}) {
    const Client client = Must(Client::Connect({.address = address, .device = "rocm:0"}));
    for (const int64_t size : {int64_t{0}, int64_t{5}, kMiB / 8, 17 * kMiB + 1}) {
      const Literal sent = Pattern(Bytes(size), size);
      const Tensor on_gpu = Must(client.Upload(sent));
      EXPECT_OK(on_gpu.Wait());
      EXPECT_TRUE(Must(on_gpu.Download()) == sent) << size;
      const Tensor back = Must(Must(on_gpu.CopyTo("cpu:0")).CopyTo("rocm:0"));
      EXPECT_OK(client.Synchronize());
      EXPECT_TRUE(Must(back.Download()) == sent) << size;
    }
  }
#endif
}

}  // namespace
}  // namespace tensord
