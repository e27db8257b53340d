// Plain TCP sockets on 127.0.0.1, with Nagle's algorithm off.
#pragma once

#include <string>

#include "core/base/file.h"

namespace tensord::harness {

struct LoopbackListener {
  // On a port that the system picks.
  LoopbackListener();

  std::string address() const { return "127.0.0.1:" + std::to_string(port); }
  // Invalid once Stop has been called.
  FileDescriptor Accept() const;
  void Stop() const;

  FileDescriptor socket;
  int port = 0;
};

// Invalid if nothing listens there.
FileDescriptor ConnectToLoopback(int port);

}  // namespace tensord::harness
