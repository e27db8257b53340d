// The operations that send work to the daemon: evaluating, calling, copying and reading.
#include <ostream>
#include <utility>

#include "client/graph/evaluate.h"
#include "client/graph/record.h"
#include "core/base/status_macros.h"
#include "tensord/host_data.h"
#include "tensord/print.h"
#include "tensord/transforms.h"

namespace tensord {
namespace graph {
namespace {

absl::StatusOr<Tensors> Evaluate(const Tensors& tensors, const CallOptions& call) {
  Tensors bases;
  for (const Tensor& tensor : tensors) {
    TD_RETURN_IF_ERROR(ErrorOf(tensor));
    bases.push_back(Underlying(tensor));
  }
  return BuffersOf(bases, {}, call);
}

const Primitive kCopyToDevice{"to", Cost::kFree, nullptr,
                              [](const Backward& pass, size_t /*input*/) {
                                return MovedTo(pass.gradient, LocationOf(pass.inputs[0]));
                              }};

}  // namespace

Tensor MovedTo(const Tensor& x, const Location& location) {
  if (!location || !IsUsable(x) || DeviceOf(x) == location.device) return x;
  if (DeviceOf(x) == nullptr) {
    Recipe placed = IdentityOf(x);
    placed.location = location;
    return Record(std::move(placed));
  }
  absl::StatusOr<Tensor> copy = BufferOf(x, {});
  if (copy.ok()) copy = BufferAt(*copy, location, {});
  if (!copy.ok()) return Failure(copy.status());
  if (!IsRecorded(x) || !NodeOf(x)->on_tape()) return *copy;
  Recipe recipe = IdentityOf(x, kCopyToDevice);
  recipe.location = location;
  recipe.buffer = *std::move(copy);
  Tensor moved = Record(std::move(recipe));
  const std::lock_guard lock(GraphMutex());
  NodeOf(x)->tape->computed.push_back(moved);
  return moved;
}

}  // namespace graph

Status eval(const Tensors& tensors, const CallOptions& call) {
  return FromAbsl(graph::Evaluate(tensors, call).status());
}

Status synchronize(const Tensors& tensors, const CallOptions& call) {
  const absl::StatusOr<Tensors> buffers = graph::Evaluate(tensors, call);
  if (!buffers.ok()) return FromAbsl(buffers.status());
  // All are asked at once, so that this takes one round trip.
  std::vector<Event> events;
  for (const Tensor& buffer : *buffers) events.push_back(buffer.Ready());
  for (const Event& event : events) {
    if (Status status = event.Wait(call); !status.ok()) return status;
  }
  return {};
}

Status synchronize() {
  const absl::StatusOr<Client> client = graph::DefaultClient();
  return client.ok() ? client->Synchronize() : FromAbsl(client.status());
}

Tensors call(const Executable& executable, const std::vector<Argument>& arguments) {
  Result<Tensors> results = executable.Execute(arguments);
  if (results.ok()) return *std::move(results);
  const size_t count = std::max<size_t>(executable.signature().result.Leaves().size(), 1);
  Tensors failures(count, graph::Failure(ToAbsl(results.status())));
  return failures;
}

int64_t compile_count() { return graph::CompileCount(); }

Tensor to(const Tensor& x, const Placement& where) {
  graph::Check check("to", {&x});
  const graph::Location location = check.Find(where, graph::LocationOf(x));
  return check.ok() ? graph::MovedTo(x, location) : check.failure();
}

Result<Literal> Tensor::DownloadAs(ElementType type, const CallOptions& call) const {
  Result<Literal> literal = Download(call);
  return literal.ok() ? Convert(*literal, type) : literal;
}

Result<Literal> Tensor::DownloadItem(ElementType type, const CallOptions& call) const {
  if (size() == 1) return DownloadAs(type, call);
  return Status(StatusCode::kInvalidArgument,
                "Item needs a tensor with one element, got " + shape().ToString());
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  const Result<Literal> literal = tensor.Download();
  return literal.ok() ? out << *literal : out << literal.status().ToString();
}

}  // namespace tensord
