// Recorded values as the arguments of executables.
#include "client/graph/evaluate.h"
#include "client/graph/node.h"
#include "client/remote/cluster.h"
#include "core/base/status_macros.h"

namespace tensord::graph {

absl::StatusOr<std::vector<Argument>> ArgumentBuffers(std::span<const Argument> arguments,
                                                      const Location& location,
                                                      const CallOptions& call) {
  Tensors tensors;
  for (const Argument& argument : arguments) tensors.push_back(TensorOf(argument));
  TD_ASSIGN_OR_RETURN(Tensors buffers, ArgumentBuffers(tensors, location, call));
  std::vector<Argument> computed(arguments.begin(), arguments.end());
  for (size_t i = 0; i < computed.size(); ++i) {
    client::Access::TensorOf(computed[i]) = std::move(buffers[i]);
  }
  return computed;
}

const Tensor& TensorOf(const Argument& argument) { return client::Access::TensorOf(argument); }

bool IsDonated(const Argument& argument) { return client::Access::IsDonated(argument); }

bool IsGivenUp(const Argument& argument) {
  return IsDonated(argument) && !client::Access::IsHeldByOthers(argument);
}

}  // namespace tensord::graph
