// What `tensord attach` and the client of an ssh:// address say before the connection carries gRPC.
#pragma once

#include <string_view>

namespace tensord::wire {

// Its first line is this, and then one of the next two. A login script may print others before it.
inline constexpr std::string_view kAttachedPrefix = "tensord has attached to the daemon: ";
// They are also the values of its flag --only.
inline constexpr char kSharedDaemon[] = "shared";
inline constexpr char kOwnDaemon[] = "own";

}  // namespace tensord::wire
