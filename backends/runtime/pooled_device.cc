#include "backends/runtime/pooled_device.h"

#include <absl/strings/str_cat.h>

#include <new>

#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr int64_t kMostBytesCopiedAtOnce = int64_t{1} << 20;  // A small part of a turn.

std::byte* AddressOf(const Memory* memory) {
  return memory == nullptr ? nullptr : PooledMemory::Of(*memory).address();
}

}  // namespace

int64_t LoweredProgram::scratch_bytes() const {
  if (lowered.workspace_bytes == 0) return plan->scratch_bytes;
  return workspace_offset() + lowered.workspace_bytes;
}

int64_t LoweredProgram::workspace_offset() const {
  return RoundUp(plan->scratch_bytes, kBufferAlignment);
}

PooledDevice::PooledDevice(DeviceInfo info, Target target, std::unique_ptr<BlockSource> source)
    : info_(std::move(info)),
      target_(std::move(target)),
      pool_(info_.name, info_.memory_limit_bytes, std::move(source)) {
  info_.compute_units = target_.compute_units;
  info_.element_types.assign(AllElementTypes().begin(), AllElementTypes().end());
}

absl::StatusOr<Loaded> PooledDevice::Load(std::shared_ptr<const Plan> plan,
                                          MemoryAccount* account) {
  try {
    return LoadPlan(std::move(plan), account);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon ran out of host memory, or of mappings (vm.max_map_count), while "
                     "loading a program on ",
                     info_.name));
  }
}

absl::StatusOr<Loaded> PooledDevice::FinishLoading(std::unique_ptr<LoweredProgram> program,
                                                   MemoryAccount* account) {
  if (!program->lowered.refused_calls.empty()) {
    return Loaded{.refused_calls = std::move(program->lowered.refused_calls)};
  }
  const std::span constants = std::as_bytes(std::span(program->plan->constants));
  if (!constants.empty()) {
    TD_ASSIGN_OR_RETURN(program->constants, Allocate(std::ssize(constants), account));
    TD_RETURN_IF_ERROR(Write(constants, *program->constants, 0));
  }
  return Loaded{.program = std::move(program)};
}

absl::StatusOr<Sequence> PooledDevice::CopyAliasedArguments(const LoweredProgram& program,
                                                            const ExecutionBuffers& buffers) {
  Sequence later;
  int64_t bytes = 0;
  for (const Alias& alias : program.plan->signature.aliases) {
    const Memory* argument = buffers.arguments[alias.parameter];
    Memory* result = buffers.results[alias.result];
    if (argument == result) continue;
    bytes += argument->size();
    if (bytes <= kMostBytesCopiedAtOnce || argument->size() == 0) {
      TD_RETURN_IF_ERROR(Copy(*argument, *result));
      continue;
    }
    TD_RETURN_IF_ERROR(CheckRange(*result, 0, argument->size()));
    const CopyStep step = {
        {Slice::Space::kParameter, static_cast<int32_t>(alias.parameter), 0, argument->size()},
        {Slice::Space::kResult, static_cast<int32_t>(alias.result), 0, argument->size()}};
    TD_ASSIGN_OR_RETURN(std::shared_ptr<Operation> copy, PrepareCopy(step));
    later.push_back({Leaf{std::move(copy)}});
  }
  return later;
}

Bindings PooledDevice::Bind(const LoweredProgram& program, const ExecutionBuffers& buffers) {
  std::byte* scratch = AddressOf(buffers.scratch);
  std::byte* workspace =
      program.lowered.workspace_bytes == 0 ? nullptr : scratch + program.workspace_offset();
  Bindings bindings(scratch, AddressOf(program.constants.get()), workspace,
                    buffers.arguments.size());
  for (const Memory* argument : buffers.arguments) bindings.Add(AddressOf(argument));
  for (const Memory* result : buffers.results) bindings.Add(AddressOf(result));
  return bindings;
}

}  // namespace tensord::backends
