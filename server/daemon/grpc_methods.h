// Turns gRPC's calls into those of a wire::CallHandler.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/server_interceptor.h>

#include <memory>

#include "proto/wire/transport.h"
#include "server/daemon/connections.h"

namespace tensord::server {

// The methods of tensord.v1.Tensord. The arguments must outlive the result.
std::unique_ptr<grpc::Service> MakeGrpcMethods(wire::CallHandler& handler,
                                               Connections& connections);

// A reflection call holds a thread, and a health watch holds memory, for as long as the caller
// likes. Neither reaches the handler. This cancels those that pass their caller's share.
std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> MakeAnonymousCallLimiter(
    Connections& connections);

}  // namespace tensord::server
