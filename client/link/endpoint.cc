#include "client/link/endpoint.h"

#include <absl/strings/cord.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <utility>

#include "client/link/pending.h"
#include "client/link/ssh_address.h"
#include "core/base/status_macros.h"
#include "proto/wire/framing.h"
#include "proto/wire/protocol.h"

namespace tensord::client {
namespace {

constexpr char kOutOfReach[] = "tensord/out-of-reach";

absl::Status CheckWelcome(const v1::Welcome& welcome) {
  const uint32_t version = welcome.protocol_version();
  if (version == wire::kProtocolVersion) return {};
  return absl::FailedPreconditionError(absl::StrFormat(
      "protocol mismatch: the daemon (release %s) speaks version %d, and this client (release %s) "
      "speaks %d",
      wire::Quoted(welcome.daemon_version()), version, wire::ReleaseVersion(),
      wire::kProtocolVersion));
}

// A daemon's refusal ends with the newest version that it speaks.
bool IsFromOlderDaemon(const absl::Status& failure) {
  const absl::string_view text = failure.message();
  uint32_t newest = 0;
  return absl::StartsWith(text, "protocol mismatch") &&
         absl::SimpleAtoi(text.substr(text.rfind(' ') + 1), &newest) &&
         newest < wire::kProtocolVersion;
}

// gRPC tells these causes apart only in its text.
const char* LikelyCause(const wire::Address& address, const absl::Status& failure) {
  const auto says = [&](const char* text) { return absl::StrContains(failure.message(), text); };
  const bool hung_up = says("Socket closed") || says("reset by peer") || says("Broken pipe");
  if (!address.tls) return hung_up ? ". If the daemon has TLS, put tls:// before its address" : "";
  if (says("Peer name")) return ". Use a name that the daemon's certificate lists";
  if (says("handshake") || says("Handshake")) {
    return ". Either the daemon has no TLS, or its certificate has expired or is not signed by the "
           "CA of the profile or of TENSORD_CA_FILE";
  }
  return hung_up || says("nwrap")
             ? ". The daemon may want a client certificate that its CA has signed"
             : "";
}

}  // namespace

std::unique_ptr<wire::Channel> Endpoint::Connect() const {
  wire::Address now = address;
  if (member != nullptr) now.host = member->host();
  return transport->Connect(now, options);
}

absl::StatusOr<Greeted> Endpoint::Greet(v1::SessionRequest first,
                                        const std::function<absl::Status()>& interruption) const {
  first.mutable_hello()->set_protocol_version(wire::kProtocolVersion);
  first.mutable_hello()->set_oldest_protocol_version(wire::kProtocolVersion);
  TD_RETURN_IF_ERROR(transport->Prepare(options, interruption));
  Greeted greeted{Connect()->Open(wire::kSessionMethod, "")};
  greeted.stream->Write(wire::Serialize(first));
  const CallOptions limit = CallOptions::Timeout(connect_timeout);
  while (Interruption(limit).ok()) {
    TD_RETURN_IF_ERROR(interruption());
    const wire::ClientStream::Polled polled = greeted.stream->Poll(NextCheck(limit));
    if (polled.end) {
      return polled.end->ok() ? absl::UnavailableError("it sent no welcome") : *polled.end;
    }
    if (!polled.message) continue;
    TD_RETURN_IF_ERROR(wire::Parse(*polled.message, greeted.first_reply));
    TD_RETURN_IF_ERROR(CheckWelcome(greeted.first_reply.welcome()));
    return greeted;
  }
  return absl::UnavailableError(
      absl::StrCat("no answer within ", absl::FormatDuration(absl::FromChrono(connect_timeout))));
}

absl::StatusOr<Greeted> Endpoint::GreetAgain(
    const v1::SessionRequest& first, const std::function<absl::Status()>& interruption) const {
  absl::StatusOr<Greeted> at_last_host = Greet(first, interruption);
  if (at_last_host.ok() || member == nullptr) return at_last_host;
  size_t denials = 0;
  Endpoint other = *this;
  other.member = nullptr;
  for (const std::string& host : HostsBehind(member->pool()).value_or(std::set<std::string>())) {
    if (host == member->host()) continue;
    other.address.host = host;
    absl::StatusOr<Greeted> greeted = other.Greet(first, interruption);
    if (greeted.ok()) {
      member->MoveTo(host);
      return greeted;
    }
    denials += IsLinkFailure(greeted.status()) ? 0 : 1;
  }
  // The pool is whole again without the session, so its server has most likely crashed.
  if (denials >= member->pool_size() && IsLinkFailure(at_last_host.status()))
    return absl::UnavailableError(std::generic_category().message(ECONNREFUSED));
  return at_last_host;
}

absl::Status Endpoint::Blame(const absl::Status& error) const {
  return {error.code(), absl::StrCat("tensord at ", name, ": ", error.message())};
}

absl::Status Endpoint::ExplainFirstFailure(const absl::Status& failure) const {
  if (absl::IsUnimplemented(failure)) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the server at %s does not offer tensord.v1.Tensord", name));
  }
  if (absl::IsUnauthenticated(failure) && options.token.empty()) {
    return Blame(absl::UnauthenticatedError(
        absl::StrCat(failure.message(),
                     "; use a profile, or set TENSORD_TOKEN (which serves only a single server)")));
  }
  if (IsFromOlderDaemon(failure)) {
    return Blame(absl::FailedPreconditionError(absl::StrCat(
        failure.message(), ". The daemon is older than this client: upgrade the daemon")));
  }
  if (!IsLinkFailure(failure) || name.starts_with(kSshScheme)) return Blame(failure);
  if (!IsRefusal(failure)) {
    return absl::UnavailableError(absl::StrFormat("cannot reach tensord at %s: %s%s", name,
                                                  failure.message(),
                                                  LikelyCause(address, failure)));
  }
  return absl::UnavailableError(absl::StrFormat(
      "cannot connect to tensord at %s: nothing listens there. Start a daemon with `tensord "
      "--listen %s`, or set TENSORD_ADDRESS to another address (`local` starts a private one)",
      name, name));
}

bool IsLinkFailure(const absl::Status& status) {
  // The daemon's own limits have this code too. These are gRPC's words for a server that has no
  // thread or no buffer for a call just now.
  if (absl::IsResourceExhausted(status)) {
    return status.message() == "Server Threadpool Exhausted" ||
           absl::StartsWith(status.message(), "Received RST_STREAM") ||
           absl::StrContains(status.message(), "Buffers full");
  }
  return absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status) ||
         absl::IsInternal(status) || absl::IsDeadlineExceeded(status);
}

absl::Status OutOfReach(const std::string& message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kOutOfReach, absl::Cord());
  return status;
}

bool IsRefusal(const absl::Status& status) {
  if (status.GetPayload(kOutOfReach)) return false;
  // gRPC passes on the system's error only as text.
  return absl::StrContains(status.message(), std::generic_category().message(ECONNREFUSED)) ||
         absl::StrContains(status.message(), std::generic_category().message(ENOENT));
}

bool IsHangUp(const absl::Status& status) {
  if (status.GetPayload(kOutOfReach)) return false;
  return absl::StrContains(status.message(), "Socket closed") ||
         absl::StrContains(status.message(), std::generic_category().message(ECONNRESET)) ||
         absl::StrContains(status.message(), std::generic_category().message(EPIPE));
}

}  // namespace tensord::client
