// Who holds and runs what. An administrator reaches all tenants, and others only their own.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tensord/client.h"

namespace tensord {

struct TenantUsage {
  std::string name;
  // By device. Named tensors, scratch and constants count.
  std::map<std::string, int64_t> memory_used_bytes;
  int64_t memory_quota_bytes = 0;  // On each device. Zero if there is none.
  // By device: tensors that lie in the host's memory, or only on disk. The quota counts them too.
  std::map<std::string, int64_t> host_bytes;
  std::map<std::string, int64_t> disk_bytes;
};

struct SessionUsage {
  uint64_t number = 0;  // Names it in the daemon's log, and to Evict.
  std::string tenant;
  std::string client;  // What it calls itself, such as "train[4711]@laptop".
  bool connected = false;
  std::chrono::milliseconds age{0};
  // What its handles name.
  int64_t tensors = 0;
  int64_t tensor_bytes = 0;
  int64_t programs = 0;
  int64_t queued_steps = 0;  // Also those that are running.
  std::string running;       // A program's name, or empty.
  // So far.
  int64_t executions = 0;
  double busy_seconds = 0;
  // The parts of `tensor_bytes` that lie in the host's memory, or only on disk.
  int64_t host_bytes = 0;
  int64_t disk_bytes = 0;
};

struct ServerUsage {
  std::string server;  // Its address.
  std::vector<TenantUsage> tenants;
  std::vector<SessionUsage> sessions;
};

// One for each of the client's servers.
Result<std::vector<ServerUsage>> ListSessions(const Client& client, const CallOptions& call = {});

// Ends a session, stops its work and frees all it holds. The client must have a single server.
Status Evict(const Client& client, uint64_t session, const CallOptions& call = {});

}  // namespace tensord
