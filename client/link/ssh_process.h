// One run of the user's ssh, whose standard input and output lead to a daemon.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <cstdio>
#include <functional>
#include <memory>
#include <string>

#include "client/link/ssh_address.h"
#include "core/base/file.h"

namespace tensord::client {

// It also ends by itself if this process dies, since its standard input then closes.
class SshProcess {
 public:
  struct Login {
    SshAddress address;
    std::string only;            // Empty, or the daemon() of an earlier run.
    bool avoids_master = false;  // The user's ControlMaster, whose connection may be dead.
  };

  // Waits for the login, which may ask the user for a password, until `interruption` gives an
  // error.
  static absl::StatusOr<std::unique_ptr<SshProcess>> Start(
      const Login& login, const std::function<absl::Status()>& interruption);
  ~SshProcess();

  int socket() const { return socket_.get(); }
  // Which of the host's daemons it has reached.
  const std::string& daemon() const { return daemon_; }
  // False once ssh has exited, or any copy of the socket has been shut down.
  bool IsOpen() const;

 private:
  SshProcess() = default;
  absl::Status Spawn(const Login& login);
  // False at the end of its output.
  absl::StatusOr<bool> AwaitAttachment(const std::function<absl::Status()>& interruption);
  // Gives its status as waitpid does.
  int Reap();
  absl::Status ExplainExit(const SshAddress& address);

  pid_t pid_ = -1;
  FileDescriptor socket_;
  // A file, since ssh would stop if a pipe filled up.
  std::unique_ptr<FILE, int (*)(FILE*)> errors_ = {std::tmpfile(), std::fclose};
  std::string daemon_;
};

}  // namespace tensord::client
