// Keeps forked children from holding the client's sockets open. Otherwise a daemon would not see
// that its client was killed for as long as a child, such as a data loader's worker, lived on.
#pragma once

namespace tensord::client {

// In every child that is forked while `socket` is open, its number will stand for /dev/null. The
// owner closes the socket as usual, and need not say so. Thread-safe.
void KeepFromForkedChildren(int socket);

}  // namespace tensord::client
