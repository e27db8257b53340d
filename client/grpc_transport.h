#pragma once

#include <memory>

#include "proto/transport.h"

namespace tensord::client {

// The transport over real sockets.
std::shared_ptr<wire::Transport> MakeGrpcTransport();

}  // namespace tensord::client
