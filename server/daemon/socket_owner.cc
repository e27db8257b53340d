#include "server/daemon/socket_owner.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "core/base/status_macros.h"
#include "server/daemon/ip_endpoint.h"

namespace tensord::server {
namespace {

// The kernel writes its table of sockets a page at a time, and can skip a row while others change.
constexpr int kTableReads = 3;

// What the kernel knows of one TCP socket.
struct TcpSocket {
  // Once a socket is closed, the kernel reports root as its owner, and no inode.
  bool is_open() const { return state == TCP_ESTABLISHED && inode != 0; }

  int state = 0;
  uid_t owner = 0;
  uint64_t inode = 0;
};

using Words = std::vector<absl::string_view>;

Words WordsOf(absl::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
}

// In a user namespace, the kernel gives one and the same id for all users outside it.
SocketOwner UnlessUnmapped(uid_t user) {
  static const std::optional<uid_t> unmapped = []() -> std::optional<uid_t> {
    const absl::StatusOr<std::string> map = ReadWholeFile("/proc/self/uid_map");
    if (absl::IsNotFound(map.status())) return std::nullopt;  // No user namespaces here.
    if (map.ok() && WordsOf(*map) == Words{"0", "0", "4294967295"}) return std::nullopt;
    uid_t id = 0;
    return absl::SimpleAtoi(ReadWholeFile("/proc/sys/kernel/overflowuid").value_or(""), &id)
               ? id
               : 65534;
  }();
  return user == unmapped ? std::nullopt : SocketOwner(user);
}

// Looks up the socket that is bound to `from` and connected to `to`; see sock_diag(7). If there is
// none, the answer may be a socket that listens on `from`.
std::optional<TcpSocket> AskSockDiag(const IpEndpoint& from, const IpEndpoint& to) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {.nlmsg_len = sizeof(request),
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_family = from.is_ipv4() ? AF_INET : AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  const int first_word = from.is_ipv4() ? 3 : 0;
  std::copy(from.address.begin() + first_word, from.address.end(), id.idiag_src);
  std::copy(to.address.begin() + first_word, to.address.end(), id.idiag_dst);
  id.idiag_sport = htons(from.port);
  id.idiag_dport = htons(to.port);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  sockaddr_nl sender{};
  socklen_t sender_size = sizeof(sender);
  // The kernel has queued its reply by the time that send returns.
  const FileDescriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel.valid() || send(kernel.get(), &request, sizeof(request), 0) < 0 ||
      recvfrom(kernel.get(), &reply, sizeof(reply), MSG_DONTWAIT,
               reinterpret_cast<sockaddr*>(&sender), &sender_size) != sizeof(reply) ||
      sender.nl_pid != 0 || reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  return TcpSocket{reply.body.idiag_state, reply.body.idiag_uid, reply.body.idiag_inode};
}

// As /proc/net/tcp and /proc/net/tcp6 write it.
std::string TableNameOf(const IpEndpoint& end, bool in_ipv6_table) {
  const auto& [a, b, c, d] = end.address;
  return in_ipv6_table ? absl::StrFormat("%08X%08X%08X%08X:%04X", a, b, c, d, end.port)
                       : absl::StrFormat("%08X:%04X", d, end.port);
}

// The same as AskSockDiag, for kernels without it, such as gVisor. It reads every socket's row.
absl::StatusOr<std::optional<TcpSocket>> SearchSocketTables(const IpEndpoint& from,
                                                            const IpEndpoint& to) {
  // An IPv6 socket can have an IPv4 connection.
  for (const bool ipv6 : {true, false}) {
    if (!ipv6 && !from.is_ipv4()) break;
    const absl::StatusOr<std::string> table =
        ReadWholeFile(ipv6 ? "/proc/net/tcp6" : "/proc/net/tcp");
    if (absl::IsResourceExhausted(table.status())) return table.status();
    if (!table.ok()) continue;
    const std::string ends =
        absl::StrFormat(" %s %s ", TableNameOf(from, ipv6), TableNameOf(to, ipv6));
    for (size_t at = 0; (at = table->find(ends, at)) != std::string::npos; at += ends.size()) {
      // The columns are the two ends, the state, three of queues and timers, the owner, a count
      // of probes and the inode.
      const Words row = WordsOf(absl::string_view(*table).substr(at, table->find('\n', at) - at));
      TcpSocket found;
      if (row.size() > 8 && absl::SimpleHexAtoi(row[2], &found.state) &&
          absl::SimpleAtoi(row[6], &found.owner) && absl::SimpleAtoi(row[8], &found.inode) &&
          found.is_open()) {
        return found;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

SocketOwner OwnerOfUnixPeer(int socket, mode_t mode) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  // Some releases of gVisor answer with the process that asks.
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid != getpid()) {
    if (const SocketOwner owner = UnlessUnmapped(peer.uid)) return owner;
  }
  // Connecting needs the permission to write, so this caller is the daemon's user, or root.
  if ((mode & (S_IWGRP | S_IWOTH)) == 0) return geteuid();
  return std::nullopt;
}

absl::StatusOr<SocketOwner> OwnerOfTcpPeer(int socket) {
  const std::optional<IpEndpoint> ours = IpEndpoint::LocalOf(socket);
  const std::optional<IpEndpoint> theirs = IpEndpoint::RemoteOf(socket);
  if (!ours || !theirs || !theirs->is_loopback()) return std::nullopt;
  const auto is_connected = [&] { return IpEndpoint::RemoteOf(socket).has_value(); };

  std::optional<TcpSocket> peer = AskSockDiag(*theirs, *ours);
  // Only a kernel without sock_diag fails to find our own end.
  if (!peer && !AskSockDiag(*ours, *theirs)) {
    for (int read = 0; !peer && read < kTableReads && is_connected(); ++read) {
      TD_ASSIGN_OR_RETURN(peer, SearchSocketTables(*theirs, *ours));
    }
  }
  // After a reset, another user's new connection may have the same addresses. Ours is checked
  // last, so it was still the only one with them when the kernel answered.
  if (!peer || !peer->is_open() || !is_connected()) return std::nullopt;
  return UnlessUnmapped(peer->owner);
}

}  // namespace tensord::server
