#include "client/cli/command.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::cli {
namespace {

// The first Ctrl-C cancels the work on the daemon; a second one ends this process at once.
CancelToken CancelOnSignal() {
  static const auto* const token = new CancelToken;  // A signal may come during exit.
  struct sigaction action = {};
  action.sa_handler = [](int) { token->Cancel(); };
  action.sa_flags = SA_RESETHAND;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  return *token;
}

}  // namespace

absl::Status WrongValue(const std::string& expected, const std::string& value) {
  return absl::InvalidArgumentError(
      absl::StrCat("expected ", expected, ", got ", wire::Quoted(value)));
}

Flag Switch(std::string name, bool& value, std::string help) {
  return {std::move(name), "", std::move(help), [&value](const std::string&) {
            value = true;
            return absl::OkStatus();
          }};
}

Flag Text(std::string name, std::string value_name, std::string& value, std::string help) {
  return {std::move(name), std::move(value_name), std::move(help),
          [&value](const std::string& text) {
            value = text;
            return text.empty() ? WrongValue("a value", text) : absl::OkStatus();
          }};
}

Flag TextList(std::string name, std::string value_name, std::vector<std::string>& values,
              std::string help) {
  const auto add = [&values](const std::string& text) {
    values.push_back(text);
    return absl::OkStatus();
  };
  return {std::move(name),  std::move(value_name), std::move(help), add, /*required=*/false,
          /*repeated=*/true};
}

Flag Number(std::string name, int& value, int least, int most, const std::string& help) {
  return {std::move(name), "N", absl::StrCat(help, " (default: ", value, ")"),
          [&value, least, most](const std::string& text) {
            if (absl::SimpleAtoi(text, &value) && value >= least && value <= most) {
              return absl::OkStatus();
            }
            return WrongValue(absl::StrCat("a number from ", least, " to ", most), text);
          }};
}

Flag Duration(std::string name, std::optional<std::chrono::nanoseconds>& value, std::string help) {
  return {std::move(name), "TIME", std::move(help), [&value](const std::string& text) {
            absl::Duration duration;
            const bool parsed = absl::ParseDuration(text, &duration) ||
                                absl::ParseDuration(text + "s", &duration);  // A bare number.
            if (!parsed || duration <= absl::ZeroDuration()) {
              return WrongValue("a time such as 500ms or 2s", text);
            }
            value = absl::ToChronoNanoseconds(std::min(duration, absl::Hours(1'000'000)));
            return absl::OkStatus();
          }};
}

Flag Required(Flag flag) {
  flag.required = true;
  return flag;
}

Flag JsonFlag(bool& json) { return Switch("--json", json, "Print JSON"); }

Flag DeviceFlag(std::string& device) {
  return Text("--device", "DEVICE", device,
              "Such as cpu:0 (default: $TENSORD_DEVICE, else the first GPU, else cpu:0)");
}

std::vector<Flag> Server::Flags() {
  return {Text("--server", "ADDR", address,
               "HOST:PORT, tls://HOST:PORT, unix:PATH, a profile's name, or local\n"
               "(default: $TENSORD_ADDRESS, else 127.0.0.1:7470)"),
          Duration("--timeout", timeout,
                   "Stop the whole command after this long, such as 500ms or 2s")};
}

absl::StatusOr<Connection> Server::Connect(const std::string& device) const {
  CallOptions call = timeout ? CallOptions::Timeout(*timeout) : CallOptions();
  call.cancel = CancelOnSignal();
  TD_ASSIGN_OR_RETURN(Client client, Client::Connect({.address = address, .device = device}, call));
  return Connection{std::move(client), std::move(call)};
}

}  // namespace tensord::cli
