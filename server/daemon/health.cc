#include "server/daemon/health.h"

#include <absl/strings/str_cat.h>
#include <grpc/grpc.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <grpcpp/impl/codegen/rpc_method.h>

#include <algorithm>
#include <string>

#include "proto/wire/grpc_bytes.h"

namespace tensord::server {

absl::Status AskForHealth(const wire::Address& address) {
  grpc_init();  // Never undone, as in the server.
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto channel =
      grpc::CreateCustomChannel(address.ToUri(), grpc::InsecureChannelCredentials(), arguments);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(3));
  grpc::ByteBuffer reply;
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      channel.get(), {"/grpc.health.v1.Health/Check", grpc::internal::RpcMethod::NORMAL_RPC},
      &context, wire::ToByteBuffer({}), &reply);
  if (!status.ok()) {
    const bool is_late = status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED;
    return {is_late ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kNotFound,
            absl::StrCat("no answer from ", address.ToString(), ": ", status.error_message())};
  }
  const std::string serving = "\x08\x01";  // A HealthCheckResponse whose status is SERVING.
  if (grpc::Slice answer;
      reply.DumpToSingleSlice(&answer).ok() && std::ranges::equal(answer, serving))
    return {};
  return absl::UnavailableError(absl::StrCat(address.ToString(), " is not serving"));
}

}  // namespace tensord::server
