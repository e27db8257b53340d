// The Session stream: the handshake, and the loop that reads batches.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <vector>

#include "core/base/status_macros.h"
#include "proto/wire/convert.h"
#include "server/rpc/calls.h"
#include "server/runtime/out_of_memory.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

absl::StatusOr<uint32_t> AgreeOnVersion(const v1::Hello& hello) {
  const uint32_t version = std::min(hello.protocol_version(), wire::kProtocolVersion);
  if (version >= std::max(hello.oldest_protocol_version(), wire::kOldestProtocolVersion)) {
    return version;
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "protocol mismatch: the client speaks versions %d to %d, and tensord %s speaks %d to %d",
      hello.oldest_protocol_version(), hello.protocol_version(), wire::ReleaseVersion(),
      wire::kOldestProtocolVersion, wire::kProtocolVersion));
}

v1::Welcome MakeWelcome(const DaemonResources& daemon, const SessionRecord& record,
                        uint32_t version) {
  v1::Welcome welcome;
  welcome.set_protocol_version(version);
  welcome.set_daemon_version(std::string(wire::ReleaseVersion()));
  welcome.set_session(record.name);
  welcome.set_lease_ms(record.lease.count());
  daemon.devices.DescribeAll(*welcome.mutable_devices());
  welcome.set_window_weight(record.mailbox->window());
  welcome.set_max_inline_bytes(kMaxInlineBytes);
  welcome.set_max_program_bytes(daemon.options.limits.max_program_bytes);
  welcome.set_saves_sessions(daemon.state != nullptr);
  return welcome;
}

struct ParsedBatch {
  v1::SessionRequest* message;
  int64_t bytes;
  // The positions of the requests that were too large for the memory that is left, in order.
  std::vector<int> abridged;
};

// If memory runs out, the batch is parsed again without the bulk of its large requests. Those can
// then fail one by one, and the session goes on.
absl::StatusOr<ParsedBatch> ParseBatch(const wire::Incoming& incoming,
                                       google::protobuf::Arena& arena) {
  const auto new_message = [&] {
    return google::protobuf::Arena::CreateMessage<v1::SessionRequest>(&arena);
  };
  ParsedBatch batch{new_message(), wire::TotalSize(incoming.pieces)};
  TD_RETURN_IF_ERROR(CheckStructure(incoming, *batch.message));
  try {
    TD_RETURN_IF_ERROR(wire::Parse(incoming, *batch.message));
  } catch (const std::bad_alloc&) {
    arena.Reset();
    batch.message = new_message();
    TD_ASSIGN_OR_RETURN(
        batch.abridged,
        wire::ParseAbridged(incoming, v1::SessionRequest::kRequestsFieldNumber, *batch.message));
  }
  return batch;
}

absl::Status HandleRequests(Session& session, const ParsedBatch& batch,
                            const std::shared_ptr<ReplySink>& sink) {
  for (int i = 0; i < batch.message->requests_size(); ++i) {
    v1::Request& request = *batch.message->mutable_requests(i);
    if (request.id() >= wire::kFirstDaemonHandle) {
      return absl::InvalidArgumentError(
          absl::StrCat("a request's id must be below 2^62, got ", request.id()));
    }
    const bool is_whole = !std::ranges::binary_search(batch.abridged, i);
    TD_RETURN_IF_ERROR(
        session.Handle(request, sink, is_whole ? absl::OkStatus() : kOutOfHostMemory));
  }
  return {};
}

absl::Status HandleBatch(SessionRecord& record, const ParsedBatch& parsed) {
  const v1::SessionRequest& batch = *parsed.message;
  record.mailbox->Acknowledge(batch.acknowledged());
  if (batch.requests().empty() && batch.sequence() == 0) return {};
  int64_t weight = parsed.bytes;
  for (const v1::Request& request : batch.requests()) weight += wire::WeightOf(request);
  TD_ASSIGN_OR_RETURN(std::shared_ptr<ReplySink> sink,
                      record.mailbox->Admit(batch.sequence(), weight));
  if (sink == nullptr) return {};
  absl::Status status = HandleRequests(*record.session, parsed, sink);
  sink.reset();
  record.session->Kick();
  record.mailbox->Flush();
  return status;
}

// True if the client closed the session, and false if only the stream ended.
absl::StatusOr<bool> ReadBatches(SessionRecord& record, wire::ServerStream& stream) {
  // Most batches are parsed into this block without any allocation.
  std::vector<char> block(size_t{64} << 10);
  google::protobuf::Arena arena(block.data(), block.size());
  while (record.mailbox->WaitForRoom()) {
    std::optional<wire::Incoming> incoming = stream.Read();
    if (!incoming) break;
    TD_ASSIGN_OR_RETURN(const ParsedBatch batch, ParseBatch(*incoming, arena));
    incoming.reset();
    TD_RETURN_IF_ERROR(HandleBatch(record, batch));
    if (batch.message->close()) return true;
    arena.Reset();
  }
  return false;
}

}  // namespace

absl::Status ServeSession(const DaemonResources& daemon, const Identity& caller,
                          wire::ServerStream& stream) {
  Tenant& tenant = *caller.tenant;
  v1::SessionRequest first;
  TD_RETURN_IF_ERROR(ReadRequest(stream, first));
  if (!first.has_hello() || !first.requests().empty() || first.close()) {
    return absl::InvalidArgumentError(
        "the stream's first message must have a `hello`, and no requests or `close`");
  }
  const v1::Hello& hello = first.hello();
  TD_ASSIGN_OR_RETURN(const uint32_t version, AgreeOnVersion(hello));
  TD_ASSIGN_OR_RETURN(const Visit record,
                      hello.session().empty()
                          ? tenant.OpenSession(hello, caller.credential)
                          : tenant.FindSession(hello.session(), caller.credential));
  const v1::Welcome welcome = MakeWelcome(daemon, *record, version);
  if (absl::Status attached = record->mailbox->Attach(stream, welcome, first.acknowledged());
      !attached.ok()) {
    // With this code a client that is resuming keeps its session, and tries again.
    if (!hello.session().empty()) return absl::UnavailableError(attached.message());
    tenant.EndSession(*record, std::string(attached.message()));
    return attached;
  }
  const absl::StatusOr<bool> closed =
      UnlessOutOfMemory([&] { return ReadBatches(*record, stream); });
  record->mailbox->Detach();
  if (!closed.ok()) {
    tenant.EndSession(*record, std::string(closed.status().message()));
  } else if (*closed) {
    tenant.EndSession(*record, "it was closed");
  } else {
    Log(LogLevel::kInfo, absl::StrFormat("session %d lost its stream", record->number));
  }
  return closed.status();
}

}  // namespace tensord::server
