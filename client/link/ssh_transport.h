// Reaches a daemon through the user's own ssh.
#pragma once

#include <memory>

#include "client/link/ssh_address.h"
#include "proto/wire/transport.h"

namespace tensord::client {

// All its channels share one connection, so that the user logs in once.
std::shared_ptr<wire::Transport> MakeSshTransport(SshAddress address);

}  // namespace tensord::client
