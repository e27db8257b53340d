#include "server/log.h"

#include <absl/strings/ascii.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>

namespace tensord::server {
namespace {

// It becomes the default logger, so that all parts of the daemon write to one place.
spdlog::logger& Logger() {
  static const std::shared_ptr<spdlog::logger> logger = [] {
    auto made = spdlog::stderr_color_mt("tensord");
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
    spdlog::set_default_logger(made);
    return made;
  }();
  return *logger;
}

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

}  // namespace

void SetLogLevel(LogLevel level) { Logger().set_level(ToSpdlog(level)); }

void Log(LogLevel level, const std::string& text) {
  if (!Logger().should_log(ToSpdlog(level))) return;
  std::string line = text;
  std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
  Logger().log(ToSpdlog(level), spdlog::string_view_t(line));
}

}  // namespace tensord::server
