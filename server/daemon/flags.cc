#include "server/daemon/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <string>

#include "core/status_macros.h"
#include "proto/protocol.h"

namespace tensord::server {
namespace {

constexpr int kWrongUsage = 2;

constexpr std::pair<const char*, double> kSizeUnits[] = {
    {"TiB", 0x1p40}, {"GiB", 0x1p30}, {"MiB", 0x1p20}, {"KiB", 0x1p10}, {"TB", 1e12},
    {"GB", 1e9},     {"MB", 1e6},     {"kB", 1e3},     {"B", 1},        {"", 1}};

std::optional<int64_t> ParseSize(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  for (const auto& [unit, bytes] : kSizeUnits) {
    absl::string_view number = lower;
    double value = 0;
    if (absl::ConsumeSuffix(&number, absl::AsciiStrToLower(unit)) &&
        absl::SimpleAtod(number, &value) && value * bytes >= 1 && value * bytes <= 0x1p60) {
      return static_cast<int64_t>(value * bytes);
    }
  }
  return std::nullopt;
}

std::string FormatSize(int64_t size) {
  for (const auto& [unit, bytes] : kSizeUnits) {
    const auto whole = static_cast<int64_t>(bytes);
    if (size != 0 && size % whole == 0) return absl::StrCat(size / whole, unit);
  }
  return "";
}

[[noreturn]] void RefuseValue(const std::string& flag, const char* expected,
                              const std::string& text) {
  throw CLI::ValidationError(flag,
                             absl::StrCat("expected ", expected, ", got ", wire::Quoted(text)));
}

void AddSize(CLI::App& app, const std::string& flag, int64_t& value, const std::string& help) {
  const auto set = [flag, &value](const std::string& text) {
    const std::optional<int64_t> size = ParseSize(text);
    if (!size) RefuseValue(flag, "a size such as 512MiB or 2GiB", text);
    value = *size;
  };
  app.add_option_function<std::string>(flag, set, help)
      ->type_name("SIZE")
      ->default_str(FormatSize(value));
}

void AddDuration(CLI::App& app, const std::string& flag, std::chrono::milliseconds& value,
                 const std::string& help) {
  const auto set = [flag, &value](const std::string& text) {
    absl::Duration duration;
    if (!absl::ParseDuration(text, &duration) || duration < absl::Milliseconds(1) ||
        duration > absl::Hours(24 * 365)) {
      RefuseValue(flag, "a time of at most a year, such as 500ms, 60s or 8h", text);
    }
    value = absl::ToChronoMilliseconds(duration);
  };
  app.add_option_function<std::string>(flag, set, help)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(absl::FromChrono(value)));
}

template <typename Integer>
void AddCount(CLI::App& app, const std::string& flag, Integer& value, Integer most,
              const std::string& help) {
  const auto set = [flag, &value, most](const std::string& text) {
    if (!absl::SimpleAtoi(text, &value) || value < 1 || value > most) {
      RefuseValue(flag, absl::StrCat("a number from 1 to ", most).c_str(), text);
    }
  };
  app.add_option_function<std::string>(flag, set, help)
      ->type_name("N")
      ->default_str(value == 0 ? "" : std::to_string(value));
}

void AddDeviceFlags(CLI::App& app, backends::BackendOptions& options) {
  app.add_option("--backends", options.backends,
                 "Of cpu, cuda, rocm and null (default: the real ones that are present)")
      ->delimiter(',')
      ->type_name("LIST");
  AddCount(app, "--cpu-devices", options.cpu_devices, 256, "CPU devices, which share the cores");
  AddCount(app, "--cpu-threads", options.cpu_threads, 4096,
           "Compute threads (default: from the affinity mask and the cgroup)");
  AddSize(app, "--device-memory", options.device_memory_bytes,
          "Memory of each device (default: from the hardware and the cgroup)");
  app.add_option("--kernel-library", options.kernel_libraries, "Custom kernels (repeatable)")
      ->type_name("FILE");
  app.add_option("--device-library", options.device_library_path,
                 "libdevice.10.bc, or the folder of ocml.bc (default: the usual places)")
      ->type_name("PATH");
  app.add_option("--linker", options.linker_path, "ld.lld, for ROCm (default: the usual places)")
      ->type_name("FILE");
}

void AddSessionFlags(CLI::App& app, ServiceOptions& options) {
  AddDuration(app, "--session-lease", options.session_lease,
              "How long a session outlives its connection");
  AddDuration(app, "--max-session-lease", options.max_session_lease,
              "The longest lease that a client may ask for");
  AddCount(app, "--max-sessions", options.max_sessions, int64_t{1} << 16, "Sessions at once");
  AddCount(app, "--max-handles", options.max_handles, int64_t{1} << 32,
           "Tensors and programs of one session");
  AddSize(app, "--queue-bytes", options.queue_bytes, "Requests that one session may have queued");
  app.add_option("--weights-dir", options.weights_dir,
                 "Let clients load the safetensors files in this folder")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
}

void AddCompileFlags(CLI::App& app, CompileServiceOptions& options, ProgramLimits& limits) {
  app.add_option("--cache-dir", options.cache_dir, "Keep compiled programs in this folder")
      ->type_name("DIR");
  AddSize(app, "--disk-cache-bytes", options.disk_cache_bytes, "Size of the cache on disk");
  AddSize(app, "--memory-cache-bytes", options.memory_cache_bytes, "Size of the cache in memory");
  AddCount(app, "--compile-workers", options.max_workers, 1024,
           "Compiles at once (default: from the number of cores)");
  AddDuration(app, "--max-compile-time", options.max_compile_time, "Time for one compile");
  AddSize(app, "--max-compile-memory", options.max_compile_memory_bytes, "Memory for one compile");
  AddSize(app, "--max-program-bytes", limits.max_program_bytes, "Size of a program");
  AddCount(app, "--max-instructions", limits.max_instructions, int64_t{1} << 30,
           "Instructions of a program");
  AddCount(app, "--max-nesting", limits.max_nesting, int64_t{1000},
           "Depth of tuples, literals and calls");
  AddCount(app, "--max-rank", limits.max_rank, int64_t{64}, "Dimensions of an array");
}

void AddDaemonFlags(CLI::App& app, DaemonOptions& options) {
  const auto listen = [&options](const std::vector<std::string>& texts) {
    options.addresses.clear();
    for (const std::string& text : texts) {
      const absl::StatusOr<wire::Address> address = wire::Address::Parse(text);
      if (!address.ok()) {
        throw CLI::ValidationError("--listen", std::string(address.status().message()));
      }
      options.addresses.push_back(*address);
    }
  };
  listen({wire::kDefaultAddress});
  app.add_option_function<std::vector<std::string>>(
         "--listen", listen, "HOST:PORT or unix:PATH (repeatable; port 0 takes any free one)")
      ->type_name("ADDR")
      ->default_str(wire::kDefaultAddress);
  const auto set_level = [&options](const std::string& text) {
    const std::map<std::string, LogLevel> levels = {{"debug", LogLevel::kDebug},
                                                    {"info", LogLevel::kInfo},
                                                    {"warning", LogLevel::kWarning},
                                                    {"error", LogLevel::kError}};
    if (!levels.contains(text)) RefuseValue("--log-level", "debug, info, warning or error", text);
    options.log_level = levels.at(text);
  };
  app.add_option_function<std::string>("--log-level", set_level, "debug, info, warning or error")
      ->type_name("LEVEL")
      ->default_str("info");
  app.add_flag("--private", options.is_private,
               "Exit when standard input closes, as the daemon of the address `local` does");
}

}  // namespace

std::variant<DaemonOptions, int> ParseFlags(int argc, char** argv) {
  DaemonOptions options;
  CLI::App app("Lends this machine's devices to clients over gRPC.", "tensord");
  app.get_formatter()->column_width(36);
  app.set_version_flag("--version", absl::StrCat("tensord ", AbslView(wire::ReleaseVersion()),
                                                 " (protocol ", wire::kProtocolVersion, ")"));
  AddDaemonFlags(app, options);
  app.option_defaults()->group("Devices");
  AddDeviceFlags(app, options.service.backends);
  app.option_defaults()->group("Sessions");
  AddSessionFlags(app, options.service);
  app.option_defaults()->group("Compiling");
  AddCompileFlags(app, options.service.compile, options.service.limits);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& mistake) {
    std::cerr << "tensord: " << mistake.what() << "\nSee tensord --help.\n";
    return kWrongUsage;
  }
  return options;
}

}  // namespace tensord::server
