#include <algorithm>
#include <memory>

#include "client/cli/array_output.h"
#include "client/cli/commands.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::cli {
namespace {

struct LsRequest {
  std::vector<std::string> names;
  bool json = false;
};

absl::Status ListNames(const LsRequest& request, const Server& server) {
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect());
  TD_ASSIGN_OR_RETURN(auto tensors, connection.client.ListPublished(connection.call));
  for (const std::string& name : request.names) {
    if (std::ranges::count(tensors, name, &PublishedTensor::name) == 0) {
      return absl::NotFoundError("nothing is published as " + wire::Quoted(name));
    }
  }
  std::erase_if(tensors, [&](const PublishedTensor& tensor) {
    return !request.names.empty() && std::ranges::count(request.names, tensor.name) == 0;
  });
  return PrintPublished(tensors, request.json);
}

}  // namespace

Command LsCommand() {
  const auto request = std::make_shared<LsRequest>();
  return {
      .name = "ls",
      .summary = "List the named tensors",
      .examples = {"ls", "ls model --json"},
      .flags = {TextList("NAME", "", request->names, "Only these names"), JsonFlag(request->json)},
      .run = [request](const Server& server) { return ListNames(*request, server); }};
}

}  // namespace tensord::cli
