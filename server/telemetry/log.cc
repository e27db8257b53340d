#include "server/telemetry/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "proto/wire/protocol.h"

namespace tensord::server {
namespace {

// Writes a message as printable text on one line, whichever part of the daemon logged it.
class SafeMessage final : public spdlog::custom_flag_formatter {
 public:
  explicit SafeMessage(bool inside_json_string) : inside_json_string_(inside_json_string) {}

  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    for (const char c : wire::Printable({entry.payload.data(), entry.payload.size()})) {
      if (inside_json_string_ && (c == '"' || c == '\\')) out.push_back('\\');
      out.push_back(c);
    }
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<SafeMessage>(inside_json_string_);
  }

 private:
  const bool inside_json_string_;
};

std::unique_ptr<spdlog::formatter> MakeFormatter(LogFormat format) {
  const bool json = format == LogFormat::kJson;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(
      json ? spdlog::pattern_time_type::utc : spdlog::pattern_time_type::local);
  formatter->add_flag<SafeMessage>('*', json).set_pattern(
      json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%*"})"
           : "%Y-%m-%d %H:%M:%S.%e %^%l%$ %*");
  return formatter;
}

// It becomes the default logger, so that all parts of the daemon write to one place.
spdlog::logger& Logger() {
  static const std::shared_ptr<spdlog::logger> logger = [] {
    auto made = spdlog::stderr_color_mt("tensord");
    made->set_formatter(MakeFormatter(LogFormat::kText));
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

void SetLogFormat(LogFormat format) { Logger().set_formatter(MakeFormatter(format)); }

void Log(LogLevel level, const std::string& text) {
  Logger().log(ToSpdlog(level), spdlog::string_view_t(text));
}

}  // namespace tensord::server
