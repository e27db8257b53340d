#include "server/session/execution_work.h"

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
  ExecutionWork(ExecutionSpec spec, Spiller& spiller, Reclaimer reclaimer)
      : spec_(std::move(spec)),
        spiller_(spiller),
        reclaimer_(std::move(reclaimer)),
        counts_(reclaimer_.holdings()->On(spiller.device())),
        executable_(std::move(spec_.loaded)) {
    ForEachDonated([](Buffer& buffer) { ++buffer.queued_donations; });
  }

  const ExecutionSpec& spec() const { return spec_; }
  bool brief() const override { return spec_.brief; }
  Stage stage() const override { return stage_; }

  Awaitable* NextAwaited() override {
    if (executable_ == nullptr && !spec_.executable->is_ready()) return spec_.executable.get();
    for (; ready_arguments_ < spec_.arguments.size(); ++ready_arguments_) {
      Buffer& buffer = *spec_.arguments[ready_arguments_].buffer;
      if (!buffer.is_ready()) return &buffer;
    }
    return room_ && !room_->answer().is_ready() ? &room_->answer() : nullptr;
  }

  Progress Run(WorkQueue& queue, Clock::time_point end_of_turn) override {
    if (execution_ == nullptr) {
      const Clock::time_point now = Clock::now();
      const absl::Status started = UnlessOutOfMemory([&] { return StartOrAskForRoom(now); });
      if (!started.ok()) return Finish(started);
      if (execution_ == nullptr) return Progress::kYield;
      began_ = now - queue.TakeWaitForTurn();
      queue.CountExecution(*executable_);
    }
    const absl::StatusOr<Progress> progress =
        UnlessOutOfMemory([&] { return Advance(end_of_turn); });
    if (!progress.ok()) return Finish(progress.status());
    if (*progress != Progress::kDone) return *progress;
    queue.TakeWaitForTurn();  // It lies within this execution's time, so not within the next one's.
    const Clock::time_point now = Clock::now();
    counts_.last_use.store(now, std::memory_order_relaxed);
    RunTimes& times = *executable_->run_times;
    ++times.executions;
    times.time += std::max<Clock::duration>(now - began_, executable_->costs().least_counted_time);
    return Finish(UnlessOutOfMemory([&] { return TakeProfile(); }));
  }

  void Abort(const absl::Status& reason) override { Finish(reason); }

  void Rewind() override {
    AbandonExecution();
    execution_.reset();
    CountRunning(-held_.bytes);
    held_ = {};
    stage_ = Stage::kQueued;
  }

 private:
  // All that a running execution keeps on the device.
  struct Held {
    std::vector<Hold> holds;
    Storages results;
    backends::ExecutionBuffers buffers;
    int64_t bytes = 0;
  };

  template <typename Action>
  void ForEachDonated(const Action& action) {
    for (const ExecutionArgument& argument : spec_.arguments) {
      if (argument.donated) action(*argument.buffer);
      if (argument.donated_original) action(*argument.donated_original);
    }
  }

  // Only the executor writes it, so it needs no atomic addition.
  void CountRunning(int64_t bytes) {
    counts_.running_bytes.store(counts_.running_bytes + bytes, std::memory_order_release);
  }

  const FlatSignature& signature() const { return *executable_->signature(); }
  std::string Name() const { return wire::Quoted(signature().whole.name); }

  bool IsDonated(int64_t parameter) const {
    return parameter >= 0 && spec_.arguments[parameter].donated;
  }

  absl::StatusOr<Storages> FindInputs() const {
    Storages inputs;
    inputs.reserve(spec_.arguments.size());
    for (const ExecutionArgument& argument : spec_.arguments) {
      absl::StatusOr<std::shared_ptr<Storage>> storage = argument.buffer->storage();
      if (!storage.ok() && storage.status() == DonatedError()) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "argument %d of program %s: %s", inputs.size(), Name(), DonatedError().message()));
      }
      TD_ASSIGN_OR_RETURN(inputs.emplace_back(), std::move(storage));
    }
    return inputs;
  }

  // Calls `action` with the size of each block that is no argument's.
  template <typename Action>
  void ForEachNewBlock(const Storages& inputs, const Action& action) const {
    if (executable_->costs().scratch_bytes > 0) action(executable_->costs().scratch_bytes);
    for (const FlatSignature::Result& result : signature().results) {
      const int64_t parameter = result.aliased_parameter;
      if (!IsDonated(parameter) || !inputs[parameter]->CanBeDonated()) action(result.bytes);
    }
  }

  absl::Status StartOrAskForRoom(Clock::time_point now) {
    if (executable_ == nullptr) {
      TD_ASSIGN_OR_RETURN(executable_, *spec_.executable->Peek());
    }
    TD_ASSIGN_OR_RETURN(Storages inputs, FindInputs());
    MemorySize blocks;
    const bool has_waited = room_.has_value();
    const absl::Status room = has_waited ? room_->outcome() : absl::OkStatus();
    room_.reset();
    ForEachNewBlock(inputs, [&](int64_t bytes) { blocks += MemorySize::OfBlock(bytes); });
    if (absl::IsResourceExhausted(room)) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("program %s needs %d bytes for its results and scratch: %s", Name(),
                          blocks.bytes, room.message()));
    }
    TD_RETURN_IF_ERROR(room);
    int64_t bytes = blocks.bytes;
    for (const std::shared_ptr<Storage>& input : inputs) bytes += input->size();

    Need need;
    if (has_waited || spiller_.MayGoAhead(*reclaimer_.holdings(), bytes)) {
      absl::StatusOr<std::optional<Held>> held = TryToHoldAll(inputs);
      if (held.ok() && *held) return Start(**std::move(held), bytes, now);
      if (!held.ok() && !absl::IsResourceExhausted(held.status())) return held.status();
      need.failure = held.status();
    }
    ForEachNewBlock(inputs, [&](int64_t size) { need.new_blocks.push_back(size); });
    need.inputs = std::move(inputs);
    room_.emplace(spiller_.Request(reclaimer_, std::move(need)));
    return {};
  }

  // Nothing if an argument is not on the device.
  absl::StatusOr<std::optional<Held>> TryToHoldAll(const Storages& inputs) const {
    const std::vector<FlatSignature::Result>& results = signature().results;
    Held held = {.results = Storages(results.size())};
    held.holds.reserve(inputs.size() + results.size() + 1);
    held.buffers.arguments.resize(inputs.size());
    held.buffers.results.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const int64_t parameter = results[i].aliased_parameter;
      std::optional<Hold> hold =
          IsDonated(parameter) ? inputs[parameter]->TryToHoldForDonation() : std::nullopt;
      if (!hold) continue;
      held.buffers.arguments[parameter] = held.buffers.results[i] = &hold->memory();
      held.results[i] = inputs[parameter];
      held.holds.push_back(*std::move(hold));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (held.buffers.arguments[i] != nullptr) continue;
      std::optional<Hold> hold = inputs[i]->TryToHold();
      if (!hold) return std::nullopt;
      held.buffers.arguments[i] = &held.holds.emplace_back(*std::move(hold)).memory();
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (held.results[i] != nullptr) continue;
      TD_ASSIGN_OR_RETURN(
          Hold hold, Storage::Allocate(reclaimer_.holdings(), spiller_.device(), results[i].bytes));
      held.results[i] = hold.storage();
      held.buffers.results[i] = &held.holds.emplace_back(std::move(hold)).memory();
    }
    if (executable_->costs().scratch_bytes == 0) return held;
    TD_ASSIGN_OR_RETURN(Hold scratch, Storage::Allocate(reclaimer_.holdings(), spiller_.device(),
                                                        executable_->costs().scratch_bytes,
                                                        Storage::Use::kScratch));
    held.buffers.scratch = &held.holds.emplace_back(std::move(scratch)).memory();
    return held;
  }

  absl::Status Start(Held held, int64_t bytes, Clock::time_point now) {
    const backends::ExecutionOptions options = {spec_.seed, spec_.profile != nullptr,
                                                &counts_.usage->memory};
    TD_ASSIGN_OR_RETURN(execution_, executable_->Start(std::move(held.buffers), options));
    held_ = std::move(held);
    held_.bytes = bytes;
    CountRunning(bytes);
    counts_.last_use.store(now, std::memory_order_relaxed);
    for (const Hold& hold : held_.holds) hold.storage()->NoteUse(now);
    for (size_t i = 0; i < held_.results.size(); ++i) {
      if (IsDonated(signature().results[i].aliased_parameter)) held_.results[i]->Overwrite();
    }
    stage_ = spec_.exchange != nullptr ? Stage::kCommitted : Stage::kRepeatable;
    ForEachDonated([this](Buffer& buffer) {
      buffer.Revoke(DonatedError());
      stage_ = Stage::kCommitted;
    });
    return {};
  }

  absl::StatusOr<Progress> Advance(Clock::time_point end_of_turn) {
    if (spec_.exchange != nullptr)
      return spec_.exchange->Drive(*execution_, end_of_turn, signature().whole);
    TD_ASSIGN_OR_RETURN(const bool issued, execution_->Advance(end_of_turn));
    return issued ? Progress::kDone : Progress::kYield;
  }

  absl::Status TakeProfile() {
    if (spec_.profile == nullptr) return {};
    TD_ASSIGN_OR_RETURN(*spec_.profile, execution_->TakeProfile());
    return {};
  }

  // So that its end does not wait for a library's call.
  void AbandonExecution() {
    struct Remains {
      std::shared_ptr<const Executable> executable;
      std::vector<Hold> holds;
      std::unique_ptr<backends::Execution> execution;  // Last, so that it goes first.
    };
    UnlessOutOfMemory([&] {
      const auto remains = std::make_shared<Remains>();
      *remains = {executable_, std::move(held_.holds), std::move(execution_)};
      remains->execution->Abandon(remains);
      return absl::OkStatus();
    }).IgnoreError();
  }

  Progress Finish(const absl::Status& status) {
    if (!status.ok() && execution_ != nullptr) AbandonExecution();
    // Whoever hears of the results must find this memory free.
    execution_.reset();
    room_.reset();
    held_.holds.clear();
    CountRunning(-held_.bytes);
    ForEachDonated([](Buffer& buffer) { --buffer.queued_donations; });
    spec_.arguments.clear();
    if (!status.ok()) held_.results.clear();
    for (size_t i = 0; i < spec_.results.size(); ++i) {
      spec_.results[i]->Set(status.ok() ? Buffer::Outcome(StorageRef(std::move(held_.results[i])))
                                        : status);
    }
    spec_.results.clear();
    if (spec_.exchange != nullptr) spec_.exchange->End();
    if (spec_.done) spec_.done(status);
    return Progress::kDone;
  }

  ExecutionSpec spec_;
  Spiller& spiller_;
  const Reclaimer reclaimer_;
  SessionHoldings::OnDevice& counts_;
  Stage stage_ = Stage::kQueued;
  size_t ready_arguments_ = 0;
  std::optional<RoomRequest> room_;
  Clock::time_point began_;
  std::shared_ptr<const Executable> executable_;
  Held held_;
  std::unique_ptr<backends::Execution> execution_;
};

}  // namespace

std::unique_ptr<Work> MakeExecutionWork(ExecutionSpec spec, Spiller& spiller, Reclaimer reclaimer) {
  return std::make_unique<ExecutionWork>(std::move(spec), spiller, std::move(reclaimer));
}

const ExecutionSpec* SpecOf(const Work& work) {
  const auto* execution = dynamic_cast<const ExecutionWork*>(&work);
  return execution == nullptr ? nullptr : &execution->spec();
}

}  // namespace tensord::server
