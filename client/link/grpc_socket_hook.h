// Learns which sockets gRPC opens for a channel.
#pragma once

#include <grpcpp/support/channel_arguments.h>

namespace tensord::client {

// A channel with these arguments calls `hook`, on any thread, before it connects each socket.
void SetSocketHook(grpc::ChannelArguments& arguments, void (*hook)(int socket));

}  // namespace tensord::client
