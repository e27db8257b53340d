// Reads --config. CLI11 alone would drop a flag's later lines without a word.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "proto/protocol.h"

namespace tensord::server {

class ConfigFile : public CLI::ConfigTOML {
 public:
  explicit ConfigFile(const CLI::App& app) : app_(app) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    std::map<std::string, std::vector<std::string>> values;
    std::istringstream quoted = WithIpv6InQuotes(input);
    for (const CLI::ConfigItem& line : CLI::ConfigTOML::from_config(quoted)) {
      if (!line.parents.empty()) Refuse("expected no section, got", line.parents[0]);
      std::vector<std::string>& all = values[line.name];
      all.insert(all.end(), line.inputs.begin(), line.inputs.end());
    }
    std::vector<CLI::ConfigItem> items;
    for (auto& [name, all] : values) {
      const CLI::Option* flag = app_.get_option_no_throw("--" + name);
      if (flag == nullptr) Refuse("there is no flag", name);
      if (all.size() > 1 && flag->get_items_expected_max() <= 1) {
        Refuse("expected one value, in quotes if it has spaces, for", name);
      }
      items.push_back({.name = name, .inputs = std::move(all)});
    }
    return items;
  }

 private:
  // CLI11 would take the bracket of `listen = [::1]:7470` for the start of a list.
  static std::istringstream WithIpv6InQuotes(std::istream& input) {
    std::string text;
    for (std::string line; std::getline(input, line); text += line + '\n') {
      const size_t equals = line.find('=');
      if (equals == std::string::npos) continue;
      const size_t start = line.find_first_not_of(" \t", equals + 1);
      if (start == std::string::npos || line[start] != '[') continue;
      const size_t close = line.find_first_of("]\"'", start);
      if (close == std::string::npos || line.compare(close, 2, "]:") != 0) continue;
      line.insert(std::min(line.find_first_of(" \t\r#", close), line.size()), 1, '"');
      line.insert(start, 1, '"');
    }
    return std::istringstream(text);
  }

  [[noreturn]] static void Refuse(const std::string& problem, const std::string& word) {
    throw CLI::ValidationError("--config", problem + " " + wire::Quoted(word));
  }

  const CLI::App& app_;
};

}  // namespace tensord::server
