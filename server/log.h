// The daemon's log, on standard error. It keeps spdlog's headers out of other files.
#pragma once

#include <cstdint>
#include <string>

namespace tensord::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

void SetLogLevel(LogLevel level);
// Writes one line, whatever `text` holds.
void Log(LogLevel level, const std::string& text);

}  // namespace tensord::server
