// Where client and daemon meet. Every call is a two-way stream of serialised messages that ends in
// a status; a unary RPC is one with a single message each way.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/wire/address.h"

namespace tensord::wire {

using Clock = std::chrono::steady_clock;
using Bytes = std::span<const std::byte>;

inline Bytes AsBytes(const std::string& text) { return std::as_bytes(std::span(text)); }

// A message to send: `head`, then `data`, which is not copied. The transport drops `owner`, on any
// thread, once it no longer reads `data`.
struct Outgoing {
  std::string head;
  Bytes data;
  std::shared_ptr<const void> owner;
  // Another message, or the end of the writes, follows at once. Small ones then travel together.
  bool more_follows = false;
};

// A message as it arrived, in pieces that `owner` keeps alive.
struct Incoming {
  std::vector<Bytes> pieces;
  std::shared_ptr<const void> owner;
};

// What a caller has shown of who it is. Any of it may be missing.
struct Caller {
  std::string token;
  bool has_certificate = false;       // A client certificate, which was verified.
  std::string certificate_name;       // Its common name.
  std::optional<uint32_t> unix_user;  // Who owns the other end of a connection on this machine.
};

// The daemon's end of a call. One thread may read while another writes.
class ServerStream {
 public:
  virtual ~ServerStream() = default;

  // The session that the caller named, or empty.
  virtual std::string session() const = 0;
  virtual Caller caller() const = 0;
  // Counts the call and its connection as the tenant's, unless it has its share of either.
  virtual absl::Status Admit(const std::string& tenant) = 0;
  // These block. They fail once the call is cancelled, and Read also at the end of the input.
  virtual std::optional<Incoming> Read() = 0;
  virtual bool Write(Outgoing message) = 0;
  // By either end, a deadline or a broken connection.
  virtual bool IsCancelled() = 0;
  // Thread-safe.
  virtual void Cancel() = 0;
};

class CallHandler {
 public:
  virtual ~CallHandler() = default;
  // Runs on a thread of its own for the length of the call.
  virtual absl::Status Serve(const std::string& method, ServerStream& stream) = 0;
};

// The client's end of a call. It has no thread: it makes progress while someone polls it, so a
// caller who waits for a reply can be the one who reads it. One thread at a time may poll; the rest
// is thread-safe. Destroying it cancels the call.
class ClientStream {
 public:
  // Neither is set if a write finished or the time ran out.
  struct Polled {
    std::optional<Incoming> message;
    std::optional<absl::Status> end;
  };

  virtual ~ClientStream() = default;

  // These queue and return. Write something before the first Poll.
  virtual void Write(Outgoing message) = 0;
  virtual void CloseWrites() = 0;
  virtual int unfinished_writes() = 0;
  virtual Polled Poll(Clock::time_point until) = 0;
};

// One connection of its own, made when the first call needs it.
class Channel {
 public:
  virtual ~Channel() = default;
  // The stream may outlive the channel.
  virtual std::unique_ptr<ClientStream> Open(const std::string& method,
                                             const std::string& session) = 0;
};

struct ChannelOptions {
  std::chrono::milliseconds stall_timeout{0};
  bool use_proxy = false;
  std::string token;
  // For an address with TLS, as PEM. No authority means the system's.
  std::string authority;
  std::string certificate;
  std::string key;
  std::string server_name;  // What the server's certificate must name, if not the address's host.
};

// Thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;
  // Does what must come before a connection and may take long, such as a login, until
  // `interruption` gives an error. It must have succeeded before the first Connect. One thread at a
  // time may call it.
  virtual absl::Status Prepare(const ChannelOptions& /*options*/,
                               const std::function<absl::Status()>& /*interruption*/) {
    return {};
  }
  virtual std::unique_ptr<Channel> Connect(const Address& address,
                                           const ChannelOptions& options) = 0;
};

}  // namespace tensord::wire
