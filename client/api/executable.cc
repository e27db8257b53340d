#include "tensord/executable.h"

#include <algorithm>
#include <utility>

#include "client/graph/evaluate.h"
#include "client/remote/cluster.h"
#include "client/remote/host_callbacks.h"
#include "core/base/status_macros.h"
#include "proto/wire/arguments.h"
#include "proto/wire/profile.h"

namespace tensord {
namespace client {

struct RemoteExecution {
  std::shared_ptr<Cluster> cluster;  // Keeps the session open.
  std::shared_ptr<Pending> done;
  std::shared_ptr<v1::Reply> reply;  // Kept only if it will hold a profile.
};

namespace {

absl::Status AddArgument(const RemoteProgram& program, const Tensor& tensor,
                         v1::ExecuteRequest& request) {
  const wire::ArgumentChecker checker{program.info.signature.name, program.parameters};
  const size_t index = request.arguments_size();
  const RemoteBuffer* buffer = Access::BufferOf(tensor).get();
  if (buffer == nullptr) return checker.Refuse(index, "the Tensor holds nothing");
  if (buffer->cluster != program.cluster) {
    return checker.Refuse(index, "the tensor belongs to another client");
  }
  TD_RETURN_IF_ERROR(checker.CheckShape(index, *buffer->shape));
  if (&buffer->device != &program.device) {
    return checker.WrongDevice(index, program.device.name, buffer->device.name);
  }
  request.add_arguments(buffer->handle);
  return {};
}

absl::Status AddArguments(const RemoteProgram& program, std::span<const Tensor> arguments,
                          v1::ExecuteRequest& request) {
  for (const Tensor& tensor : arguments) TD_RETURN_IF_ERROR(AddArgument(program, tensor, request));
  return {};
}

absl::Status AddArguments(const RemoteProgram& program, std::span<const Argument> arguments,
                          v1::ExecuteRequest& request) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    TD_RETURN_IF_ERROR(AddArgument(program, Access::TensorOf(arguments[i]), request));
    if (Access::IsDonated(arguments[i])) request.add_donated(i);
  }
  const wire::ArgumentChecker checker{program.info.signature.name, program.parameters};
  TD_RETURN_IF_ERROR(checker.CheckDonations(request));
  auto& donated = *request.mutable_donated();
  donated.erase(std::remove_if(donated.begin(), donated.end(),
                               [&](uint32_t i) { return Access::IsHeldByOthers(arguments[i]); }),
                donated.end());
  return {};
}

// Checks the call, fills in its request, and waits until that may be sent.
template <typename T>
absl::Status PrepareRequest(const RemoteProgram* program, std::span<const T> arguments,
                            const ExecuteOptions& options, const CallOptions& call,
                            v1::ExecuteRequest& execute) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  if (program == nullptr) return absl::InvalidArgumentError("the Executable holds nothing");
  const wire::ArgumentChecker checker{program->info.signature.name, program->parameters};
  TD_RETURN_IF_ERROR(checker.CheckCount(arguments.size()));
  TD_RETURN_IF_ERROR(CheckCallbacks(program->info.signature, options));
  execute.set_program(program->handle);
  TD_RETURN_IF_ERROR(AddArguments(*program, arguments, execute));
  if (options.seed) execute.set_seed(*options.seed);
  execute.set_profile(options.profile);

  SessionLink& link = program->connection().link();
  const size_t count = program->results.size();
  const uint64_t first = link.NewHandles(count);
  for (size_t i = 0; i < count; ++i) execute.add_results(first + i);
  TD_RETURN_IF_ERROR(program->device.pacer->WaitForRoom(call));
  return link.WaitForRoom(call);
}

std::vector<Tensor> ResultsOf(const RemoteProgram& program, const v1::ExecuteRequest& sent) {
  std::vector<Tensor> results;
  results.reserve(program.results.size());
  for (int i = 0; i < sent.results_size(); ++i) {
    results.push_back(
        Access::MakeTensor(program.cluster, program.device, sent.results(i), program.results[i]));
  }
  return results;
}

// Recorded arguments are computed first. Their buffers must live until the request is sent.
template <typename T>
absl::Status ComputeArguments(const RemoteProgram* program, std::span<const T>& arguments,
                              const CallOptions& call, std::vector<T>& buffers) {
  const auto is_recorded = [](const T& given) { return graph::IsRecorded(graph::TensorOf(given)); };
  if (program == nullptr || std::ranges::none_of(arguments, is_recorded)) return {};
  TD_ASSIGN_OR_RETURN(
      buffers, graph::ArgumentBuffers(
                   arguments, {program->cluster->shared_from_this(), &program->device}, call));
  arguments = buffers;
  return {};
}

template <typename T>
absl::StatusOr<std::vector<Tensor>> Run(const RemoteProgram* program, std::span<const T> arguments,
                                        const CallOptions& call) {
  std::vector<T> buffers;
  TD_RETURN_IF_ERROR(ComputeArguments(program, arguments, call, buffers));
  v1::Request request;
  TD_RETURN_IF_ERROR(PrepareRequest(program, arguments, {}, call, *request.mutable_execute()));
  TD_RETURN_IF_ERROR(program->connection().link().Send(request));
  program->device.pacer->Count(program->time);
  return ResultsOf(*program, request.execute());
}

absl::StatusOr<RemoteExecution> StartRun(const RemoteProgram* program,
                                         std::span<const Argument> arguments,
                                         ExecuteOptions options, const CallOptions& call,
                                         std::vector<Tensor>& results) {
  std::vector<Argument> buffers;
  TD_RETURN_IF_ERROR(ComputeArguments(program, arguments, call, buffers));
  v1::Request request;
  TD_RETURN_IF_ERROR(PrepareRequest(program, arguments, options, call, *request.mutable_execute()));
  Connection& connection = program->connection();
  const Signature& signature = program->info.signature;
  CallbackOrder& order = program->cluster->callback_order();
  const CallbackOrder::Line line = {program->device.name, ThreadQueue()};
  const bool detaches =
      options.detach_sends && !signature.channels.empty() && !order.is_far_behind();
  request.mutable_execute()->set_detach_sends(detaches);
  const auto reply = options.profile || detaches ? std::make_shared<v1::Reply>() : nullptr;
  SentExecution sent = {.reply = detaches ? reply : nullptr, .after = order.Last(line)};
  RemoteExecution run{.cluster = program->cluster, .reply = options.profile ? reply : nullptr};
  TD_ASSIGN_OR_RETURN(run.done, connection.Start(request, std::nullopt, reply));
  results = ResultsOf(*program, request.execute());
  if (!signature.channels.empty()) {
    sent.id = request.id();
    sent.done = run.done;
    TD_ASSIGN_OR_RETURN(run.done,
                        ServeCallbacks(connection.shared_link(), std::move(sent), signature,
                                       std::move(options), program->cluster->callback_times()));
    if (detaches) order.Append(line, run.done);
  }
  program->device.pacer->Count(program->time);
  return run;
}

}  // namespace
}  // namespace client

Argument Donate(const Tensor& tensor) {
  const bool held_by_others = client::Access::HasCopies(tensor);
  Argument argument(tensor);
  argument.donated_ = true;
  argument.held_by_others_ = held_by_others;
  return argument;
}

const ProgramInfo& Executable::info() const {
  static const auto* const nothing = new ProgramInfo();
  return program_ ? program_->info : *nothing;
}

const std::string& Executable::device() const { return client::DeviceName(program_.get()); }

Result<std::vector<Tensor>> Executable::Execute(std::initializer_list<Argument> arguments,
                                                const CallOptions& call) const {
  return Execute(std::span(arguments.begin(), arguments.size()), call);
}

Result<std::vector<Tensor>> Executable::Execute(std::span<const Argument> arguments,
                                                const CallOptions& call) const {
  return FromAbsl(client::Run(program_.get(), arguments, call));
}

Result<std::vector<Tensor>> Executable::Execute(std::span<const Tensor> arguments,
                                                const CallOptions& call) const {
  return FromAbsl(client::Run(program_.get(), arguments, call));
}

Result<Execution> Executable::Start(std::span<const Argument> arguments, ExecuteOptions options,
                                    const CallOptions& call) const {
  std::vector<Tensor> results;
  auto run = client::StartRun(program_.get(), arguments, std::move(options), call, results);
  if (!run.ok()) return FromAbsl(run.status());
  Execution execution(std::make_shared<client::RemoteExecution>(*std::move(run)));
  execution.results = std::move(results);
  return execution;
}

Event Execution::Done() const { return Event(remote_->done); }

Result<Profile> Execution::GetProfile(const CallOptions& call) const {
  if (remote_->reply == nullptr) {
    return Status(StatusCode::kFailedPrecondition,
                  "the execution was started without ExecuteOptions::profile");
  }
  if (Status done = Done().Wait(call); !done.ok()) return done;
  return FromAbsl(wire::FromProto(remote_->reply->execute().profile()));
}

}  // namespace tensord
