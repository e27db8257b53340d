#include "core/plan/plan_codec.h"

#include "core/plan/codec_fields.h"

namespace tensord {

std::string EncodePlan(const Plan& plan) { return Encode(plan); }

absl::StatusOr<Plan> DecodePlan(std::string_view bytes) { return Decode<Plan>(bytes); }

}  // namespace tensord
