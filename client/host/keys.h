#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "proto/wire/protocol.h"

namespace tensord::host {

// For a message: "'a', 'b' and 40 more".
inline std::string ListKeys(const std::vector<std::string>& keys) {
  if (keys.empty()) return "no array";
  if (keys == std::vector<std::string>{""}) return "one array, which has no key";
  const size_t shown = std::min<size_t>(keys.size(), 12);
  std::string text;
  for (size_t i = 0; i < shown; ++i) text += (i > 0 ? ", " : "") + wire::Quoted(keys[i]);
  return shown < keys.size() ? text + " and " + std::to_string(keys.size() - shown) + " more"
                             : text;
}

}  // namespace tensord::host
