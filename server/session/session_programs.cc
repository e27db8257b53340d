// The handlers that compile and run programs.
#include <absl/strings/str_format.h>

#include <map>
#include <random>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/arguments.h"
#include "proto/wire/convert.h"
#include "proto/wire/profile.h"
#include "server/runtime/out_of_memory.h"
#include "server/session/exchange.h"
#include "server/session/session.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

// Well under the time at which a CPU device wakes its other threads.
constexpr std::chrono::microseconds kBriefTime{8};
constexpr size_t kMaxRelayoutPrograms = 256;
constexpr size_t kKeptErrorEndBytes = size_t{8} << 10;
// The most that a profile's spans take until it is sent.
constexpr int64_t kProfileBytes = int64_t{4} << 20;

// It stays with the results for as long as they live, so only the ends of a long one are kept.
absl::Status ErrorFromClient(const v1::Error& error) {
  absl::Status status = wire::FromProto(error);
  const absl::string_view text = status.message();
  if (text.size() <= 2 * kKeptErrorEndBytes) return status;
  return {status.code(), absl::StrCat(text.substr(0, kKeptErrorEndBytes), " ... ",
                                      text.substr(text.size() - kKeptErrorEndBytes))};
}

void DescribeCompilation(const Compilation& compilation, v1::CompileReply& reply) {
  const Plan& plan = *compilation.plan;
  *reply.mutable_signature() = wire::ToProto(plan.signature);
  *reply.mutable_statistics() = wire::ToProto(plan.statistics);
  reply.set_optimized_hlo(wire::ValidUtf8(plan.optimized_hlo));
  reply.set_scratch_bytes(compilation.loaded ? compilation.loaded->costs().scratch_bytes
                                             : plan.scratch_bytes);
  reply.set_from_cache(compilation.from_cache);
  if (compilation.loaded && compilation.loaded->costs().estimated_time) {
    reply.set_estimated_nanoseconds(compilation.loaded->costs().estimated_time->count());
  }
}

bool HasSameArrays(const FlatSignature& a, const FlatSignature& b) {
  const auto shapes = [](const FlatSignature::Result& result) -> const Shape& {
    return *result.shape;
  };
  const auto is_same = [](const Shape& x, const Shape& y) {
    return EqualIgnoringLayout(x, y) && SameMemoryOrder(x, y);
  };
  return std::ranges::equal(a.parameters, b.parameters, is_same) &&
         std::ranges::equal(a.results, b.results, is_same, shapes, shapes) &&
         a.whole.channels.size() == b.whole.channels.size();
}

// Of a program that was saved. Another version must not choose other layouts for its results.
compiler::Job JobToReload(const Program& program) {
  compiler::Job job = {.program = SourceOf(*program.source),
                       .options = wire::FromProto(program.source->options())};
  job.options.result_layouts.clear();
  for (const FlatSignature::Result& result : program.signature->results)
    job.options.result_layouts.push_back(result.shape->layout());
  return job;
}

// Null until it is loaded, and if that has failed.
std::shared_ptr<const Executable> IfLoaded(const std::shared_ptr<ExecutablePromise>& executable) {
  if (executable == nullptr || !executable->is_ready()) return nullptr;
  return std::move(*executable->Peek()).value_or(nullptr);
}

bool MustLoad(const std::shared_ptr<ExecutablePromise>& executable) {
  return executable == nullptr || (executable->is_ready() && !executable->Peek()->ok());
}

void LogCompilation(const absl::StatusOr<Compilation>& compilation) {
  if (compilation.ok()) {
    Log(LogLevel::kDebug, absl::StrCat("compiled ", wire::Quoted(compilation->plan->signature.name),
                                       compilation->from_cache ? " from the cache" : ""));
  } else {
    // Other errors are the client's, who is told of them.
    Log(absl::IsInternal(compilation.status()) ? LogLevel::kError : LogLevel::kDebug,
        absl::StrCat("a compile failed: ", compilation.status().ToString()));
  }
}

// It counts against the tenant's queued requests for as long as it lives.
std::shared_ptr<Profile> NewProfile(Quota::Ticket ticket) {
  const auto held = std::make_shared<std::pair<Profile, Quota::Ticket>>();
  held->second = std::move(ticket);
  return {held, &held->first};
}

uint64_t RandomSeed() {
  // Programs spread a seed over all bits, so counting from a random start is enough.
  static std::atomic<uint64_t> next = [] {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
  }();
  return next.fetch_add(1, std::memory_order_relaxed);
}

absl::Status CheckCanExchange(const Signature& signature, const Call& call) {
  if (call.wants_reply() && call.id() < wire::kFirstDaemonHandle) return {};
  return absl::FailedPreconditionError(
      absl::StrFormat("program %s has a host send or recv, so its execution must be a request "
                      "with an id on a Session stream",
                      wire::Quoted(signature.name)));
}

}  // namespace

absl::Status Session::Compile(v1::CompileRequest& request, const CallPtr& call) {
  compiler::Job job;
  job.program =
      std::move(*(request.has_hlo_text() ? request.mutable_hlo_text() : request.mutable_program()));
  job.options = wire::FromProto(request.options());
  const int64_t max_bytes = daemon_.options.limits.max_program_bytes;
  if (std::ssize(job.program) > max_bytes) {
    return wire::ProgramTooLarge(std::ssize(job.program), max_bytes);
  }
  backends::Device* device = nullptr;
  if (!request.has_target()) {
    TD_ASSIGN_OR_RETURN(device, daemon_.devices.Find(request.device()));
  }
  TD_ASSIGN_OR_RETURN(Quota::Ticket running, TakeTicket(resources_.compiles));
  TD_ASSIGN_OR_RETURN(Quota::Ticket source,
                      TakeTicket(resources_.source_bytes, std::ssize(job.program)));
  const std::shared_ptr<const v1::Request>& saved = call->replay.request;
  const auto kept =
      saved ? std::shared_ptr<const v1::CompileRequest>(saved, &saved->compile()) : nullptr;
  auto compile = [self = shared_from_this(), call, job = std::move(job), device, kept,
                  target = request.target(), running = std::move(running),
                  source = std::move(source)](std::stop_token stop) mutable {
    ProgramLoader& loader = self->daemon_.programs;
    TenantResources& tenant = self->resources_;
    absl::StatusOr<Compilation> compilation =
        device != nullptr
            ? loader.Load(std::move(job), tenant, self->daemon_.devices.SpillerOf(*device),
                          self->reclaimer_, ProgramLoader::For::kClient, stop)
            : loader.CompileFor(std::move(job), tenant.tenant, target, stop);
    // Whoever hears the reply must find the quotas free.
    running.reset();
    source.reset();
    LogCompilation(compilation);
    self->daemon_.metrics.CountCompile(compilation.status(),
                                       compilation.ok() && compilation->from_cache);
    call->Reply([self, device, kept, compilation = std::move(compilation)](v1::Reply& reply) {
      TD_RETURN_IF_ERROR(compilation.status());
      DescribeCompilation(*compilation, *reply.mutable_compile());
      if (compilation->loaded == nullptr) return absl::OkStatus();
      TD_ASSIGN_OR_RETURN(const uint64_t handle, self->AdoptProgram(*compilation, *device, kept));
      reply.mutable_compile()->set_program(handle);
      return absl::OkStatus();
    });
  };
  RunInBackground(daemon_.compile_threads, call, std::move(compile));
  return {};
}

absl::StatusOr<uint64_t> Session::AdoptProgram(const Compilation& compilation,
                                               backends::Device& device,
                                               std::shared_ptr<const v1::CompileRequest> source) {
  const auto program = std::make_shared<Program>(Program{&device,
                                                         compilation.loaded->signature(),
                                                         std::move(source),
                                                         {compilation.place},
                                                         std::make_shared<ExecutablePromise>()});
  program->executable->Set(compilation.loaded);
  if (program->source != nullptr) {
    TD_ASSIGN_OR_RETURN(
        program->tickets.emplace_back(),
        TakeTicket(resources_.loaded_bytes, std::ssize(SourceOf(*program->source))));
  }
  return Adopt(program);
}

absl::Status Session::Execute(const v1::ExecuteRequest& request, const CallPtr& call) {
  ExecutionSpec spec = {.call = call, .has_chosen_handles = !request.results().empty()};
  TD_ASSIGN_OR_RETURN(spec.program, handles_.FindProgram(request.program()));
  Program& program = *spec.program;
  const std::vector<FlatSignature::Result>& results = program.signature->results;
  const Signature& signature = program.signature->whole;
  HandleTable::Room room;
  if (request.results().empty()) {
    TD_ASSIGN_OR_RETURN(room, handles_.SetAside(results.size()));
  } else if (request.results_size() != std::ssize(results)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("program %s has %d results, but %d handles were given",
                        wire::Quoted(signature.name), results.size(), request.results_size()));
  }
  if (!signature.channels.empty()) TD_RETURN_IF_ERROR(CheckCanExchange(signature, *call));
  if (request.profile()) {
    TD_ASSIGN_OR_RETURN(Quota::Ticket ticket, TakeTicket(resources_.request_bytes, kProfileBytes));
    spec.profile = NewProfile(std::move(ticket));
  }
  TD_ASSIGN_OR_RETURN(spec.arguments, FindArguments(request, program, call));

  backends::Device& device = *program.device;
  if (!signature.channels.empty()) {
    spec.exchange = call->exchange =
        std::make_shared<Exchange>(QueueOf(device).weak_from_this(), request.detach_sends());
  }
  spec.seed = request.has_seed() ? request.seed() : RandomSeed();
  spec.loaded = IfLoaded(program.executable);
  if (spec.loaded == nullptr) {
    if (MustLoad(program.executable)) {
      program.executable = LoadInBackground(JobToReload(program), device, call, program.signature);
    }
    spec.executable = program.executable;
  }
  spec.brief = spec.loaded != nullptr && !request.profile() &&
               spec.loaded->costs().estimated_time.value_or(std::chrono::hours(1)) <= kBriefTime;
  spec.results.reserve(results.size());
  for (const FlatSignature::Result& result : results) {
    spec.results.push_back(std::make_shared<Buffer>(result.shape, device));
  }
  for (int i = 0; i < request.results_size(); ++i) {
    handles_.Bind(request.results(i), spec.results[i]);
  }
  spec.done = ExecuteReplier(request, spec, device, call, std::move(room));
  const uint64_t serial = Enqueue(device, std::move(spec));
  if (call->wants_reply()) {
    call->stop = [&queue = QueueOf(device), serial](const absl::Status& reason) {
      queue.Cancel(serial, serial, reason);
    };
  }
  return {};
}

bool Session::CanExecute(const v1::ExecuteRequest& request) const {
  const auto found = handles_.FindProgram(request.program());
  if (!found.ok()) return false;
  const Program& program = **found;
  const wire::ArgumentChecker checker{program.signature->whole.name, program.signature->parameters};
  if (!checker.CheckCount(request.arguments_size()).ok()) return false;
  for (int i = 0; i < request.arguments_size(); ++i) {
    const auto buffer = handles_.FindTensor(request.arguments(i));
    if (!buffer.ok() || &(*buffer)->device != program.device) return false;
    if (!checker.CheckShape(i, *(*buffer)->shape).ok()) return false;
  }
  return request.results().empty() ||
         request.results_size() == std::ssize(program.signature->results);
}

absl::Status Session::ReportProgress(const v1::ProgressRequest& request, const CallPtr& call) {
  TD_ASSIGN_OR_RETURN(backends::Device* const device, daemon_.devices.Find(request.device()));
  std::map<uint64_t, std::shared_ptr<const RunTimes>> watched;
  for (const uint64_t handle : request.programs()) {
    const auto found = handles_.FindProgram(handle);
    if (!found.ok() || (*found)->device != device) continue;
    if (const auto loaded = IfLoaded((*found)->executable)) watched[handle] = loaded->run_times;
  }
  auto report = [call, watched = std::move(watched), arrived = Clock::now()](const absl::Status&) {
    using std::chrono::nanoseconds;
    v1::ProgressReply progress;
    progress.set_waited_nanoseconds(nanoseconds(Clock::now() - arrived).count());
    for (const auto& [handle, times] : watched) {
      v1::ProgressReply::ProgramTime& entry = *progress.add_programs();
      entry.set_program(handle);
      entry.set_executions(times->executions);
      entry.set_nanoseconds(nanoseconds(times->time).count());
    }
    call->Reply([progress = std::move(progress)](v1::Reply& reply) {
      *reply.mutable_progress() = progress;
      return absl::OkStatus();
    });
  };
  QueueOf(*device).Enqueue(MakeWork(std::move(report)));
  return {};
}

absl::Status Session::ServeExchange(v1::ExchangeRequest& request, const CallPtr& call) {
  const auto found = calls_.find(request.execution());
  const CallPtr execution = found == calls_.end() ? nullptr : found->second.lock();
  if (execution == nullptr || execution->exchange == nullptr) {
    ReplyEnded(*call);
    return {};
  }
  if (request.has_error()) {
    execution->stop(ErrorFromClient(request.error()));
    ReplyEnded(*call);
    return {};
  }
  // A reply that is cancelled would lose what it carries, so the execution goes with it.
  call->stop = execution->stop;
  return execution->exchange->Open(request, call);
}

absl::StatusOr<std::vector<ExecutionArgument>> Session::FindArguments(
    const v1::ExecuteRequest& request, const Program& program, const CallPtr& call) {
  const std::vector<Shape>& parameters = program.signature->parameters;
  const wire::ArgumentChecker checker{program.signature->whole.name, parameters};
  TD_RETURN_IF_ERROR(checker.CheckCount(request.arguments_size()));
  std::vector<ExecutionArgument> arguments(parameters.size());
  for (int i = 0; i < request.arguments_size(); ++i) {
    TD_ASSIGN_OR_RETURN(arguments[i].buffer, handles_.FindTensor(request.arguments(i)));
    const Buffer& buffer = *arguments[i].buffer;
    TD_RETURN_IF_ERROR(checker.CheckShape(i, *buffer.shape));
    if (&buffer.device != program.device) {
      return checker.WrongDevice(i, program.device->info().name, buffer.device.info().name);
    }
  }
  TD_RETURN_IF_ERROR(checker.CheckDonations(request));
  for (const uint32_t index : request.donated()) arguments[index].donated = true;
  for (size_t i = 0; i < arguments.size(); ++i) {
    ExecutionArgument& argument = arguments[i];
    if (SameMemoryOrder(*argument.buffer->shape, parameters[i])) continue;
    if (argument.donated) argument.donated_original = argument.buffer;
    argument.buffer = InLayout(argument.buffer, parameters[i], call);
  }
  return arguments;
}

std::function<void(const absl::Status&)> Session::ExecuteReplier(const v1::ExecuteRequest& request,
                                                                 const ExecutionSpec& spec,
                                                                 backends::Device& device,
                                                                 const CallPtr& call,
                                                                 HandleTable::Room room) {
  if (!call->wants_reply()) {
    if (!request.results().empty()) return nullptr;
    return [room = std::move(room)](const absl::Status&) {};
  }
  auto describe = [self = shared_from_this(), chosen = request.results(), results = spec.results,
                   profile = spec.profile, exchange = spec.exchange,
                   room = std::move(room)](v1::Reply& reply) {
    v1::ExecuteReply& executed = *reply.mutable_execute();
    if (profile != nullptr) *executed.mutable_profile() = wire::ToProto(*profile);
    if (exchange != nullptr) *executed.mutable_last_exchange() = exchange->TakeRest();
    for (int i = 0; i < std::ssize(results); ++i) {
      TD_RETURN_IF_ERROR(
          self->Describe(chosen.empty() ? 0 : chosen[i], results[i], *executed.add_results()));
    }
    return absl::OkStatus();
  };
  return [call, &device, describe = std::move(describe)](const absl::Status& status) mutable {
    status.ok() ? ReplyWhenComputed(device, *call, std::move(describe)) : call->Fail(status);
  };
}

uint64_t Session::Enqueue(backends::Device& device, ExecutionSpec spec) {
  WorkQueue& queue = QueueOf(device);
  // Only this session adds to its queue, and only under its lock.
  const uint64_t serial = queue.next_serial();
  for (const BufferPtr& result : spec.results) {
    result->producer_queue = &queue;
    result->producer_serial = serial;
  }
  queue.Enqueue(MakeExecutionWork(std::move(spec), daemon_.devices.SpillerOf(device), reclaimer_));
  return serial;
}

std::shared_ptr<ExecutablePromise> Session::LoadInBackground(
    compiler::Job job, backends::Device& device, const CallPtr& call,
    std::shared_ptr<const FlatSignature> signature) {
  auto executable = std::make_shared<ExecutablePromise>();
  auto load = [self = shared_from_this(), job = std::move(job), &device,
               signature = std::move(signature)]() -> ExecutablePromise::Outcome {
    TD_ASSIGN_OR_RETURN(
        const Compilation compilation,
        self->daemon_.programs.Load(job, self->resources_, self->daemon_.devices.SpillerOf(device),
                                    self->reclaimer_, ProgramLoader::For::kDaemon,
                                    self->lifetime_.get_token()));
    if (signature == nullptr || HasSameArrays(*signature, *compilation.loaded->signature()))
      return compilation.loaded;
    return absl::FailedPreconditionError(absl::StrFormat(
        "since the daemon has restarted, program %s takes or gives other arrays; compile it again",
        wire::Quoted(signature->whole.name)));
  };
  daemon_.compile_threads.Submit(resources_.tenant, [call, executable, load = std::move(load)] {
    executable->Set(UnlessOutOfMemory(load));
  });
  return executable;
}

BufferPtr Session::InLayout(const BufferPtr& buffer, const Shape& shape, const CallPtr& call) {
  if (SameMemoryOrder(*buffer->shape, shape)) return buffer;
  backends::Device& device = buffer->device;
  compiler::Job job = RelayoutJob(*buffer->shape, shape);
  if (relayout_programs_.size() >= kMaxRelayoutPrograms) relayout_programs_.clear();
  std::shared_ptr<ExecutablePromise>& cached = relayout_programs_[device.info().name + job.program];
  if (MustLoad(cached)) cached = LoadInBackground(std::move(job), device, call, nullptr);
  auto converted = std::make_shared<Buffer>(std::make_shared<Shape>(shape), device);
  converted->original = buffer;
  Enqueue(device, {.executable = cached, .arguments = {{buffer}}, .results = {converted}});
  return converted;
}

}  // namespace tensord::server
