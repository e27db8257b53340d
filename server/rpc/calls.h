// The RPCs. They only translate between a call's messages and a session's requests.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "proto/wire/framing.h"
#include "proto/wire/transport.h"
#include "server/tenancy/tenants.h"

namespace tensord::server {

absl::Status ServeSession(const DaemonResources& daemon, const Identity& caller,
                          wire::ServerStream& stream);
absl::Status ServeUpload(SessionRecord& record, wire::ServerStream& stream);
absl::Status ServeDownload(SessionRecord& record, wire::ServerStream& stream);
// Any RPC whose request and reply are kinds of Request and Reply.
absl::Status ServeUnary(const std::string& method, Session& session, wire::ServerStream& stream);

// Refuses a message that would take far more memory once parsed than any real one does.
absl::Status CheckStructure(const wire::Incoming& incoming, const google::protobuf::Message& type);
// Reads and parses the first message of a call.
absl::Status ReadRequest(wire::ServerStream& stream, google::protobuf::Message& request);
absl::Status CallerGone();

// A request that is made on behalf of a plain RPC. Destroying it cancels what is left of its work.
class PlainRequest {
 public:
  PlainRequest(Session& session, v1::Request request);
  PlainRequest(const PlainRequest&) = delete;
  PlainRequest& operator=(const PlainRequest&) = delete;
  ~PlainRequest();

  uint64_t id() const { return id_; }
  bool answered() const;
  // Blocks until the request is answered or the caller has gone. Call it once.
  absl::StatusOr<v1::Reply> Await(wire::ServerStream& stream);

 private:
  class Latch;

  Session& session_;
  const uint64_t id_;
  const std::shared_ptr<Latch> latch_;
};

}  // namespace tensord::server
