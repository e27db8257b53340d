#include "server/daemon/connections.h"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

// Far more than handshakes, health checks and refused calls take. gRPC holds a whole message in
// memory before anyone can refuse it.
constexpr int64_t kMaxAnonymousBytes = int64_t{1} << 20;
// Looking through the connections holds the lock for a system call on each. So that a flood cannot
// keep it held, the next look waits at least this long, and this many times as long as one took.
constexpr std::chrono::milliseconds kShortestScanPause{20};
constexpr int kScanPauseFactor = 20;
// Much more could arrive in a longer one than gRPC's own quota has room for.
constexpr std::chrono::milliseconds kLongestReceivePause{400};

std::chrono::steady_clock::time_point NextScanAfter(std::chrono::steady_clock::time_point start) {
  const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
  return start + std::max<std::chrono::nanoseconds>(kScanPauseFactor * took, kShortestScanPause);
}

// Zero if the descriptor is closed.
ino_t InodeOf(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

absl::Status ConnectionClosed() { return absl::UnavailableError("the connection is closing"); }

absl::Status ShareUsedUp(const std::string& tenant, const FairShare& share, const char* what) {
  return absl::UnavailableError(
      absl::StrFormat("tenant '%s' has reached its share of %s: it has %d, and %d of %d are free",
                      tenant, what, share.HeldBy(tenant), share.free(), share.total()));
}

}  // namespace

Connections::Connections(const ConnectionLimits& limits)
    : max_anonymous_(limits.anonymous_connections),
      max_receive_bytes_(limits.receive_bytes),
      admitted_(limits.connections),
      calls_(limits.calls),
      anonymous_calls_(limits.anonymous_calls),
      spare_(open("/dev/null", O_RDONLY | O_CLOEXEC)),
      null_device_(open("/dev/null", O_RDONLY | O_CLOEXEC)) {}

bool Connections::HasRoom() {
  const absl::MutexLock lock(&mutex_);
  if (closing_count_ >= max_anonymous_) ForgetClosed();
  return closing_count_ < max_anonymous_;
}

bool Connections::Add(const std::string& name, int socket, Peer peer) {
  const absl::MutexLock lock(&mutex_);
  if (const auto earlier = by_name_.find(name); earlier != by_name_.end()) {
    if (earlier->second.socket != socket && IsOpen(earlier->second)) return false;
    LeaveState(earlier->second);
    by_name_.erase(earlier);
  }
  if (anonymous_count_ >= max_anonymous_) ForgetClosed();
  if (anonymous_count_ >= max_anonymous_) CloseOldestOfBusiestOrigin();
  Connection& added = by_name_[name] = {socket, InodeOf(socket), ++last_number_, std::move(peer),
                                        std::make_shared<ReceiveMeter>(socket)};
  anonymous_[added.peer.origin][added.number] = &added;
  ++anonymous_count_;
  return true;
}

void Connections::CheckAnonymous() {
  const absl::MutexLock lock(&mutex_);
  std::vector<Connection*> to_close;
  for (const auto& [origin, connections] : anonymous_) {
    for (const auto& [number, connection] : connections) {
      // A first call may bring much data along, so it has until the next check to be admitted.
      if (connection->has_sent_too_much || !IsOpen(*connection)) to_close.push_back(connection);
      connection->has_sent_too_much = connection->meter->received_bytes() > kMaxAnonymousBytes;
    }
  }
  for (Connection* connection : to_close) Close(*connection);
}

void Connections::CheckReceiving() {
  const absl::MutexLock lock(&mutex_);
  const Clock::time_point start = Clock::now();
  if (start < next_receive_check_) return;
  EraseClosed();
  int64_t held = 0;
  for (const auto& [name, connection] : by_name_) {
    if (connection.state == State::kClosing) continue;
    connection.meter->Update();
    held += connection.meter->held_bytes();
  }
  next_receive_check_ = std::min(NextScanAfter(start), start + kLongestReceivePause);
  while (held > max_receive_bytes_) held -= CloseFullestOfFullestTenant();
}

int64_t Connections::CloseFullestOfFullestTenant() {
  struct Held {
    int64_t bytes = 0;
    Connection* fullest = nullptr;
  };
  std::map<std::string, Held> by_tenant;
  for (auto& [name, connection] : by_name_) {
    if (connection.state == State::kClosing) continue;
    const int64_t bytes = connection.meter->held_bytes();
    Held& held = by_tenant[connection.tenant];
    held.bytes += bytes;
    if (held.fullest == nullptr || bytes > held.fullest->meter->held_bytes()) {
      held.fullest = &connection;
    }
  }
  const auto& [tenant, held] = *std::ranges::max_element(
      by_tenant, {}, [](const auto& entry) { return entry.second.bytes; });
  warnings_.Warn(absl::StrFormat(
      "closing a connection: incoming messages pass the limit max-receive-bytes of %d, and those "
      "of %s take %d",
      max_receive_bytes_, tenant.empty() ? "anonymous callers" : "tenant '" + tenant + "'",
      held.bytes));
  Close(*held.fullest);
  return held.fullest->meter->held_bytes();
}

absl::StatusOr<std::shared_ptr<ReceiveMeter>> Connections::MeterOf(const std::string& name) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return ConnectionClosed();
  return found->second.meter;
}

absl::StatusOr<Peer> Connections::PeerOf(const std::string& name) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return ConnectionClosed();
  return found->second.peer;
}

absl::StatusOr<Connections::Ticket> Connections::AdmitCall(const std::string& name,
                                                           const std::string& tenant) {
  const absl::MutexLock lock(&mutex_);
  if (admitted_.HeldBy(tenant) >= admitted_.free()) ForgetClosed();
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || found->second.state == State::kClosing) return ConnectionClosed();
  if (Connection& connection = found->second; connection.state == State::kAnonymous) {
    if (!admitted_.TryTake(tenant)) return ShareUsedUp(tenant, admitted_, "max-connections");
    LeaveState(connection);
    connection.state = State::kAdmitted;
    connection.tenant = tenant;
  }
  if (!calls_.TryTake(tenant)) return ShareUsedUp(tenant, calls_, "the calls in progress");
  return TicketFor(calls_, tenant);
}

absl::StatusOr<Connections::Ticket> Connections::AdmitAnonymousCall(const std::string& name) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return ConnectionClosed();
  const std::string& origin = found->second.peer.origin;
  if (anonymous_calls_.TryTake(origin)) return TicketFor(anonymous_calls_, origin);
  return absl::UnavailableError(origin + " has too many reflection calls and health watches");
}

bool Connections::IsOpen(const Connection& connection) {
  return InodeOf(connection.socket) == connection.inode;
}

void Connections::LeaveState(const Connection& connection) {
  switch (connection.state) {
    case State::kAnonymous: {
      const auto origin = anonymous_.find(connection.peer.origin);
      origin->second.erase(connection.number);
      if (origin->second.empty()) anonymous_.erase(origin);
      --anonymous_count_;
      return;
    }
    case State::kAdmitted:
      return admitted_.Release(connection.tenant);
    case State::kClosing:
      --closing_count_;
      return;
  }
}

void Connections::Close(Connection& connection) {
  LeaveState(connection);
  connection.state = State::kClosing;
  ++closing_count_;
  if (!IsOpen(connection)) return;
  Log(LogLevel::kDebug, "closing a connection of " + connection.peer.origin);
  // At any moment gRPC may close the socket, and something else get its number. A copy stays put.
  if (dup3(connection.socket, spare_.get(), O_CLOEXEC) < 0) return;
  if (InodeOf(spare_.get()) == connection.inode) shutdown(spare_.get(), SHUT_RDWR);
  dup3(null_device_.get(), spare_.get(), O_CLOEXEC);
}

void Connections::CloseOldestOfBusiestOrigin() {
  const auto busiest = std::ranges::min_element(anonymous_, {}, [](const auto& origin) {
    const auto& connections = origin.second;
    return std::pair(-std::ssize(connections), connections.begin()->first);
  });
  Close(*busiest->second.begin()->second);
}

void Connections::ForgetClosed() {
  const Clock::time_point start = Clock::now();
  if (start < next_forgetting_) return;
  EraseClosed();
  next_forgetting_ = NextScanAfter(start);
}

void Connections::EraseClosed() {
  for (auto next = by_name_.begin(); next != by_name_.end();) {
    const auto entry = next++;
    if (IsOpen(entry->second)) continue;
    LeaveState(entry->second);
    by_name_.erase(entry);
  }
}

Connections::Ticket Connections::TicketFor(FairShare& share, const std::string& holder) {
  return {&share, [this, holder](FairShare* held) {
            const absl::MutexLock lock(&mutex_);
            held->Release(holder);
          }};
}

}  // namespace tensord::server
