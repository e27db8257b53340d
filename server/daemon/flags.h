// The daemon's command line.
#pragma once

#include <variant>
#include <vector>

#include "proto/address.h"
#include "server/log.h"
#include "server/options.h"

namespace tensord::server {

struct DaemonOptions {
  std::vector<wire::Address> addresses;
  ServiceOptions service;
  LogLevel log_level = LogLevel::kInfo;
  // Exit when standard input closes, and then remove the sockets' folder if it is empty.
  bool is_private = false;
};

// Gives the exit status instead after printing the help, the version or a mistake.
std::variant<DaemonOptions, int> ParseFlags(int argc, char** argv);

}  // namespace tensord::server
