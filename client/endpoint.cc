#include "client/endpoint.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <utility>

#include "client/pending.h"
#include "core/status_macros.h"
#include "proto/framing.h"
#include "proto/protocol.h"

namespace tensord::client {
namespace {

absl::Status CheckWelcome(const v1::Welcome& welcome) {
  const uint32_t version = welcome.protocol_version();
  if (version >= wire::kOldestProtocolVersion && version <= wire::kProtocolVersion) return {};
  return absl::FailedPreconditionError(absl::StrFormat(
      "protocol mismatch: the daemon (release %s) speaks version %d, and this client (release %s) "
      "speaks %d to %d",
      wire::Quoted(welcome.daemon_version()), version, wire::ReleaseVersion(),
      wire::kOldestProtocolVersion, wire::kProtocolVersion));
}

}  // namespace

absl::StatusOr<Greeted> Endpoint::Greet(v1::SessionRequest first,
                                        const std::function<absl::Status()>& interruption) const {
  first.mutable_hello()->set_protocol_version(wire::kProtocolVersion);
  first.mutable_hello()->set_oldest_protocol_version(wire::kOldestProtocolVersion);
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

absl::Status Endpoint::Blame(const absl::Status& error) const {
  return {error.code(), absl::StrCat("tensord at ", name, ": ", error.message())};
}

bool IsLinkFailure(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status) ||
         absl::IsInternal(status) || absl::IsDeadlineExceeded(status);
}

bool IsRefusal(const absl::Status& status) {
  // gRPC passes on the system's error only as text.
  return absl::StrContains(status.message(), std::generic_category().message(ECONNREFUSED)) ||
         absl::StrContains(status.message(), std::generic_category().message(ENOENT));
}

}  // namespace tensord::client
