// The daemon's log, on standard error. It keeps spdlog's headers out of other files.
#pragma once

#include <cstdint>
#include <string>

namespace tensord::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

enum class LogFormat : uint8_t { kText, kJson };

void SetLogLevel(LogLevel level);
void SetLogFormat(LogFormat format);
// Writes one line, whatever `text` holds.
void Log(LogLevel level, const std::string& text);

}  // namespace tensord::server
