// `tensord attach`, which the client of an ssh:// address runs on the daemon's machine.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "proto/wire/address.h"

namespace tensord::server {

// Joins standard input and output to a daemon, until either side closes. It takes the user's own
// daemon if that is running, else one that serves at any of `shared`, and else starts the user's
// own. `only` is empty, or names the one kind that will do.
absl::Status Attach(const std::vector<wire::Address>& shared, const std::string& only);

}  // namespace tensord::server
