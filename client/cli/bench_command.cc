#include <memory>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/program.h"
#include "client/cli/stopwatch.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

// Samples that are thrown away after the first run, while memory pools and caches fill.
constexpr int kWarmUpSamples = 2;
constexpr int kMostRepeats = 100'000'000;

struct BenchRequest {
  RunFlags run;
  int iterations = 10;
  int depth = 1;
};

// Gives the milliseconds for each execution, and leaves the last one's results in `results`.
absl::StatusOr<double> TimeExecutions(const ReadyProgram& program, int count,
                                      std::vector<Tensor>& results) {
  const Stopwatch stopwatch;
  for (int i = 0; i < count; ++i) {
    results.clear();  // First, so that the next execution can reuse their memory.
    TD_ASSIGN_OR_RETURN(
        results, program.executable.Execute(std::span(program.arguments), program.connection.call));
  }
  TD_RETURN_IF_ERROR(program.Wait(results));
  return stopwatch.milliseconds() / count;
}

absl::Status BenchProgram(const BenchRequest& request, const Server& server) {
  TD_ASSIGN_OR_RETURN(const ReadyProgram program, Prepare(request.run, server));
  std::vector<Tensor> results;
  TD_ASSIGN_OR_RETURN(const double first_run_ms, TimeExecutions(program, 1, results));
  std::vector<double> samples;
  for (int sample = -kWarmUpSamples; sample < request.iterations; ++sample) {
    TD_ASSIGN_OR_RETURN(const double milliseconds, TimeExecutions(program, request.depth, results));
    if (sample >= 0) samples.push_back(milliseconds);
  }
  if (const std::string& dir = request.run.output_dir; !dir.empty()) {
    TD_RETURN_IF_ERROR(SaveResults(results, dir, program.connection.call).status());
  }
  const Spread times = Spread::Of(std::move(samples));
  return Print(FieldsText({{"device", program.executable.device()},
                           {"iterations", request.iterations},
                           {"depth", request.depth},
                           {"median_ms", times.median},
                           {"min_ms", times.least},
                           {"max_ms", times.most},
                           {"compile_ms", program.compile_ms},
                           {"first_run_ms", first_run_ms},
                           {"scratch_bytes", program.executable.info().scratch_bytes}},
                          request.run.json));
}

}  // namespace

Command BenchCommand() {
  const auto request = std::make_shared<BenchRequest>();
  return {.name = "bench",
          .summary = "Time a program",
          .examples = {"bench model.hlo --random-inputs",
                       "bench model.hlo --input x.npy --input w.npy --iterations 100 --json"},
          .flags = request->run.Flags(
              {Switch("--random-inputs", request->run.arguments.random,
                      "Make up the arguments that no --input gives"),
               Number("--iterations", request->iterations, 1, kMostRepeats, "Samples to take"),
               Number("--depth", request->depth, 1, kMostRepeats,
                      "Executions that each sample queues before it waits")}),
          .run = [request](const Server& server) { return BenchProgram(*request, server); }};
}

}  // namespace tensord::cli
