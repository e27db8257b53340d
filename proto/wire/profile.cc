#include "proto/wire/profile.h"

#include <absl/strings/str_format.h>

#include "proto/wire/protocol.h"

namespace tensord::wire {

v1::Profile ToProto(const Profile& profile) {
  v1::Profile proto;
  for (const ProfileStep& step : profile.steps) {
    v1::Profile::Step& added = *proto.add_steps();
    added.set_name(ValidUtf8(step.name));
    added.set_kind(step.kind);
    added.set_detail(ValidUtf8(step.detail));
    added.set_runs(step.runs);
    added.set_nanoseconds(step.nanoseconds);
    added.set_flops(step.flops);
    added.set_bytes(step.bytes);
  }
  for (const ProfileSpan& span : profile.spans) {
    v1::Profile::Span& added = *proto.add_spans();
    added.set_step(span.step);
    added.set_start_nanoseconds(span.start_nanoseconds);
    added.set_nanoseconds(span.nanoseconds);
  }
  proto.set_dropped_spans(profile.dropped_spans);
  proto.set_nanoseconds(profile.nanoseconds);
  return proto;
}

absl::StatusOr<Profile> FromProto(const v1::Profile& proto) {
  Profile profile{.dropped_spans = proto.dropped_spans(), .nanoseconds = proto.nanoseconds()};
  for (const v1::Profile::Step& step : proto.steps()) {
    profile.steps.push_back({step.name(), step.kind(), step.detail(), step.runs(),
                             step.nanoseconds(), step.flops(), step.bytes()});
  }
  for (const v1::Profile::Span& span : proto.spans()) {
    if (span.step() < 0 || span.step() >= proto.steps_size()) {
      return absl::DataLossError(absl::StrFormat("a span of the profile names step %d of %d",
                                                 span.step(), proto.steps_size()));
    }
    profile.spans.push_back({span.step(), span.start_nanoseconds(), span.nanoseconds()});
  }
  return profile;
}

}  // namespace tensord::wire
