#include <memory>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

struct RmRequest {
  std::vector<std::string> names;
  bool json = false;
};

// Like rm, it goes on after a name that is not there.
absl::Status RemoveNames(const RmRequest& request, const Server& server) {
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect());
  absl::Status first_failure;
  Json removed = Json::array();
  for (const std::string& name : request.names) {
    const Status status = connection.client.Unpublish(name, connection.call);
    status.ok() ? removed.push_back({{"name", name}}) : first_failure.Update(ToAbsl(status));
  }
  if (request.json) first_failure.Update(Print(JsonText(removed)));
  return first_failure;
}

}  // namespace

Command RmCommand() {
  const auto request = std::make_shared<RmRequest>();
  return {.name = "rm",
          .summary = "Remove named tensors, and free their memory",
          .examples = {"rm model batch"},
          .flags = {Required(TextList("NAME", "", request->names, "As `tensorctl ls` lists it")),
                    JsonFlag(request->json)},
          .run = [request](const Server& server) { return RemoveNames(*request, server); }};
}

}  // namespace tensord::cli
