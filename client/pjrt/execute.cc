// Queues one run of a program.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "client/link/process.h"
#include "client/pjrt/buffer.h"
#include "client/pjrt/event.h"
#include "client/pjrt/executable.h"
#include "client/pjrt/host_callbacks.h"
#include "client/pjrt/interrupts.h"
#include "client/pjrt/signal_relay.h"
#include "client/pjrt/table.h"
#include "client/pjrt/trace.h"
#include "core/base/status_macros.h"
#include "tensord/execution.h"

namespace tensord::pjrt {
namespace {

using ExecuteArgs = abi::LoadedExecutableExecute;

struct Launched {
  std::vector<Tensor> results;
  // JAX asks for this at every call and reads it only after side effects. A true one costs a reply
  // from the daemon, so for a pure program it is ready at once and the results hold the outcome.
  PluginEvent done;
};

absl::Status CheckCall(const ExecuteArgs& args) {
  const CompiledProgram& program = *args.object->program;
  if (args.object->deleted) return absl::FailedPreconditionError("the executable has been deleted");
  if (args.device_count != 1 || (args.device != nullptr && args.device != &program.device)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the program was compiled for %s alone", program.device.info.name));
  }
  if (args.argument_count == program.parameters.size()) return {};
  return absl::InvalidArgumentError(absl::StrFormat(
      "the program takes %d arguments, got %d", program.parameters.size(), args.argument_count));
}

bool Donates(const ExecuteArgs& args, size_t index) {
  return args.object->program->donated[index] &&
         std::ranges::count(args.options->non_donatable_arguments.items(), index) == 0;
}

// A device runs a session's programs in order, so only a token from another device is waited for.
absl::Status AwaitToken(const PluginBuffer& token, const PluginDevice& device,
                        const CallOptions& call) {
  if (!token.token() || token.token()->origin == &device) return {};
  return WaitWithoutCancelling(token.token()->produced, call);
}

absl::StatusOr<std::vector<Argument>> GatherArguments(const ExecuteArgs& args,
                                                      const CallOptions& call) {
  const CompiledProgram& program = *args.object->program;
  std::vector<Argument> arguments;
  arguments.reserve(args.argument_count);
  for (size_t i = 0; i < args.argument_count; ++i) {
    const PluginBuffer& buffer = *args.arguments[0][i];
    if (program.parameters.shapes[i].is_token()) {
      TD_RETURN_IF_ERROR(AwaitToken(buffer, program.device, call));
      continue;
    }
    TD_ASSIGN_OR_RETURN(Argument argument, buffer.AsArgument(Donates(args, i)));
    arguments.push_back(std::move(argument));
  }
  return arguments;
}

ExecuteOptions ServedBy(const std::shared_ptr<HostCallbacks>& callbacks) {
  return {.on_send =
              [callbacks](int64_t channel, Literal value) {
                return FromAbsl(callbacks->Send(channel, std::move(value)));
              },
          .on_recv =
              [callbacks](int64_t channel, const Shape& shape) {
                return FromAbsl(callbacks->Receive(channel, shape));
              }};
}

absl::StatusOr<Launched> TryToLaunch(const ExecuteArgs& args, const CallOptions& call) {
  const CompiledProgram& program = *args.object->program;
  TD_ASSIGN_OR_RETURN(const std::vector<Argument> arguments, GatherArguments(args, call));
  const std::shared_ptr<Trace> trace = Trace::Current();
  if (program.pure && trace == nullptr) {
    TD_ASSIGN_OR_RETURN(auto results, program.executable.Execute(arguments, call));
    return Launched{std::move(results)};
  }
  const auto callbacks = std::make_shared<HostCallbacks>(*args.options);
  ExecuteOptions options = ServedBy(callbacks);
  options.detach_sends = program.only_prints;
  options.profile = trace != nullptr;
  TD_ASSIGN_OR_RETURN(Execution execution,
                      program.executable.Start(arguments, std::move(options), call));
  std::vector<Tensor> results = std::exchange(execution.results, {});
  if (trace != nullptr)
    trace->Add(program.device, program.executable.signature().name, execution, call);
  if (program.pure) return Launched{std::move(results)};
  NoteEffects(program.device.id, execution.Done());
  if (program.only_prints) {
    const std::lock_guard lock(program.device.printing_mutex);
    program.device.printing = callbacks;
  }
  return Launched{std::move(results), PluginEvent{execution.Done(), callbacks}};
}

// Null if the results need none.
std::shared_ptr<SharedReadiness> ReadinessOf(const Launched& run, PluginDevice& device) {
  const std::lock_guard lock(device.printing_mutex);
  if (run.results.size() <= 1 && device.printing.expired()) return nullptr;
  auto readiness = std::make_shared<SharedReadiness>();
  // What a callback queues goes ahead of the program that is printing.
  if (client::ThreadQueue() == 0) readiness->printing = device.printing;
  return readiness;
}

// Python raises KeyboardInterrupt in the right place only after a jitted call that succeeds. So an
// interrupted one does not fail, but is queued without waiting for room.
absl::StatusOr<Launched> Launch(const ExecuteArgs& args) {
  const InterruptibleCall call(InterruptibleCall::Kind::kStopsWaitingForRoom);
  absl::StatusOr<Launched> run = TryToLaunch(args, call.options());
  if (!absl::IsCancelled(run.status()) || !call.interrupted()) return run;
  const client::InsideLibrary no_waiting_for_room;
  return TryToLaunch(args, {});
}

absl::Status ExecuteProgram(ExecuteArgs& args) {
  TD_RETURN_IF_ERROR(CheckCall(args));
  std::optional<DonatingCall> donating;
  if (args.object->program->aliased_bytes > 0) donating.emplace();
  TD_ASSIGN_OR_RETURN(Launched run, Launch(args));
  for (size_t i = 0; i < args.argument_count; ++i) {
    if (!Donates(args, i)) continue;
    args.arguments[0][i]->Delete();
    if (donating) args.arguments[0][i]->KeepUntilDestroyed(donating->watch());
  }
  const CompiledProgram& program = *args.object->program;
  PluginDevice& device = program.device;
  auto tensor = run.results.begin();
  const auto readiness = ReadinessOf(run, device);
  for (size_t i = 0; i < program.results.size(); ++i) {
    const Shape& shape = (*program.result_shapes)[i];
    args.results[0][i] =
        shape.is_token()
            ? new PluginBuffer(device, Token{*run.done.event, &device})
            : new PluginBuffer(*device.memories[program.results.memories[i]], std::move(*tensor++),
                               {program.result_shapes, &shape}, readiness);
  }
  if (args.done != nullptr) args.done[0] = new PluginEvent(std::move(run.done));
  return {};
}

}  // namespace

void AddExecution(Table& table) { table.Handle<ExecuteArgs, ExecuteProgram>(); }

}  // namespace tensord::pjrt
