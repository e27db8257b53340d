// What the outside tells the daemon to do.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <utility>

#include "core/base/file.h"

namespace tensord::server {

enum class Signal : uint8_t {
  kNone,
  kReload,  // SIGHUP.
  kDrain,   // SIGTERM.
  kStop,    // SIGINT, or the end of standard input if that is watched.
};

// A process has one. The second SIGTERM, or SIGINT, kills it.
class Signals {
 public:
  static absl::StatusOr<Signals> Watch(bool also_end_of_input);

  Signal Wait(std::chrono::milliseconds timeout) const;

 private:
  Signals(FileDescriptor socket, bool watches_input)
      : socket_(std::move(socket)), watches_input_(watches_input) {}

  FileDescriptor socket_;
  bool watches_input_;
};

// Ends the process if this still exists at the time that is set. A step that cannot be interrupted,
// such as a custom kernel, would otherwise keep the daemon from stopping.
class ExitDeadline {
 public:
  ExitDeadline() = default;
  ExitDeadline(const ExitDeadline&) = delete;
  ExitDeadline& operator=(const ExitDeadline&) = delete;
  ~ExitDeadline();

  void Set(std::chrono::seconds delay, int status);
};

}  // namespace tensord::server
