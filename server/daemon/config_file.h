// Reads --config. CLI11 alone would drop a flag's later lines without a word.
#pragma once

#include <CLI/CLI.hpp>
#include <map>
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
    for (const CLI::ConfigItem& line : CLI::ConfigTOML::from_config(input)) {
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
  [[noreturn]] static void Refuse(const std::string& problem, const std::string& word) {
    throw CLI::ValidationError("--config", problem + " " + wire::Quoted(word));
  }

  const CLI::App& app_;
};

}  // namespace tensord::server
