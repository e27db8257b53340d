#include "client/cli/profile.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

#include "core/base/file.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::cli {
namespace {

constexpr size_t kMostTableRows = 60;

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string NameOf(const ProfileStep& step) { return step.name.empty() ? step.kind : step.name; }

std::string Microseconds(int64_t nanoseconds) {
  return absl::StrFormat("%d.%03d", nanoseconds / 1000, nanoseconds % 1000);
}

// Chrome's Trace Event Format: one complete event for each span, on one track.
std::string TraceOf(const Profile& profile, const Executable& executable) {
  std::vector<std::string> labels;
  for (const ProfileStep& step : profile.steps) {
    labels.push_back(
        absl::StrFormat(R"("name":%s,"cat":%s,"args":{"detail":%s,"flops":%d,"bytes":%d})",
                        JsonString(NameOf(step)), JsonString(step.kind), JsonString(step.detail),
                        step.flops, step.bytes));
  }
  const auto track_name = [](const char* what, const std::string& name) {
    return absl::StrFormat(R"({"ph":"M","pid":1,"tid":1,"name":"%s","args":{"name":%s}})", what,
                           JsonString(name));
  };
  std::string trace = absl::StrCat(R"({"displayTimeUnit":"ns","traceEvents":[)", "\n",
                                   track_name("process_name", executable.signature().name), ",\n",
                                   track_name("thread_name", executable.device()));
  for (const ProfileSpan& span : profile.spans) {
    absl::StrAppend(&trace, ",\n", R"({"ph":"X","pid":1,"tid":1,"ts":)",
                    Microseconds(span.start_nanoseconds), R"(,"dur":)",
                    Microseconds(span.nanoseconds), ",", labels[span.step], "}");
  }
  return trace + "\n]}\n";
}

// The steps that ran, slowest first. Those that do the same work for one source op count as one.
std::vector<ProfileStep> RowsOf(const Profile& profile) {
  std::vector<ProfileStep> rows;
  std::map<std::tuple<std::string, std::string, std::string, int64_t, int64_t>, size_t> places;
  for (const ProfileStep& step : profile.steps) {
    if (step.runs == 0) continue;
    const auto [place, is_new] = places.try_emplace(
        {step.name, step.kind, step.detail, step.flops, step.bytes}, rows.size());
    if (is_new) {
      rows.push_back(step);
    } else {
      rows[place->second].runs += step.runs;
      rows[place->second].nanoseconds += step.nanoseconds;
    }
  }
  std::ranges::sort(rows, std::greater(), &ProfileStep::nanoseconds);
  return rows;
}

// Billions a second.
std::string RateOf(const ProfileStep& row, int64_t amount) {
  if (amount == 0 || row.nanoseconds == 0) return "-";
  return absl::StrFormat("%.1f", static_cast<double>(amount) * static_cast<double>(row.runs) /
                                     static_cast<double>(row.nanoseconds));
}

double TotalMilliseconds(std::span<const ProfileStep> rows) {
  double total = 0;
  for (const ProfileStep& row : rows) total += static_cast<double>(row.nanoseconds) / 1e6;
  return total;
}

std::string TableOf(const Profile& profile) {
  constexpr char kRow[] = "%10s %6s %8s %9s %8s  %-11s  %s\n";
  const std::vector<ProfileStep> rows = RowsOf(profile);
  const double busy_ms = TotalMilliseconds(rows);
  std::string table = absl::StrFormat(kRow, "MS", "SHARE", "RUNS", "GFLOP/S", "GB/S", "KIND", "OP");
  const size_t shown = std::min(rows.size(), kMostTableRows);
  for (const ProfileStep& row : std::span(rows).first(shown)) {
    const double ms = TotalMilliseconds({&row, 1});
    const std::string op =
        row.detail.empty() ? row.name : absl::StrCat(row.name, " (", row.detail, ")");
    absl::StrAppendFormat(&table, kRow, absl::StrFormat("%.3f", ms),
                          absl::StrFormat("%.1f%%", busy_ms > 0 ? 100 * ms / busy_ms : 0),
                          absl::StrCat(row.runs), RateOf(row, row.flops), RateOf(row, row.bytes),
                          row.kind, wire::Printable(op));
  }
  if (shown < rows.size()) {
    absl::StrAppendFormat(&table, "%10.3f in %d other steps\n",
                          TotalMilliseconds(std::span(rows).subspan(shown)), rows.size() - shown);
  }
  absl::StrAppendFormat(&table, "%10.3f in all steps, of %.3f from the first to the last\n",
                        busy_ms, static_cast<double>(profile.nanoseconds) / 1e6);
  if (profile.dropped_spans > 0) {
    absl::StrAppendFormat(&table, "The trace holds the first %d spans, and lacks %d more.\n",
                          profile.spans.size(), profile.dropped_spans);
  }
  return table;
}

absl::Status WarmUp(const Executable& executable, std::span<const Argument> arguments,
                    const CallOptions& call) {
  TD_ASSIGN_OR_RETURN(const Execution run, executable.Start(arguments, {.profile = true}, call));
  return ToAbsl(run.Done().Wait(call));
}

}  // namespace

absl::StatusOr<ProfiledRun> RunProfiled(const Executable& executable,
                                        std::span<const Tensor> arguments, const std::string& path,
                                        const CallOptions& call) {
  const std::vector<Argument> passed(arguments.begin(), arguments.end());
  TD_RETURN_IF_ERROR(WarmUp(executable, passed, call));
  TD_ASSIGN_OR_RETURN(Execution run, executable.Start(passed, {.profile = true}, call));
  TD_ASSIGN_OR_RETURN(const Profile profile, run.GetProfile(call));
  TD_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Write(path, {TraceOf(profile, executable)}));
  TD_RETURN_IF_ERROR(file.Commit());
  return ProfiledRun{std::move(run.results), TableOf(profile)};
}

}  // namespace tensord::cli
