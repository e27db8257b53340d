#include "client/link/pool.h"

#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <sys/socket.h>

#include <memory>

#include "proto/wire/protocol.h"

namespace tensord::client {

absl::StatusOr<std::set<std::string>> HostsBehind(const std::string& pool) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(pool.c_str(), nullptr, &hints, &found)) {
    return absl::UnavailableError(
        absl::StrCat("cannot find the pool ", wire::Quoted(pool), ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::set<std::string> v4;
  std::set<std::string> v6;
  for (char host[NI_MAXHOST]; found != nullptr; found = found->ai_next) {
    if (getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof(host), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      (found->ai_family == AF_INET ? v4 : v6).insert(host);
    }
  }
  return v4.empty() ? v6 : v4;  // A server that has an address of each kind counts once.
}

}  // namespace tensord::client
