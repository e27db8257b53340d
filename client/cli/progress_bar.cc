#include "client/cli/progress_bar.h"

#include <absl/strings/str_format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "client/bulk/traffic.h"
#include "client/cli/output.h"
#include "client/cli/stopwatch.h"

namespace tensord::cli {
namespace {

constexpr std::chrono::milliseconds kFrameTime{100};
constexpr double kQuietMilliseconds = 300;
constexpr int kBarCells = 20;

// A line that wraps could not be drawn over.
size_t UsableColumns() {
  winsize size{};
  return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80) - 1;
}

std::string BarText(const std::string& label, int64_t done, int64_t total, double milliseconds) {
  const double fraction = static_cast<double>(done) / static_cast<double>(total);
  return absl::StrFormat("%s %3d%% [%-*s] %s of %s, %s/s", label, static_cast<int>(100 * fraction),
                         kBarCells, std::string(static_cast<size_t>(kBarCells * fraction), '#'),
                         SizeText(done), SizeText(total),
                         SizeText(static_cast<int64_t>(done * 1e3 / milliseconds)));
}

}  // namespace

ProgressBar::ProgressBar(std::string label, int64_t total_bytes)
    : label_(std::move(label)), total_bytes_(total_bytes) {
  if (total_bytes == 0 || isatty(STDERR_FILENO) == 0) return;
  thread_ =
      std::thread(&ProgressBar::Animate, this, end_.get_future(), client::bulk_bytes_moved.load());
}

ProgressBar::~ProgressBar() {
  end_.set_value();
  if (thread_.joinable()) thread_.join();
}

void ProgressBar::Animate(const std::future<void>& ended, int64_t moved_before) const {
  Stopwatch moving;
  size_t drawn = 0;
  while (ended.wait_for(kFrameTime) == std::future_status::timeout) {
    const int64_t done = std::max(client::bulk_bytes_moved - moved_before, finished_bytes_.load());
    if (done == 0) moving = {};  // A download may first wait for its value to be computed.
    if (moving.milliseconds() < kQuietMilliseconds) continue;
    std::string line =
        BarText(label_, std::min(done, total_bytes_), total_bytes_, moving.milliseconds());
    drawn = std::min(std::max(drawn, line.size()), UsableColumns());
    line.resize(drawn, ' ');
    std::fprintf(stderr, "\r%s", line.c_str());
  }
  if (drawn > 0) std::fprintf(stderr, "\r%*s\r", static_cast<int>(drawn), "");
}

}  // namespace tensord::cli
