#include "client/cli/commands.h"

#include <algorithm>
#include <chrono>
#include <csignal>

#include "client/cli/array_files.h"
#include "client/cli/report.h"
#include "core/file.h"
#include "core/status_macros.h"

namespace tensord::cli {
namespace {

using Clock = std::chrono::steady_clock;

// Samples that bench throws away after the first run, while memory pools and caches fill.
constexpr int kWarmUpSamples = 2;

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// The first Ctrl-C cancels the work on the daemon; a second one ends this process at once.
CancelToken CancelOnSignal() {
  static const auto* const token = new CancelToken;  // A signal may come during exit.
  struct sigaction action = {};
  action.sa_handler = [](int) { token->Cancel(); };
  action.sa_flags = SA_RESETHAND;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  return *token;
}

struct Connection {
  Client client;
  CallOptions call;  // For every call: the command's deadline, and Ctrl-C.
};

absl::StatusOr<Connection> Connect(const CommandLine& line) {
  CallOptions call = line.timeout ? CallOptions::Timeout(*line.timeout) : CallOptions();
  call.cancel = CancelOnSignal();
  TD_ASSIGN_OR_RETURN(Client client, Client::Connect(line.client, call));
  return Connection{std::move(client), std::move(call)};
}

// A program on the device, with its arguments.
struct ReadyProgram {
  Connection connection;
  Executable executable;
  std::vector<Tensor> arguments;
  double compile_ms = 0;

  Status Wait(const std::vector<Tensor>& results) const {
    // An execution's results become ready together.
    return results.empty() ? connection.client.Synchronize(connection.call)
                           : results.back().Wait(connection.call);
  }
};

absl::StatusOr<ReadyProgram> Prepare(const CommandLine& line) {
  TD_ASSIGN_OR_RETURN(const std::string program, ReadWholeFile(line.program_path));
  TD_ASSIGN_OR_RETURN(std::vector<InputFile> inputs, ReadInputs(line.input_paths));
  if (!line.output_dir.empty()) TD_RETURN_IF_ERROR(MakeOutputDir(line.output_dir));
  TD_ASSIGN_OR_RETURN(Connection connection, Connect(line));
  const auto& [client, call] = connection;

  CompileOptions options = line.compile;
  options.row_major_results = true;  // As the files are.
  const Clock::time_point start = Clock::now();
  TD_ASSIGN_OR_RETURN(Executable executable, client.Compile(program, options, {}, call));
  const double compile_ms = MillisecondsSince(start);

  TD_ASSIGN_OR_RETURN(std::vector<Tensor> arguments,
                      UploadInputs(std::move(inputs), executable.signature(), client, call));
  return ReadyProgram{std::move(connection), std::move(executable), std::move(arguments),
                      compile_ms};
}

// Gives the milliseconds for each execution, and leaves the last one's results in `results`.
absl::StatusOr<double> TimeExecutions(const ReadyProgram& program, int count,
                                      std::vector<Tensor>& results) {
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < count; ++i) {
    results.clear();  // First, so that the next execution can reuse their memory.
    TD_ASSIGN_OR_RETURN(
        results, program.executable.Execute(std::span(program.arguments), program.connection.call));
  }
  TD_RETURN_IF_ERROR(program.Wait(results));
  return MillisecondsSince(start) / count;
}

}  // namespace

absl::Status DevicesCommand(const CommandLine& line) {
  TD_ASSIGN_OR_RETURN(const Connection connection, Connect(line));
  TD_ASSIGN_OR_RETURN(const auto devices, connection.client.ListDevices(connection.call));
  return Print(DescribeDevices(devices, line.json));
}

absl::Status CompileCommand(const CommandLine& line) {
  TD_ASSIGN_OR_RETURN(const std::string program, ReadWholeFile(line.program_path));
  TD_ASSIGN_OR_RETURN(const Connection connection, Connect(line));
  const auto& [client, call] = connection;
  if (!line.target.empty()) {
    TD_ASSIGN_OR_RETURN(const ProgramInfo info,
                        client.CompileForTarget(program, line.target, line.compile, call));
    return Print(DescribeProgram(info, line.target, line.json));
  }
  TD_ASSIGN_OR_RETURN(const Executable executable, client.Compile(program, line.compile, {}, call));
  return Print(DescribeProgram(executable.info(), executable.device(), line.json));
}

absl::Status RunCommand(const CommandLine& line) {
  TD_ASSIGN_OR_RETURN(const ReadyProgram program, Prepare(line));
  const CallOptions& call = program.connection.call;
  TD_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                      program.executable.Execute(std::span(program.arguments), call));
  if (results.empty()) return ToAbsl(program.Wait(results));
  return SaveResults(results, line.output_dir, call);
}

absl::Status BenchCommand(const CommandLine& line) {
  TD_ASSIGN_OR_RETURN(const ReadyProgram program, Prepare(line));
  const CallOptions& call = program.connection.call;
  for (const Tensor& argument : program.arguments) TD_RETURN_IF_ERROR(argument.Wait(call));

  Timings timings{.device = program.executable.device(),
                  .depth = line.depth,
                  .compile_ms = program.compile_ms,
                  .scratch_bytes = program.executable.info().scratch_bytes};
  std::vector<Tensor> results;
  TD_ASSIGN_OR_RETURN(timings.first_run_ms, TimeExecutions(program, 1, results));
  for (int sample = -kWarmUpSamples; sample < line.iterations; ++sample) {
    TD_ASSIGN_OR_RETURN(const double milliseconds, TimeExecutions(program, line.depth, results));
    if (sample >= 0) timings.sorted_samples_ms.push_back(milliseconds);
  }
  std::ranges::sort(timings.sorted_samples_ms);

  if (!line.output_dir.empty()) TD_RETURN_IF_ERROR(SaveResults(results, line.output_dir, call));
  return Print(DescribeTimings(timings, line.json));
}

}  // namespace tensord::cli
