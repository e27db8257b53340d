// Gives CLI11 the flags of a --config file. Its own reader passes over what it does not understand.
#pragma once

#include <absl/strings/str_cat.h>

#include <CLI/CLI.hpp>
#include <iterator>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "proto/wire/protocol.h"
#include "server/daemon/config_file.h"

namespace tensord::server {

inline bool TakesAPath(const CLI::Option& flag) {
  const std::string type = flag.get_type_name();
  return type == "FILE" || type == "DIR" || type == "PATH";
}

class ConfigFlags : public CLI::ConfigTOML {
 public:
  explicit ConfigFlags(const CLI::App& app) : app_(app) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    const auto entries = ParseConfig({std::istreambuf_iterator<char>(input), {}});
    if (!entries.ok()) {
      throw CLI::ValidationError("--config", std::string(entries.status().message()));
    }
    std::map<std::string, std::vector<std::string>> values;
    for (const ConfigEntry& entry : *entries) {
      const CLI::Option* flag = app_.get_option_no_throw("--" + entry.name);
      if (flag == nullptr) Refuse(entry, "there is no flag");
      if (entry.comment_touches_value && TakesAPath(*flag)) {
        Refuse(entry, "expected a space before a comment, or quotes around a path with #, for");
      }
      std::vector<std::string>& all = values[entry.name];
      all.insert(all.end(), entry.values.begin(), entry.values.end());
      if (all.size() > 1 && flag->get_items_expected_max() <= 1) {
        Refuse(entry, "expected one value, in quotes if it has spaces, for");
      }
    }
    std::vector<CLI::ConfigItem> items;
    for (auto& [name, all] : values) items.push_back({.name = name, .inputs = std::move(all)});
    return items;
  }

 private:
  [[noreturn]] static void Refuse(const ConfigEntry& entry, const char* problem) {
    throw CLI::ValidationError("--config", absl::StrCat("line ", entry.line, ": ", problem, " ",
                                                        wire::Quoted(entry.name)));
  }

  const CLI::App& app_;
};

}  // namespace tensord::server
