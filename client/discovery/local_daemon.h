// The private daemon behind the address `local`.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <memory>
#include <string>

#include "core/base/file.h"
#include "proto/wire/address.h"
#include "tensord/call_options.h"

namespace tensord::client {

// The daemon also ends by itself if this process dies, since its standard input then closes.
class LocalDaemon {
 public:
  // Runs $TENSORD_DAEMON, else the `tensord` beside this program, else the one on the PATH.
  static absl::StatusOr<std::unique_ptr<LocalDaemon>> Start(const CallOptions& call);
  // Stops the daemon, and waits for it.
  ~LocalDaemon();

  wire::Address address() const { return {.path = folder_ + "/socket"}; }

 private:
  LocalDaemon() = default;
  absl::Status Spawn();
  absl::Status AwaitListening(const CallOptions& call) const;

  std::string folder_;
  pid_t pid_ = -1;
  FileDescriptor stdio_;
};

}  // namespace tensord::client
