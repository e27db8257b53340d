#pragma once

#include <memory>

#include "proto/wire/transport.h"

namespace tensord::client {

// The transport over real sockets.
std::shared_ptr<wire::Transport> MakeGrpcTransport();
// Takes over a connected socket, which it shuts down when the connection breaks. It makes no other.
std::unique_ptr<wire::Channel> MakeGrpcChannelOver(int socket, const wire::ChannelOptions& options);

}  // namespace tensord::client
