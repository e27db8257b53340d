#include "tensord/executable.h"

#include <algorithm>
#include <utility>

#include "client/cluster.h"
#include "core/status_macros.h"
#include "proto/arguments.h"

namespace tensord {
namespace client {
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

template <typename T>
absl::StatusOr<std::vector<Tensor>> Run(const RemoteProgram* program, std::span<const T> arguments,
                                        const CallOptions& call) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  if (program == nullptr) return absl::InvalidArgumentError("the Executable holds nothing");
  const wire::ArgumentChecker checker{program->info.signature.name, program->parameters};
  TD_RETURN_IF_ERROR(checker.CheckCount(arguments.size()));
  v1::Request request;
  v1::ExecuteRequest& execute = *request.mutable_execute();
  execute.set_program(program->handle);
  TD_RETURN_IF_ERROR(AddArguments(*program, arguments, execute));

  SessionLink& link = program->connection().link();
  const size_t count = program->results.size();
  const uint64_t first = link.NewHandles(count);
  for (size_t i = 0; i < count; ++i) execute.add_results(first + i);
  TD_RETURN_IF_ERROR(link.WaitForRoom(call));
  TD_RETURN_IF_ERROR(link.Send(request));
  std::vector<Tensor> results;
  results.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    results.push_back(
        Access::MakeTensor(program->cluster, program->device, first + i, program->results[i]));
  }
  return results;
}

}  // namespace
}  // namespace client

Argument Donate(const Tensor& tensor) {
  const bool held_by_others = client::Access::BufferOf(tensor).use_count() > 1;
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

}  // namespace tensord
