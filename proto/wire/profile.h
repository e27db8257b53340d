// Between a profile and its message.
#pragma once

#include <absl/status/statusor.h>

#include "tensord/profile.h"
#include "tensord/v1/tensord.pb.h"

namespace tensord::wire {

v1::Profile ToProto(const Profile& profile);
// Gives only spans that name a step.
absl::StatusOr<Profile> FromProto(const v1::Profile& proto);

}  // namespace tensord::wire
