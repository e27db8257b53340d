// What the operator has asked of the daemon.
#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "proto/wire/address.h"
#include "server/daemon/tls.h"
#include "server/runtime/options.h"
#include "server/telemetry/log.h"

namespace tensord::server {

struct DaemonOptions {
  std::vector<wire::Address> addresses;
  std::optional<wire::Address> metrics_address;
  std::optional<wire::Address> health_address;
  mode_t socket_mode = 0600;
  int64_t max_connections = 32768;
  // Of messages on their way in. At least twice the largest message is allowed.
  int64_t max_receive_bytes = int64_t{2} << 30;

  std::string secrets_dir;
  TlsFiles tls;
  bool insecure = false;

  ServiceOptions service;
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
  std::chrono::milliseconds drain_time = std::chrono::seconds(5);
  std::chrono::milliseconds save_time = std::chrono::minutes(5);
  // Exit when standard input closes, and then remove the sockets' folder if it is empty.
  bool is_private = false;
};

// Fills in what follows from the options, and refuses those that would leave the daemon exposed.
absl::Status Settle(DaemonOptions& options);

// Whether another machine could connect without both encryption and authentication.
bool IsExposed(const wire::Address& address, const DaemonOptions& options);

}  // namespace tensord::server
