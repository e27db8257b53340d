#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/stopwatch.h"
#include "client/cli/transfers.h"
#include "core/base/sizes.h"
#include "core/base/status_macros.h"
#include "tensord/host_data.h"

namespace tensord::cli {
namespace {

constexpr size_t kFewestRoundTrips = 5;
constexpr size_t kMostRoundTrips = 1000;
constexpr double kRoundTripMilliseconds = 500;
// Transfers grow until one takes this long, so a slow link is not held for minutes.
constexpr double kLongTransferMilliseconds = 750;
constexpr int64_t kFirstTransferBytes = int64_t{64} << 10;

struct LinkRequest {
  std::string device;
  int64_t max_bytes = int64_t{256} << 20;
  bool json = false;
};

struct Bandwidth {
  int64_t bytes = 0;
  double upload_ms = 0;
  double download_ms = 0;
};

absl::StatusOr<Spread> MeasureRoundTrips(const Connection& connection) {
  TD_ASSIGN_OR_RETURN(const Tensor tensor,
                      connection.client.Upload(Literal(), {}, connection.call));
  TD_RETURN_IF_ERROR(tensor.Wait(connection.call));
  std::vector<double> samples;
  const Stopwatch all;
  while (samples.size() < kFewestRoundTrips ||
         (samples.size() < kMostRoundTrips && all.milliseconds() < kRoundTripMilliseconds)) {
    const Stopwatch one;
    TD_RETURN_IF_ERROR(tensor.Ready().Wait(connection.call));
    samples.push_back(one.milliseconds());
  }
  return Spread::Of(std::move(samples));
}

// Random, so that a tunnel that compresses gains nothing.
absl::StatusOr<Literal> Noise(int64_t bytes) {
  TD_ASSIGN_OR_RETURN(Literal noise, Literal::Uninitialized(Shape(ElementType::kU64, {bytes / 8})));
  TD_ASSIGN_OR_RETURN(const std::span<uint64_t> words, MutableValues<uint64_t>(noise));
  std::ranges::generate(words, std::mt19937_64());
  return noise;
}

// The better of two tries, as the first also opens connections and touches new memory.
absl::StatusOr<Bandwidth> TimeTransfers(const Connection& connection, int64_t bytes) {
  TD_ASSIGN_OR_RETURN(const Literal sent, Noise(bytes));
  Bandwidth best{bytes, HUGE_VAL, HUGE_VAL};
  for (int attempt = 0; attempt < 2; ++attempt) {
    TD_ASSIGN_OR_RETURN(Literal received, Literal::Zeros(sent.shape()));
    const Stopwatch up;
    TD_ASSIGN_OR_RETURN(const Tensor tensor, connection.client.Upload(sent, {}, connection.call));
    TD_RETURN_IF_ERROR(tensor.Wait(connection.call));
    best.upload_ms = std::min(best.upload_ms, up.milliseconds());
    const Stopwatch down;
    TD_RETURN_IF_ERROR(StartDownload(tensor, received).Wait(connection.call));
    best.download_ms = std::min(best.download_ms, down.milliseconds());
    if (std::max(best.upload_ms, best.download_ms) >= kLongTransferMilliseconds) break;
  }
  return best;
}

absl::StatusOr<Bandwidth> MeasureBandwidth(const Connection& connection, int64_t most_bytes) {
  TD_ASSIGN_OR_RETURN(Bandwidth last, TimeTransfers(connection, kFirstTransferBytes));
  most_bytes -= most_bytes % 8;  // Whole elements.
  while (last.bytes < most_bytes &&
         std::max(last.upload_ms, last.download_ms) < kLongTransferMilliseconds) {
    const auto next = TimeTransfers(connection, std::min(4 * last.bytes, most_bytes));
    if (absl::IsResourceExhausted(next.status())) break;  // The device or the quota is full.
    TD_ASSIGN_OR_RETURN(last, next);
  }
  return last;
}

absl::Status MeasureLink(const LinkRequest& request, const Server& server) {
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect(request.device));
  TD_ASSIGN_OR_RETURN(const Spread trips, MeasureRoundTrips(connection));
  const Client& client = connection.client;  // Its default device took a tensor, so it exists.
  const DeviceInfo& device =
      *std::ranges::find(client.devices(), client.default_device(), &DeviceInfo::name);
  TD_ASSIGN_OR_RETURN(const Bandwidth bulk, MeasureBandwidth(connection, request.max_bytes));
  const auto upload = static_cast<int64_t>(bulk.bytes * 1e3 / bulk.upload_ms);
  const auto download = static_cast<int64_t>(bulk.bytes * 1e3 / bulk.download_ms);
  if (request.json) {
    return Print(JsonText({{"server", device.server},
                           {"device", device.name},
                           {"round_trip_ms", trips.median},
                           {"min_round_trip_ms", trips.least},
                           {"max_round_trip_ms", trips.most},
                           {"upload_bytes_per_second", upload},
                           {"download_bytes_per_second", download},
                           {"transfer_bytes", bulk.bytes}}));
  }
  return Print(TableText({{"SERVER", "DEVICE", "ROUND TRIP", "UPLOAD", "DOWNLOAD"},
                          {device.server, device.name, absl::StrFormat("%.3f ms", trips.median),
                           SizeText(upload) + "/s", SizeText(download) + "/s"}}));
}

}  // namespace

Command LinkCommand() {
  const auto request = std::make_shared<LinkRequest>();
  const auto set_max_bytes = [request](const std::string& text) {
    request->max_bytes = ParseSize(text).value_or(0);
    if (request->max_bytes >= kFirstTransferBytes) return absl::OkStatus();
    return WrongValue("a size of at least " + FormatSize(kFirstTransferBytes), text);
  };
  return {.name = "link",
          .summary = "Measure the round trip and the bandwidth to a daemon",
          .examples = {"link", "link --server gpubox:7470 --device cuda:0 --json"},
          .flags = {DeviceFlag(request->device),
                    {"--max-bytes", "SIZE",
                     "The largest tensor to send (default: " + FormatSize(request->max_bytes) + ")",
                     set_max_bytes},
                    JsonFlag(request->json)},
          .run = [request](const Server& server) { return MeasureLink(*request, server); }};
}

}  // namespace tensord::cli
