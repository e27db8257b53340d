#pragma once

#include <memory>

#include "proto/wire/transport.h"

namespace tensord::client {

// The transport over real sockets.
std::shared_ptr<wire::Transport> MakeGrpcTransport();

}  // namespace tensord::client
