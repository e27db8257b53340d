#include "client/link/ssh_transport.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <mutex>
#include <utility>

#include "client/link/endpoint.h"
#include "client/link/grpc_transport.h"
#include "client/link/ssh_process.h"
#include "core/base/status_macros.h"
#include "proto/wire/posix.h"

namespace tensord::client {
namespace {

// A host may lock out whoever keeps failing to log in.
constexpr std::chrono::milliseconds kShortestLoginPause{250};
constexpr std::chrono::milliseconds kLongestLoginPause{20'000};
constexpr std::chrono::minutes kPauseAfterDenial{3};
// It leaves time to type a password.
constexpr std::chrono::minutes kLongestLogin{2};

bool IsDenial(const absl::Status& failure) {
  return std::ranges::any_of(
      std::array{"Permission denied (", "authentication failures", "Host key verification failed"},
      [&](const char* text) { return absl::StrContains(failure.message(), text); });
}

class SharedChannel final : public wire::Channel {
 public:
  explicit SharedChannel(std::shared_ptr<wire::Channel> channel) : channel_(std::move(channel)) {}

  std::unique_ptr<wire::ClientStream> Open(const std::string& method,
                                           const std::string& session) override {
    return channel_->Open(method, session);
  }

 private:
  const std::shared_ptr<wire::Channel> channel_;
};

class SshTransport final : public wire::Transport {
 public:
  explicit SshTransport(SshAddress address) : login_{std::move(address)} {}

  absl::Status Prepare(const wire::ChannelOptions& options,
                       const std::function<absl::Status()>& interruption) override {
    if (ssh_ != nullptr && ssh_->IsOpen()) return {};
    ssh_.reset();
    if (wire::Clock::now() < next_login_) return failure_;
    failure_ = LogIn(options, interruption);
    pause_ = failure_.ok() ? std::chrono::milliseconds(0)
                           : std::clamp(2 * pause_, kShortestLoginPause, kLongestLoginPause);
    next_login_ = wire::Clock::now() + pause_;
    // The session's calls wait meanwhile, and only the user can end that.
    if (!login_.only.empty() && IsDenial(failure_)) {
      next_login_ += kPauseAfterDenial;
      std::cerr << absl::StrCat("tensord: cannot log in to ", login_.address.host, " again (",
                                failure_.message(),
                                "); the session waits, and the next try is in 3 minutes\n");
    }
    return failure_;
  }

  std::unique_ptr<wire::Channel> Connect(const wire::Address& /*address*/,
                                         const wire::ChannelOptions& /*options*/) override {
    const std::lock_guard lock(mutex_);
    return std::make_unique<SharedChannel>(channel_);
  }

 private:
  absl::Status LogIn(const wire::ChannelOptions& options,
                     const std::function<absl::Status()>& interruption) {
    const wire::Clock::time_point limit = wire::Clock::now() + kLongestLogin;
    const auto give_up = [&] {
      if (wire::Clock::now() < limit) return interruption();
      login_.avoids_master = true;
      return OutOfReach("ssh has not logged in within 2 minutes");
    };
    TD_ASSIGN_OR_RETURN(std::unique_ptr<SshProcess> ssh, SshProcess::Start(login_, give_up));
    const int socket = fcntl(ssh->socket(), F_DUPFD_CLOEXEC, 0);
    if (socket < 0) return wire::ErrnoError(absl::StatusCode::kUnavailable, "cannot open a socket");
    std::shared_ptr<wire::Channel> channel = MakeGrpcChannelOver(socket, options);
    login_.only = ssh->daemon();  // It has the session.
    ssh_ = std::move(ssh);
    const std::lock_guard lock(mutex_);
    channel_.swap(channel);
    return {};
  }

  // Only Prepare uses these.
  SshProcess::Login login_;
  std::unique_ptr<SshProcess> ssh_;
  absl::Status failure_;
  std::chrono::milliseconds pause_{0};
  wire::Clock::time_point next_login_;

  std::mutex mutex_;
  std::shared_ptr<wire::Channel> channel_;  // Of the last login. Its calls fail if that has ended.
};

}  // namespace

std::shared_ptr<wire::Transport> MakeSshTransport(SshAddress address) {
  return std::make_shared<SshTransport>(std::move(address));
}

}  // namespace tensord::client
