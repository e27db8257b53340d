// Tests that run on each kind of device that the machine has.
#pragma once

#include <optional>

#include "tests/client/fixture.h"

namespace tensord {

// The parameter is a back end's name. "rocm" is a fake that can only move bytes.
class OnDeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    std::optional<ScopedVariable> preload;
    const ScopedVariable allow_preload("ASAN_OPTIONS", "verify_asan_link_order=0");
#ifdef FAKE_HIP_LIBRARY
    if (GetParam() == "rocm") preload.emplace("LD_PRELOAD", FAKE_HIP_LIBRARY);
#endif
    auto daemon = harness::DaemonProcess::Start({"--backends", GetParam()}, {"127.0.0.1:0"});
    if (!daemon.ok() && GetParam() != "cpu" && !preload) GTEST_SKIP() << daemon.status();
    daemon_ = Must(std::move(daemon));
    client_ = Connect();
  }

  Client Connect() const {
    return Must(Client::Connect({.address = daemon_->address(), .device = GetParam() + ":0"}));
  }
  const Client& client() const { return *client_; }

 private:
  std::unique_ptr<harness::DaemonProcess> daemon_;
  std::optional<Client> client_;
};

#define ON_BACKENDS(suite, ...)                                   \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), \
                           [](const auto& test) { return test.param; })

}  // namespace tensord
