// Lays a trace out as the planes and lines that XProf and Perfetto show.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "client/pjrt/trace.h"
#include "proto/wire/protocol.h"
#include "xspace.pb.h"

namespace tensord::pjrt {
namespace {

using std::chrono::nanoseconds;
using Details = std::vector<std::pair<std::string, std::string>>;

constexpr int kFirstPlane = 100;  // Beyond those of local GPUs.
constexpr const char* kTrackNames[] = {"Compiles", "Uploads", "Downloads", "Waits for the daemon"};

class PlaneWriter {
 public:
  // Only a GPU's planes are always shown: where JAX has a local GPU's plugin, they hide all others.
  PlaneWriter(xspace::Space& space, const std::string& title) : plane_(*space.add_planes()) {
    plane_.set_id(kFirstPlane + space.planes_size() - 1);
    plane_.set_name(wire::ValidUtf8(absl::StrCat("/device:GPU:", plane_.id(), " ", title)));
  }

  xspace::Line& AddLine(const char* name) {
    xspace::Line& line = *plane_.add_lines();
    line.set_id(plane_.lines_size());
    line.set_name(name);
    return line;
  }

  int64_t KindOf(const std::string& name, const Details& details = {}) {
    const auto [entry, is_new] = event_kinds_.try_emplace({name, details}, event_kinds_.size() + 1);
    if (!is_new) return entry->second;
    xspace::EventKind& kind = (*plane_.mutable_event_kinds())[entry->second];
    kind.set_id(entry->second);
    kind.set_name(wire::ValidUtf8(name));
    for (const auto& [key, text] : details) {
      const int64_t id = stat_kinds_.try_emplace(key, stat_kinds_.size() + 1).first->second;
      (*plane_.mutable_stat_kinds())[id].set_id(id);
      (*plane_.mutable_stat_kinds())[id].set_name(key);
      xspace::Stat& stat = *kind.add_stats();
      stat.set_kind(id);
      stat.set_text(wire::ValidUtf8(text));
    }
    return entry->second;
  }

 private:
  xspace::Plane& plane_;
  std::map<std::pair<std::string, Details>, int64_t> event_kinds_;
  std::map<std::string, int64_t> stat_kinds_;
};

// A line's events must come in the order of time.
void AddEvent(xspace::Line& line, int64_t kind, Trace::Time start, nanoseconds length) {
  const int64_t unix_time = nanoseconds(start.time_since_epoch()).count();
  if (line.events().empty()) line.set_start_unix_nanoseconds(unix_time);
  xspace::Event& event = *line.add_events();
  event.set_kind(kind);
  event.set_offset_picoseconds((unix_time - line.start_unix_nanoseconds()) * 1000);
  event.set_picoseconds(length.count() * 1000);
}

// Spans that overlap go on further lines of the same name.
void AddClientPlane(std::vector<Trace::Span> spans, xspace::Space& space) {
  PlaneWriter plane(space, "tensord's client");
  std::ranges::sort(spans, {}, [](const auto& span) { return std::pair(span.track, span.start); });
  std::map<Trace::Track, std::multimap<Trace::Time, xspace::Line*>> lines_by_end;
  for (const Trace::Span& span : spans) {
    auto& lines = lines_by_end[span.track];
    xspace::Line& line = !lines.empty() && lines.begin()->first <= span.start
                             ? *lines.extract(lines.begin()).mapped()
                             : plane.AddLine(kTrackNames[static_cast<int>(span.track)]);
    AddEvent(line, plane.KindOf(span.name), span.start, span.end - span.start);
    lines.emplace(span.end, &line);
  }
}

// The daemon's clock is another. A run is put as late as it can have been: it ended before the
// client heard so, and before the next began.
void AddDevicePlane(const std::vector<const Trace::Run*>& runs, xspace::Space& space) {
  std::vector<Trace::Time> starts(runs.size());
  Trace::Time next = Trace::Time::max();
  for (size_t i = runs.size(); i-- > 0;) {
    next = starts[i] =
        std::min(runs[i]->heard, next) -
        std::chrono::ceil<Trace::Time::duration>(nanoseconds(runs[i]->profile.nanoseconds));
  }
  PlaneWriter plane(space, "tensord's " + runs[0]->device_name);
  xspace::Line& programs = plane.AddLine("Programs");
  xspace::Line& steps = plane.AddLine("Steps");
  for (size_t i = 0; i < runs.size(); ++i) {
    const Profile& profile = runs[i]->profile;
    AddEvent(programs, plane.KindOf(runs[i]->program), starts[i], nanoseconds(profile.nanoseconds));
    std::vector<int64_t> kinds;
    for (const ProfileStep& step : profile.steps) {
      kinds.push_back(plane.KindOf(step.name.empty() ? step.kind : step.name,
                                   {{"kind", step.kind},
                                    {"detail", step.detail},
                                    {"flops", absl::StrCat(step.flops)},
                                    {"bytes", absl::StrCat(step.bytes)}}));
    }
    for (const ProfileSpan& span : profile.spans) {
      const auto offset =
          std::chrono::duration_cast<Trace::Time::duration>(nanoseconds(span.start_nanoseconds));
      AddEvent(steps, kinds.at(span.step), starts[i] + offset, nanoseconds(span.nanoseconds));
    }
  }
}

}  // namespace

std::string ToXSpace(std::vector<Trace::Span> spans, const std::vector<Trace::Run>& runs) {
  xspace::Space space;
  if (!spans.empty()) AddClientPlane(std::move(spans), space);
  std::map<int, std::vector<const Trace::Run*>> by_device;
  for (const Trace::Run& run : runs) by_device[run.device].push_back(&run);
  for (const auto& [device, its_runs] : by_device) AddDevicePlane(its_runs, space);
  return space.SerializeAsString();
}

}  // namespace tensord::pjrt
