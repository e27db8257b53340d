// `tensord attach`, which the client of an ssh:// address runs on the daemon's machine.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "proto/wire/address.h"

namespace tensord::server {

struct AttachOptions {
  std::vector<wire::Address> shared;
  // If the user has not named those addresses, another user's daemon there is passed over.
  bool trusts_any_owner = false;
  std::string only;  // Empty, or the one kind of daemon that will do.
};

// Joins standard input and output to a daemon, until either side closes. It takes the user's own
// daemon if that is running, else a shared one, and else starts the user's own.
absl::Status Attach(const AttachOptions& options);

}  // namespace tensord::server
