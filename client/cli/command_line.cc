#include "client/cli/command_line.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include <CLI/CLI.hpp>

#include "client/cli/commands.h"

namespace tensord::cli {
namespace {

std::chrono::nanoseconds ParseTimeout(const std::string& text) {
  absl::Duration duration;
  const bool parsed = absl::ParseDuration(text, &duration) ||
                      absl::ParseDuration(text + "s", &duration);  // A bare number is seconds.
  if (!parsed || duration <= absl::ZeroDuration()) {
    throw CLI::ValidationError("--timeout",
                               "expected a duration such as 500ms or 2s, got '" + text + "'");
  }
  return absl::ToChronoNanoseconds(std::min(duration, absl::Hours(1'000'000)));
}

std::pair<std::string, std::string> ParseBackendOption(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) {
    throw CLI::ValidationError("--option", "expected NAME=VALUE, got '" + text + "'");
  }
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Layout ParseResultLayout(const std::string& text) {
  const absl::string_view list = absl::StripSuffix(absl::StripPrefix(text, "{"), "}");
  Layout layout;
  for (const absl::string_view item : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(item, &layout.minor_to_major.emplace_back())) {
      throw CLI::ValidationError("--result-layout",
                                 "expected dimensions such as 0,1, got '" + text + "'");
    }
  }
  return layout;
}

// A flag that may be repeated, with one value each time, so that it never swallows PROGRAM.
void AddRepeated(CLI::App& app, const std::string& name, const std::string& value_name,
                 const std::string& help, std::function<void(const std::string&)> add) {
  app.add_option(name)
      ->description(help)
      ->type_name(value_name)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each(std::move(add));
}

void AddConnectionFlags(CLI::App& app, CommandLine& line) {
  app.add_option("--server", line.client.address,
                 "HOST:PORT, unix:PATH or local (default: $TENSORD_ADDRESS, else 127.0.0.1:7470)")
      ->type_name("ADDR");
  app.add_option_function<std::string>(
         "--timeout", [&line](const std::string& text) { line.timeout = ParseTimeout(text); },
         "Stop the whole command after this long, such as 500ms or 2s")
      ->type_name("DURATION");
}

void AddCompileFlags(CLI::App& app, CommandLine& line) {
  CompileOptions& options = line.compile;
  app.add_option("PROGRAM", line.program_path, "HLO text or a StableHLO portable artifact")
      ->type_name("FILE")
      ->required();
  app.add_option("--device", line.client.device,
                 "Such as cpu:0 (default: $TENSORD_DEVICE, else the first GPU, else cpu:0)")
      ->type_name("DEVICE");
  app.add_option("-O,--optimization-level", options.optimization_level, "How hard to optimise")
      ->check(CLI::Range(0, 3))
      ->capture_default_str();
  app.add_flag_callback("--no-fusion", [&] { options.fusion = false; }, "Do not fuse operations");
  app.add_flag("--autotune", options.autotune, "Time a vendor library's algorithms while loading");
  app.add_flag_callback(
      "--no-cache", [&] { options.use_cache = false; }, "Bypass every compile cache");
  AddRepeated(app, "--option", "NAME=VALUE", "An option of the back end (repeatable)",
              [&](const std::string& text) {
                auto [name, value] = ParseBackendOption(text);
                options.backend_options[name] = value;
              });
  AddRepeated(
      app, "--result-layout", "DIMS", "Minor-to-major order on the device; one for each result",
      [&](const std::string& text) { options.result_layouts.push_back(ParseResultLayout(text)); });
}

CLI::Option* AddRunFlags(CLI::App& app, CommandLine& line) {
  AddCompileFlags(app, line);
  AddRepeated(app, "--input", "FILE", "A .npy file; one for each parameter, in order",
              [&line](const std::string& path) { line.input_paths.push_back(path); });
  const auto not_empty = [](const std::string& path) {
    return std::string(path.empty() ? "expected a folder, got nothing" : "");
  };
  return app.add_option("--output-dir", line.output_dir, "Where to write 0.npy, 1.npy, ...")
      ->type_name("DIR")
      ->check(not_empty);
}

void AddCommands(CLI::App& app, CommandLine& line) {
  const auto add = [&](const char* name, auto* command, const char* help) -> CLI::App& {
    CLI::App& subcommand = *app.add_subcommand(name, help);
    subcommand.callback([&line, command] { line.command = command; });
    AddConnectionFlags(subcommand, line);
    return subcommand;
  };

  CLI::App& devices = add("devices", DevicesCommand, "List the devices");

  CLI::App& compile = add("compile", CompileCommand, "Print a program's signature and statistics");
  AddCompileFlags(compile, line);
  compile.add_flag("--dump", line.compile.dump, "Also print the optimised program as HLO text");
  compile.add_option("--target", line.target, "A GPU that need not be present: sm_90, gfx90a, ...")
      ->type_name("NAME")
      ->excludes("--device");

  AddRunFlags(add("run", RunCommand, "Run a program on .npy files"), line)->required();

  CLI::App& bench = add("bench", BenchCommand, "Time a program");
  AddRunFlags(bench, line);
  bench.add_option("--iterations", line.iterations, "Samples to take")
      ->check(CLI::Range(1, 100'000'000))
      ->capture_default_str();
  bench.add_option("--depth", line.depth, "Executions that each sample queues before it waits")
      ->check(CLI::Range(1, 100'000'000))
      ->capture_default_str();

  for (CLI::App* subcommand : {&devices, &compile, &bench}) {
    subcommand->add_flag("--json", line.json, "Print JSON");
  }
}

}  // namespace

std::variant<CommandLine, int> ParseCommandLine(int argc, const char* const* argv) {
  CommandLine line;
  CLI::App app("Compiles and runs XLA programs on a tensord daemon.", "tensorctl");
  app.set_version_flag("--version", "tensorctl " + std::string(Version()));
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return "tensorctl: " + std::string(error.what()) + "\nRun with --help for the usage.\n";
  });
  app.require_subcommand(0, 1);  // Requiring one would hide a mistyped command's name.
  AddConnectionFlags(app, line);
  AddCommands(app, line);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitDone : kExitWrongUsage;
  }
  if (line.command != nullptr) return line;
  std::cerr << app.help();
  return kExitWrongUsage;
}

}  // namespace tensord::cli
