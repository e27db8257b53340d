#include <memory>

#include "client/cli/array_output.h"
#include "client/cli/commands.h"
#include "client/cli/profile.h"
#include "client/cli/program.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

absl::Status DeliverResults(const std::vector<Tensor>& results, const RunFlags& flags,
                            const CallOptions& call) {
  std::vector<std::string> keys;
  for (size_t i = 0; i < results.size(); ++i) keys.push_back(std::to_string(i));
  if (flags.output_dir.empty()) return PrintValues(keys, results, flags.json, call);

  TD_ASSIGN_OR_RETURN(const auto paths, SaveResults(results, flags.output_dir, call));
  if (!flags.json) return {};
  Json list = Json::array();
  for (size_t i = 0; i < results.size(); ++i) {
    list.push_back({{"key", keys[i]}, {"file", paths[i]}});
    list.back().update(ShapeJson(results[i].shape()));
  }
  return Print(JsonText(list));
}

absl::Status RunProgram(const RunFlags& flags, const std::string& profile_path,
                        const Server& server) {
  TD_ASSIGN_OR_RETURN(const ReadyProgram program, Prepare(flags, server));
  const CallOptions& call = program.connection.call;
  if (!profile_path.empty()) {
    TD_ASSIGN_OR_RETURN(const ProfiledRun run,
                        RunProfiled(program.executable, program.arguments, profile_path, call));
    TD_RETURN_IF_ERROR(DeliverResults(run.results, flags, call));
    return flags.json ? absl::OkStatus() : Print(run.table);
  }
  TD_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                      program.executable.Execute(std::span(program.arguments), call));
  if (results.empty()) TD_RETURN_IF_ERROR(program.Wait(results));
  return DeliverResults(results, flags, call);
}

}  // namespace

Command RunCommand() {
  const auto flags = std::make_shared<RunFlags>();
  const auto profile = std::make_shared<std::string>();
  return {.name = "run",
          .summary = "Run a program, and print or save its results",
          .examples = {"run model.hlo --input x.npy --input w.npy",
                       "run model.hlo --input x.npy --input weights.safetensors:w --output-dir out",
                       "run model.hlo --input data.npz:x --input data.npz:w --cast",
                       "run model.hlo --input x.npy --output-dir out --profile trace.json"},
          .flags = flags->Flags(
              {Text("--profile", "FILE", *profile,
                    "Time each step: write a trace for Perfetto there, and print a table")}),
          .run = [flags, profile](const Server& server) {
            return RunProgram(*flags, *profile, server);
          }};
}

}  // namespace tensord::cli
