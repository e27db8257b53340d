// One execution of a program, from waiting for its arguments to publishing its results.
#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <vector>

#include "server/runtime/buffer.h"
#include "server/runtime/executor.h"
#include "server/runtime/reclaimer.h"
#include "server/session/programs.h"

namespace tensord::server {

class Exchange;

struct ExecutionArgument {
  std::shared_ptr<Buffer> buffer;
  bool donated = false;
  // If `buffer` is a copy in the parameter's layout and is donated: the tensor that was passed.
  std::shared_ptr<Buffer> donated_original;
};

// The arguments' shapes and devices have been checked.
struct ExecutionSpec {
  std::shared_ptr<ProgramPromise> program;
  bool brief = false;
  std::vector<ExecutionArgument> arguments;
  std::vector<std::shared_ptr<Buffer>> results;
  uint64_t seed = 0;
  std::shared_ptr<Exchange> exchange;  // If the program has channels.
  std::shared_ptr<Profile> profile;    // If it is set, it is filled in before `done`.
  // Called, if it is set, after the results are.
  std::function<void(const absl::Status&)> done;
};

// The task takes all its memory before it consumes any donated argument.
std::unique_ptr<Work> MakeExecuteTask(ExecutionSpec spec, Reclaimer reclaimer);

}  // namespace tensord::server
