// What happens while jax.profiler is tracing.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/pjrt/device.h"
#include "tensord/execution.h"

namespace tensord::pjrt {

// Thread-safe.
class Trace : public std::enable_shared_from_this<Trace> {
 public:
  using Time = std::chrono::system_clock::time_point;

  enum class Track : uint8_t { kCompiles, kUploads, kDownloads, kWaits };

  // Something that the client did, or waited for.
  struct Span {
    Track track;
    std::string name;
    Time start;
    Time end;
  };

  struct Run {
    int device;
    std::string device_name;
    std::string program;
    Profile profile;
    Time heard;  // When the client learnt that it had ended.
  };

  // Null, at the cost of one load, unless a trace is being taken.
  static std::shared_ptr<Trace> Current();
  static void SetCurrent(std::shared_ptr<Trace> trace);
  static Time Now() { return std::chrono::system_clock::now(); }

  // The first ends now, and the second when the event does.
  void Add(Track track, std::string name, Time start);
  void Add(Track track, std::string name, Time start, const Event& end);
  // It must have been started with a profile. The daemon keeps room for each profile, so this waits
  // while many are outstanding, but not beyond `call`.
  void Add(const PluginDevice& device, std::string program, const Execution& execution,
           const CallOptions& call);

  // What has ended so far, as a serialised XSpace.
  std::string Serialize();

 private:
  std::mutex mutex_;
  std::vector<Span> spans_;
  std::vector<Run> runs_;
  std::vector<Event> latest_runs_;
  int64_t run_count_ = 0;
  int64_t kept_steps_ = 0;
};

// In trace_format.cc.
std::string ToXSpace(std::vector<Trace::Span> spans, const std::vector<Trace::Run>& runs);

}  // namespace tensord::pjrt
