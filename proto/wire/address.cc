#include "proto/wire/address.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "proto/wire/posix.h"
#include "proto/wire/protocol.h"

namespace tensord::wire {
namespace {

constexpr std::string_view kUnixScheme = "unix:";
constexpr std::string_view kTlsScheme = "tls://";

absl::Status BadAddress(std::string_view text, const std::string& cause) {
  return absl::InvalidArgumentError(absl::StrCat("address ", Quoted(text), ": ", cause));
}

absl::StatusOr<Address> ParseUnixAddress(std::string_view text) {
  std::string_view path = text.substr(kUnixScheme.size());
  if (path.starts_with("///")) path.remove_prefix(2);
  if (path.empty() || path.size() > kMaxSocketPath) {
    return BadAddress(text, absl::StrFormat("a socket's path must have 1 to %d bytes, not %d",
                                            kMaxSocketPath, path.size()));
  }
  return Address{.path = std::string(path)};
}

bool IsHostCharacter(char c) {
  return absl::ascii_isalnum(c) || std::string_view(".-_:%").find(c) != std::string_view::npos;
}

std::string PercentEncoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || kept.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  if (text.starts_with(kUnixScheme)) return ParseUnixAddress(text);
  const bool tls = text.starts_with(kTlsScheme);
  const std::string_view rest = text.substr(tls ? kTlsScheme.size() : 0);
  const size_t colon = rest.rfind(':');
  std::string_view host = rest.substr(0, colon == std::string_view::npos ? 0 : colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty() || !std::ranges::all_of(host, IsHostCharacter) ||
      (!bracketed && host.find(':') != std::string_view::npos)) {
    return BadAddress(text, "expected HOST:PORT, [IPV6]:PORT, tls://HOST:PORT or unix:PATH");
  }
  int port = 0;
  if (!absl::SimpleAtoi(AbslView(rest.substr(colon + 1)), &port) || port < 0 || port > 65535) {
    return BadAddress(text, "the port must be a number from 0 to 65535");
  }
  return Address{.host = std::string(host), .port = port, .tls = tls};
}

bool Address::is_local() const {
  if (is_unix() || host == "localhost") return true;
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24U == IN_LOOPBACKNET;
  return inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

std::string Address::ToString() const {
  if (is_unix()) return absl::StrCat("unix:", path);
  return absl::StrCat(AbslView(tls ? kTlsScheme : ""), HostAndPort());
}

std::string Address::HostAndPort() const {
  if (host.find(':') != std::string::npos) return absl::StrCat("[", host, "]:", port);
  return absl::StrCat(host, ":", port);
}

std::string Address::ToUri() const {
  if (!is_unix()) return absl::StrCat("dns:///", PercentEncoded(HostAndPort(), ".-_:[]"));
  return absl::StrCat(path.starts_with("//") ? "unix://" : "unix:", PercentEncoded(path, "./-_"));
}

}  // namespace tensord::wire
