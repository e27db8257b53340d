#include "client/link/grpc_socket_hook.h"

#include <grpc/support/sync.h>

#include <functional>

namespace tensord::client {
namespace {

// SetSocketMutator is public, but gRPC installs no header that defines its argument. These have the
// layouts of grpc_socket_mutator and its table in gRPC's src/core/lib/iomgr/socket_mutator.h.
struct SocketMutator;

struct SocketMutatorTable {
  bool (*mutate)(int socket, SocketMutator* self);
  int (*compare)(SocketMutator* a, SocketMutator* b);
  void (*destroy)(SocketMutator* self);
  void* mutate_knowing_usage;  // Optional.
};

struct SocketMutator {
  const SocketMutatorTable* table;
  gpr_refcount references;
  void (*hook)(int socket);  // gRPC knows only of the members above.
};

constexpr SocketMutatorTable kHookTable = {
    .mutate =
        [](int socket, SocketMutator* self) {
          self->hook(socket);
          return true;
        },
    .compare = [](SocketMutator* a,
                  SocketMutator* b) { return a == b ? 0 : (std::less()(a, b) ? -1 : 1); },
    .destroy = [](SocketMutator* self) { delete self; },
    .mutate_knowing_usage = nullptr};

}  // namespace

void SetSocketHook(grpc::ChannelArguments& arguments, void (*hook)(int socket)) {
  // The arguments take over the one reference.
  arguments.SetSocketMutator(
      reinterpret_cast<grpc_socket_mutator*>(new SocketMutator{&kHookTable, {1}, hook}));
}

}  // namespace tensord::client
