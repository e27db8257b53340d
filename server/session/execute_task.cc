#include "server/session/execute_task.h"

#include <absl/strings/str_format.h>

#include <optional>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/runtime/out_of_memory.h"
#include "server/session/exchange.h"

namespace tensord::server {
namespace {

const absl::Status& DonatedError() {
  static const auto* const error = new absl::Status(absl::FailedPreconditionError(
      "the tensor was donated to an execution, and can no longer be used"));
  return *error;
}

class ExecutionWork final : public Work {
 public:
  ExecutionWork(ExecutionSpec spec, Reclaimer reclaimer)
      : spec_(std::move(spec)), reclaimer_(std::move(reclaimer)) {
    ForEachDonated([](Buffer& buffer) { ++buffer.queued_donations; });
  }

  Progress Run(WorkQueue& queue, Clock::time_point end_of_turn) override {
    if (execution_ == nullptr) {
      const absl::StatusOr<bool> ready = UnlessOutOfMemory([&] { return GatherInputs(queue); });
      if (!ready.ok()) return Finish(ready.status());
      if (!*ready) return Progress::kBlocked;
      began_ = Clock::now() - queue.TakeWaitForTurn();
      const absl::Status started = UnlessOutOfMemory([&] { return Start(); });
      if (!started.ok()) {
        if (started == kOutOfHostMemory) return Finish(started);
        const std::optional<Progress> retry =
            reclaimer_.RetryInLane(queue, started, *program_->device, MemoryNeeded(), attempts_);
        return retry ? *retry : Finish(Explained(started));
      }
      queue.CountExecution(program_->plan);
    }
    const absl::StatusOr<Progress> progress =
        UnlessOutOfMemory([&] { return Advance(end_of_turn); });
    if (!progress.ok()) return Finish(progress.status());
    if (*progress != Progress::kDone) return *progress;
    queue.TakeWaitForTurn();  // It lies within this execution's time, so not within the next one's.
    RunTimes& times = *program_->run_times;
    ++times.executions;
    times.time += std::max(Clock::now() - began_, times.least_each);
    return Finish(UnlessOutOfMemory([&] { return TakeProfile(); }));
  }

  void Abort(const absl::Status& reason) override { Finish(reason); }
  bool brief() const override { return spec_.brief; }

 private:
  template <typename Action>
  void ForEachDonated(const Action& action) {
    for (const ExecutionArgument& argument : spec_.arguments) {
      if (argument.donated) action(*argument.buffer);
      if (argument.donated_original) action(*argument.donated_original);
    }
  }

  // Gives nothing if the promise is not set yet; the queue is then woken when it is.
  template <typename T>
  static std::optional<typename Promise<T>::Outcome> PeekOrWake(Promise<T>& promise,
                                                                WorkQueue& queue) {
    auto outcome = promise.Peek();
    if (!outcome) promise.OnSet([queue = queue.shared_from_this()](const auto&) { queue->Wake(); });
    return outcome;
  }

  // False while an input is still on its way.
  absl::StatusOr<bool> GatherInputs(WorkQueue& queue) {
    if (program_ == nullptr) {
      auto program = PeekOrWake(*spec_.program, queue);
      if (!program) return false;
      TD_ASSIGN_OR_RETURN(program_, std::move(*program));
      arguments_.reserve(spec_.arguments.size());
    }
    while (arguments_.size() < spec_.arguments.size()) {
      auto memory = PeekOrWake<Memory>(*spec_.arguments[arguments_.size()].buffer, queue);
      if (!memory) return false;
      if (memory->status() == DonatedError()) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "argument %d of program %s: %s", arguments_.size(), Name(), DonatedError().message()));
      }
      TD_ASSIGN_OR_RETURN(arguments_.emplace_back(), std::move(*memory));
    }
    return true;
  }

  // The memory is held by its buffer and by this task, and by no name, reader or other argument.
  bool CanOverwrite(int64_t parameter) const {
    return parameter >= 0 && spec_.arguments[parameter].donated &&
           arguments_[parameter].use_count() == 2;
  }

  absl::Status Start() {
    backends::Device& device = *program_->device;
    backends::ExecutionBuffers buffers;
    buffers.arguments.reserve(arguments_.size());
    buffers.results.reserve(program_->results.size());
    std::vector<std::shared_ptr<Memory>> results;
    results.reserve(program_->results.size());
    for (const auto& argument : arguments_) buffers.arguments.push_back(argument.get());
    for (const LoadedProgram::Result& result : program_->results) {
      if (CanOverwrite(result.aliased_parameter)) {
        results.push_back(arguments_[result.aliased_parameter]);
      } else {
        TD_ASSIGN_OR_RETURN(results.emplace_back(), reclaimer_.Allocate(device, result.bytes));
      }
      buffers.results.push_back(results.back().get());
    }
    TD_ASSIGN_OR_RETURN(auto scratch, reclaimer_.Allocate(device, program_->code->scratch_bytes()));
    buffers.scratch = scratch.get();
    const backends::ExecutionOptions options = {spec_.seed, spec_.profile != nullptr,
                                                &reclaimer_.AccountOn(device)};
    TD_ASSIGN_OR_RETURN(execution_, device.Start(*program_->code, std::move(buffers), options));
    results_ = std::move(results);
    scratch_ = std::move(scratch);
    ForEachDonated([](Buffer& buffer) { buffer.Revoke(DonatedError()); });
    return {};
  }

  absl::StatusOr<Progress> Advance(Clock::time_point end_of_turn) {
    if (spec_.exchange != nullptr) {
      return spec_.exchange->Drive(*execution_, end_of_turn, program_->plan->signature);
    }
    TD_ASSIGN_OR_RETURN(const bool issued, execution_->Advance(end_of_turn));
    return issued ? Progress::kDone : Progress::kYield;
  }

  absl::Status TakeProfile() {
    if (spec_.profile == nullptr) return {};
    TD_ASSIGN_OR_RETURN(*spec_.profile, execution_->TakeProfile());
    return {};
  }

  MemorySize MemoryNeeded() const {
    MemorySize needed;
    needed += MemorySize::OfBlock(program_->code->scratch_bytes());
    for (const LoadedProgram::Result& result : program_->results) {
      if (!CanOverwrite(result.aliased_parameter)) needed += MemorySize::OfBlock(result.bytes);
    }
    return needed;
  }

  absl::Status Explained(const absl::Status& failure) const {
    if (!absl::IsResourceExhausted(failure)) return failure;
    return absl::ResourceExhaustedError(
        absl::StrFormat("program %s needs %d bytes for its results and scratch: %s", Name(),
                        MemoryNeeded().bytes, failure.message()));
  }

  std::string Name() const { return wire::Quoted(program_->plan->signature.name); }

  // So that its end does not wait for a library's call.
  void AbandonExecution() {
    struct Remains {
      std::shared_ptr<const LoadedProgram> program;
      std::vector<std::shared_ptr<Memory>> arguments;
      std::vector<std::shared_ptr<Memory>> results;
      std::shared_ptr<Memory> scratch;
      std::unique_ptr<backends::Execution> execution;  // Last, so that it goes first.
    };
    UnlessOutOfMemory([&] {
      const auto remains = std::make_shared<Remains>();
      *remains = {program_, std::move(arguments_), std::move(results_), std::move(scratch_),
                  std::move(execution_)};
      remains->execution->Abandon(remains);
      return absl::OkStatus();
    }).IgnoreError();
  }

  Progress Finish(const absl::Status& status) {
    if (!status.ok() && execution_ != nullptr) AbandonExecution();
    // Whoever hears of the results must find this memory free.
    execution_.reset();
    scratch_.reset();
    arguments_.clear();
    ForEachDonated([](Buffer& buffer) { --buffer.queued_donations; });
    spec_.arguments.clear();
    if (!status.ok()) results_.clear();
    for (size_t i = 0; i < spec_.results.size(); ++i) {
      spec_.results[i]->Set(status.ok() ? Buffer::Outcome(std::move(results_[i])) : status);
    }
    spec_.results.clear();
    if (spec_.exchange != nullptr) spec_.exchange->End();
    if (spec_.done) spec_.done(status);
    return Progress::kDone;
  }

  ExecutionSpec spec_;
  const Reclaimer reclaimer_;
  MemoryAttempts attempts_;
  Clock::time_point began_;
  std::shared_ptr<const LoadedProgram> program_;
  std::vector<std::shared_ptr<Memory>> arguments_;
  std::vector<std::shared_ptr<Memory>> results_;
  std::shared_ptr<Memory> scratch_;
  std::unique_ptr<backends::Execution> execution_;
};

}  // namespace

std::unique_ptr<Work> MakeExecuteTask(ExecutionSpec spec, Reclaimer reclaimer) {
  return std::make_unique<ExecutionWork>(std::move(spec), std::move(reclaimer));
}

}  // namespace tensord::server
