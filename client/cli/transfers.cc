#include "client/cli/transfers.h"

#include "client/cli/progress_bar.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

absl::Status AwaitTransfers(const std::vector<Event>& events, const std::vector<Tensor>& tensors,
                            const CallOptions& call, ProgressBar& progress) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    TD_RETURN_IF_ERROR(events[i].Wait(call));
    progress.Finished(tensors[i].shape().byte_size());
  }
  return {};
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> UploadAll(
    size_t count, int64_t total_bytes,
    const std::function<absl::StatusOr<Literal>(size_t index)>& load,
    const Connection& connection) {
  ProgressBar progress("Uploading", total_bytes);
  std::vector<Tensor> tensors(count);
  std::vector<Event> events;
  for (size_t i = 0; i < count; ++i) {
    TD_ASSIGN_OR_RETURN(const Literal literal, load(i));
    TD_ASSIGN_OR_RETURN(tensors[i], connection.client.Upload(literal, {}, connection.call));
    events.push_back(tensors[i].Ready());
  }
  TD_RETURN_IF_ERROR(AwaitTransfers(events, tensors, connection.call, progress));
  return tensors;
}

Event StartDownload(const Tensor& tensor, Literal& literal) {
  Event done = tensor.DownloadInto(literal.mutable_bytes());
  done.OnDone([literal](const Status&) {});
  return done;
}

absl::StatusOr<std::vector<Literal>> DownloadAll(const std::vector<Tensor>& tensors,
                                                 const CallOptions& call) {
  int64_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.shape().byte_size();
  ProgressBar progress("Downloading", total);
  std::vector<Literal> literals(tensors.size());
  std::vector<Event> events;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Shape& shape = tensors[i].shape();
    TD_ASSIGN_OR_RETURN(literals[i],
                        Literal::Uninitialized(Shape(shape.element_type(), shape.dims())));
    events.push_back(StartDownload(tensors[i], literals[i]));
  }
  TD_RETURN_IF_ERROR(AwaitTransfers(events, tensors, call, progress));
  return literals;
}

}  // namespace tensord::cli
