// How to reach one daemon, and how to open a session's stream to it.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "client/link/pool.h"
#include "proto/wire/transport.h"
#include "tensord/v1/tensord.pb.h"

namespace tensord::client {

struct Greeted {
  std::unique_ptr<wire::ClientStream> stream;
  v1::SessionReply first_reply;
};

struct Endpoint {
  // A connection of its own.
  std::unique_ptr<wire::Channel> Connect() const;
  // Connects, sends the hello and waits for the welcome, until `interruption` gives an error.
  absl::StatusOr<Greeted> Greet(v1::SessionRequest first,
                                const std::function<absl::Status()>& interruption) const;
  // The same for a session that exists. In a pool, it is looked for at every address.
  absl::StatusOr<Greeted> GreetAgain(const v1::SessionRequest& first,
                                     const std::function<absl::Status()>& interruption) const;
  // Puts the daemon's name in front of the message.
  absl::Status Blame(const absl::Status& error) const;
  // Says what the user can do about an error of the first Greet.
  absl::Status ExplainFirstFailure(const absl::Status& failure) const;

  std::shared_ptr<wire::Transport> transport;
  wire::Address address;
  std::shared_ptr<PoolMember> member;  // If set, it has the host in place of `address`.
  std::string name;                    // The address as the user gave it.
  wire::ChannelOptions options;
  std::chrono::milliseconds connect_timeout{0};
};

// Whether a call ended because of its connection, rather than by the daemon's decision.
bool IsLinkFailure(const absl::Status& status);
// A failure of the link that is neither of the next two, whatever its message says.
absl::Status OutOfReach(const std::string& message);
// Whether the machine answered that nothing listens at the address.
bool IsRefusal(const absl::Status& status);
// The connection was accepted and then closed, as by a tunnel or a proxy that finds no daemon.
bool IsHangUp(const absl::Status& status);

// The pauses between attempts to reach a daemon. The first attempt has none.
class Backoff {
 public:
  std::chrono::milliseconds Next() {
    using std::chrono::milliseconds;
    return std::exchange(next_, std::clamp(2 * next_, milliseconds(5), milliseconds(500)));
  }

 private:
  std::chrono::milliseconds next_{0};
};

}  // namespace tensord::client
