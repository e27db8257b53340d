// The user's profiles: one file for each server, in ~/.config/tensord.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "proto/settings/settings.h"
#include "tensord/client.h"

namespace tensord::client {

// Reads the files that the credentials name.
absl::StatusOr<settings::Profile> MakeProfile(const std::string& address,
                                              const Credentials& credentials);

absl::StatusOr<settings::Profile> LoadProfile(const std::string& name);
// Replaces one of the same name.
absl::Status SaveProfile(const std::string& name, const settings::Profile& profile);
absl::Status RemoveProfile(const std::string& name);
// Sorted.
std::vector<std::string> ProfileNames();

}  // namespace tensord::client
