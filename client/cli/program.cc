#include "client/cli/program.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <filesystem>
#include <utility>

#include "client/cli/stopwatch.h"
#include "client/cli/transfers.h"
#include "client/host/npy.h"
#include "core/base/file.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

absl::Status AddBackendOption(CompileOptions& options, const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) return WrongValue("NAME=VALUE", text);
  options.backend_options[text.substr(0, equals)] = text.substr(equals + 1);
  return {};
}

absl::Status ReadNumbers(const std::string& text, const char* expected, Dims& numbers) {
  const absl::string_view list = absl::StripSuffix(absl::StripPrefix(text, "{"), "}");
  for (const absl::string_view item : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(item, &numbers.emplace_back())) return WrongValue(expected, text);
  }
  return {};
}

absl::Status AddResultLayout(CompileOptions& options, const std::string& text) {
  return ReadNumbers(text, "dimensions such as 0,1",
                     options.result_layouts.emplace_back().minor_to_major);
}

absl::Status AddArgumentSizes(CompileOptions& options, const std::string& text) {
  return ReadNumbers(text, "sizes such as 8,128", options.argument_sizes.emplace_back());
}

Flag OffSwitch(std::string name, bool& value, std::string help) {
  return {std::move(name), "", std::move(help), [&value](const std::string&) {
            value = false;
            return absl::OkStatus();
          }};
}

std::vector<Flag> Joined(std::vector<Flag> flags, const std::vector<Flag>& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

absl::Status MakeOutputDir(const std::string& dir) {
  std::error_code error;
  std::filesystem::create_directories(dir, error);
  if (!error) return absl::OkStatus();
  errno = error.value();
  return FileError("make the folder", dir);
}

}  // namespace

std::vector<Flag> ProgramFlags::Flags(const std::vector<Flag>& more) {
  const std::vector<Flag> tuning = {
      Number("-O,--optimization-level", options.optimization_level, 0, 3, "How hard to optimise"),
      OffSwitch("--no-fusion", options.fusion, "Do not fuse operations"),
      Switch("--autotune", options.autotune, "Time a vendor library's algorithms while loading"),
      OffSwitch("--no-cache", options.use_cache, "Bypass every compile cache"),
      {.name = "--option",
       .value_name = "NAME=VALUE",
       .help = "An option of the back end (repeatable)",
       .set = std::bind_front(AddBackendOption, std::ref(options)),
       .repeated = true},
      {.name = "--argument-sizes",
       .value_name = "SIZES",
       .help = "For an export with symbolic sizes; one for each parameter",
       .set = std::bind_front(AddArgumentSizes, std::ref(options)),
       .repeated = true},
      {.name = "--result-layout",
       .value_name = "DIMS",
       .help = "Minor-to-major order on the device; one for each result",
       .set = std::bind_front(AddResultLayout, std::ref(options)),
       .repeated = true}};
  return Joined({Required(Text("PROGRAM", "", path, "HLO, StableHLO or a file of jax.export")),
                 DeviceFlag(device)},
                Joined(more, tuning));
}

std::vector<Flag> RunFlags::Flags(const std::vector<Flag>& more) {
  return program.Flags(Joined(
      {TextList("--input", "FILE[:KEY]", arguments.inputs,
                "A .npy file, or an array of a .npz or safetensors file; one for\n"
                "each parameter, in order"),
       Switch("--cast", arguments.cast, "Convert inputs to their parameters' element types"),
       Text("--output-dir", "DIR", output_dir, "Write the results there, as 0.npy, 1.npy, ..."),
       JsonFlag(json)},
      more));
}

Status ReadyProgram::Wait(const std::vector<Tensor>& results) const {
  // An execution's results become ready together.
  return results.empty() ? connection.client.Synchronize(connection.call)
                         : results.back().Wait(connection.call);
}

absl::StatusOr<ReadyProgram> Prepare(const RunFlags& flags, const Server& server) {
  TD_ASSIGN_OR_RETURN(const std::string program, ReadWholeFile(flags.program.path));
  TD_ASSIGN_OR_RETURN(const Arguments inputs, Arguments::Open(flags.arguments));
  if (!flags.output_dir.empty()) TD_RETURN_IF_ERROR(MakeOutputDir(flags.output_dir));
  TD_ASSIGN_OR_RETURN(Connection connection, server.Connect(flags.program.device));

  CompileOptions options = flags.program.options;
  options.row_major_results = true;  // As the files are.
  if (options.argument_sizes.empty()) options.argument_sizes = inputs.Sizes();
  const Stopwatch compiling;
  TD_ASSIGN_OR_RETURN(Executable executable,
                      connection.client.Compile(program, options, {}, connection.call));
  const double compile_ms = compiling.milliseconds();

  TD_ASSIGN_OR_RETURN(std::vector<Tensor> arguments,
                      inputs.Upload(executable.signature(), connection));
  return ReadyProgram{std::move(connection), std::move(executable), std::move(arguments),
                      compile_ms};
}

absl::StatusOr<std::vector<std::string>> SaveResults(const std::vector<Tensor>& results,
                                                     const std::string& dir,
                                                     const CallOptions& call) {
  TD_ASSIGN_OR_RETURN(const std::vector<Literal> literals, DownloadAll(results, call));
  std::vector<std::string> paths;
  std::vector<PendingFile> files;
  for (const Literal& literal : literals) {
    paths.push_back(std::filesystem::path(dir) / absl::StrCat(paths.size(), ".npy"));
    TD_ASSIGN_OR_RETURN(PendingFile file,
                        PendingFile::Write(paths.back(), {host::NpyHeader(literal.shape()),
                                                          host::AsText(literal.bytes())}));
    files.push_back(std::move(file));
  }
  for (PendingFile& file : files) TD_RETURN_IF_ERROR(file.Commit());
  return paths;
}

}  // namespace tensord::cli
