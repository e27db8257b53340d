// Daemons that follow one another at one address, with one state folder.
#pragma once

#include <csignal>
#include <filesystem>

#include "tests/client/fixture.h"
#include "tests/server/harness/tenants.h"

namespace tensord {

class StateTest : public testing::Test {
 protected:
  using Flags = std::vector<std::string>;

  ~StateTest() override {
    if (daemon_ != nullptr) Stop(SIGINT);
  }

  // The flags stay for later daemons.
  void Start(Flags flags) {
    flags_ = std::move(flags);
    Start();
  }
  void Start() { ASSERT_OK(TryToStart()); }
  // `variables` are further ones of its environment, as NAME=VALUE.
  absl::Status TryToStart(Flags variables = {}) {
    Flags flags = {"--backends", backend_ + backends_beside_, "--cpu-threads", "1"};
    if (has_folder_) flags.insert(flags.end(), {"--state-dir", state_});
    flags.insert(flags.end(), flags_.begin(), flags_.end());
#ifdef FAKE_HIP_LIBRARY
    if (backend_ == "rocm") variables.emplace_back("LD_PRELOAD=" FAKE_HIP_LIBRARY);
#endif
    if (!variables.empty()) {
      variables.insert(variables.begin(), {"env", "ASAN_OPTIONS=verify_asan_link_order=0"});
    }
    auto daemon = harness::DaemonProcess::Start(flags, {address_}, variables);
    if (!daemon.ok()) return daemon.status();
    daemon_ = *std::move(daemon);
    address_ = daemon_->address();
    return {};
  }
  void Stop(int signal) {
    EXPECT_EQ(daemon_->process().Finish(signal), signal == SIGKILL ? 128 + SIGKILL : 0);
    daemon_.reset();
  }
  void Restart(int signal = SIGTERM) {
    Stop(signal);
    Start();
  }

  // `tenant` is for a daemon that has TenantFlags.
  Client Connect(const std::string& tenant = "", const std::string& address = "") const {
    return Must(
        Client::Connect({.address = address.empty() ? address_ : address,
                         .device = backend_ + ":0",
                         .credentials = {.token = tenant.empty() ? "" : tenant + "-token"}}));
  }
  // `ada_has` are further fields of hers.
  Flags TenantFlags(const std::string& ada_has = "") {
    return {"--tenants",
            folder_.Write("tenants", harness::TenantsFile({harness::TenantEntry("ada", ada_has),
                                                           harness::TenantEntry("bob")}))};
  }
  static Flags With(Flags flags, const Flags& more) {
    flags.insert(flags.end(), more.begin(), more.end());
    return flags;
  }

  // In a subfolder of the state folder.
  std::vector<std::filesystem::path> Files(const char* subfolder,
                                           const std::string& extension) const {
    std::vector<std::filesystem::path> paths;
    for (const auto& entry : std::filesystem::directory_iterator(state_ + "/" + subfolder)) {
      if (entry.path().extension() == extension) paths.push_back(entry.path());
    }
    return paths;
  }

  static Tensor Hold(const Client& client, int64_t bytes, uint64_t seed = 1) {
    Tensor tensor = Must(client.Upload(Pattern(Bytes(bytes), seed)));
    EXPECT_OK(tensor.Wait());
    return tensor;
  }
  static bool HasPattern(const Tensor& tensor, uint64_t seed = 1) {
    return Must(tensor.Download()) == Pattern(tensor.shape(), seed);
  }

  ScratchFolder folder_;
  const std::string state_ = folder_.PathOf("state");
  bool has_folder_ = true;
  std::string backend_ = "cpu";
  std::string backends_beside_;
  std::string address_ = "unix:" + folder_.PathOf("socket");
  Flags flags_;
  std::unique_ptr<harness::DaemonProcess> daemon_;
};

// The parameter is a back end's name. "rocm" is a fake that can only move bytes.
class StateOnDeviceTest : public StateTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    backend_ = GetParam();
    if (backend_ == "cpu") return;
    if (const absl::Status status = TryToStart(); !status.ok()) GTEST_SKIP() << status;
    Stop(SIGINT);
  }
};

}  // namespace tensord
