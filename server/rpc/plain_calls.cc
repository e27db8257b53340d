// What the plain RPCs share, and the unary ones.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <optional>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/convert.h"
#include "server/rpc/calls.h"
#include "server/runtime/out_of_memory.h"

namespace tensord::server {

absl::Status CheckStructure(const wire::Incoming& incoming, const google::protobuf::Message& type) {
  if (wire::TotalSize(incoming.pieces) <= kMaxStructureBytes ||
      wire::StructureBytes(incoming, type) <= kMaxStructureBytes) {
    return {};
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "besides programs and data, a message may hold at most %d bytes", kMaxStructureBytes));
}

absl::Status ReadRequest(wire::ServerStream& stream, google::protobuf::Message& request) {
  const std::optional<wire::Incoming> incoming = stream.Read();
  if (!incoming) {
    return absl::InvalidArgumentError(absl::StrCat("expected a ", request.GetTypeName()));
  }
  TD_RETURN_IF_ERROR(CheckStructure(*incoming, request));
  return wire::Parse(*incoming, request);
}

absl::Status CallerGone() { return absl::CancelledError("the caller has gone"); }

class PlainRequest::Latch final : public ReplySink {
 public:
  Latch(TenantResources& tenant, int64_t weight) : tenant_(tenant), weight_(weight) {
    Count(weight_);
  }
  ~Latch() override { Count(-weight_); }

  void Deliver(Answer answer) override {
    const MutexLock lock(mutex_);
    finish_ = std::move(answer.finish);
    delivered_.NotifyOne();
  }

  // Null if no answer came in time.
  Answer::Finish WaitFor(std::chrono::milliseconds timeout) {
    const MutexLock lock(mutex_);
    if (finish_ == nullptr) delivered_.WaitFor(mutex_, timeout);
    return std::exchange(finish_, nullptr);
  }

  bool has_answer() {
    const MutexLock lock(mutex_);
    return finish_ != nullptr;
  }

 private:
  void Count(int64_t weight) {
    tenant_.queued_bytes.Add(weight);
    tenant_.request_bytes.Add(weight);
  }

  TenantResources& tenant_;
  const int64_t weight_;
  Mutex mutex_;
  CondVar delivered_;
  Answer::Finish finish_ ABSL_GUARDED_BY(mutex_);
};

PlainRequest::PlainRequest(Session& session, v1::Request request)
    : session_(session),
      id_(session.NewRequestId()),
      latch_(std::make_shared<Latch>(
          session.resources(),
          static_cast<int64_t>(request.ByteSizeLong()) + wire::WeightOf(request))) {
  request.set_id(id_);
  absl::Status status = session_.Handle(request, latch_);
  if (!status.ok()) latch_->Deliver({.finish = [status](v1::Reply&) { return status; }});
  session_.Kick();
}

PlainRequest::~PlainRequest() {
  UnlessOutOfMemory([&] {
    v1::Request cancel;
    cancel.mutable_cancel()->set_request(id_);
    return session_.Handle(cancel, latch_);
  }).IgnoreError();
}

bool PlainRequest::answered() const { return latch_->has_answer(); }

absl::StatusOr<v1::Reply> PlainRequest::Await(wire::ServerStream& stream) {
  session_.CountPlainCalls(1);
  const absl::Cleanup uncount = [this] { session_.CountPlainCalls(-1); };
  while (true) {
    if (const Answer::Finish finish = latch_->WaitFor(kCancelPollInterval)) {
      v1::Reply reply;
      TD_RETURN_IF_ERROR(finish(reply));
      return reply;
    }
    if (stream.IsCancelled()) return CallerGone();
  }
}

absl::Status ServeUnary(const std::string& method, Session& session, wire::ServerStream& stream) {
  // A kind has the same field number in Request as in Reply.
  const google::protobuf::OneofDescriptor& kinds = *v1::Request::descriptor()->oneof_decl(0);
  for (int i = 0; i < kinds.field_count(); ++i) {
    const google::protobuf::FieldDescriptor* kind = kinds.field(i);
    if (kind->message_type()->name() != method + "Request") continue;
    v1::Request request;
    TD_RETURN_IF_ERROR(
        ReadRequest(stream, *v1::Request::GetReflection()->MutableMessage(&request, kind)));
    TD_ASSIGN_OR_RETURN(const v1::Reply reply,
                        PlainRequest(session, std::move(request)).Await(stream));
    const auto* field = v1::Reply::descriptor()->FindFieldByNumber(kind->number());
    const bool written =
        stream.Write(wire::Serialize(v1::Reply::GetReflection()->GetMessage(reply, field)));
    return written ? absl::OkStatus() : CallerGone();
  }
  return absl::UnimplementedError(absl::StrCat("there is no method ", wire::Quoted(method)));
}

}  // namespace tensord::server
