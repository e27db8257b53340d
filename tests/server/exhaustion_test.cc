// Running out of descriptors, connections, threads or disk fails requests, never the daemon.
#include <arpa/inet.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <tensord/tensord.h>

#include <deque>
#include <thread>

#include "proto/wire/posix.h"
#include "tests/server/harness/loopback.h"
#include "tests/server/harness/programs.h"
#include "tests/server/harness/tenants.h"
#include "tests/server/shared_daemon.h"

namespace tensord {
namespace {

using harness::Eventually;
using harness::RunToEnd;
using testing::HasSubstr;
using testing::Pair;

// Reads all that has come, and says whether the daemon has hung up.
bool IsClosed(const FileDescriptor& socket) {
  char block[4096];
  ssize_t count = 0;
  while ((count = recv(socket.get(), block, sizeof(block), MSG_DONTWAIT)) > 0) {
  }
  return count == 0 || errno != EAGAIN;
}

// An HTTP/2 frame; see RFC 9113, section 4.1.
std::string Frame(char type, char flags, uint8_t stream, const std::string& payload) {
  const size_t size = payload.size();
  return std::string{static_cast<char>(size >> 16U),
                     static_cast<char>(size >> 8U),
                     static_cast<char>(size),
                     type,
                     flags,
                     0,
                     0,
                     0,
                     static_cast<char>(stream)} +
         payload;
}

// What a client sends first: the preface and its settings.
std::string Greeting() { return "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + Frame(4, 0, 0, ""); }

// The HEADERS frame that begins a call.
std::string CallHeaders(uint8_t stream, const std::string& path,
                        const std::string& encoding = "identity") {
  const std::pair<std::string, std::string> headers[] = {
      {":method", "POST"},        {":scheme", "http"}, {":path", path},
      {":authority", "x"},        {"te", "trailers"},  {"content-type", "application/grpc"},
      {"grpc-encoding", encoding}};
  std::string block;
  for (const auto& [name, value] : headers) {
    block +=
        '\0' + (static_cast<char>(name.size()) + name) + static_cast<char>(value.size()) + value;
  }
  return Frame(1, /*END_HEADERS*/ 4, stream, block);
}

// Adds what has come to `received`, and counts the RST_STREAM frames in all of that.
int CountResets(const FileDescriptor& socket, std::string& received) {
  char block[4096];
  for (ssize_t count = 0; (count = recv(socket.get(), block, sizeof(block), MSG_DONTWAIT)) > 0;) {
    received.append(block, count);
  }
  const auto byte = [&](size_t at) { return size_t{static_cast<uint8_t>(received[at])}; };
  int resets = 0;
  for (size_t at = 0; at + 9 <= received.size(); at += 9 + (byte(at + 1) << 8U | byte(at + 2))) {
    if (byte(at + 3) == 3) ++resets;
  }
  return resets;
}

class ExhaustionTest : public SharedDaemonTest {
 protected:
  Words TenantFlags() const {
    return {"--tenants",
            folder_.Write("tenants", harness::TenantsFile({harness::TenantEntry("ada"),
                                                           harness::TenantEntry("bob")}))};
  }
  static Words As(const std::string& tenant) {
    return {"env", "TENSORD_TOKEN=" + tenant + "-token"};
  }

  static FileDescriptor Connect(const std::string& address) {
    return harness::ConnectToLoopback(wire::Address::Parse(address).value().port);
  }
  static std::vector<FileDescriptor> ConnectMany(const std::string& address, size_t count) {
    std::vector<FileDescriptor> sockets;
    while (sockets.size() < count) sockets.push_back(Connect(address));
    return sockets;
  }

  // Changes a soft limit of the running daemon.
  void SetLimit(const std::string& resource, int64_t value, const Words& user = {}) {
    ASSERT_THAT(RunToEnd(Joined(user, {"prlimit", absl::StrCat("--pid=", pid()),
                                       absl::StrCat("--", resource, "=", value, ":")})),
                Pair(0, ""));
  }

  // Opens sessions, each on a connection of its own, until one is refused. Gives that error.
  absl::Status OpenSessionsUntilRefused(const std::string& token = "") {
    while (sessions_.size() < 500) {
      RawCall& call = sessions_.emplace_back(address(), "Session", "", token);
      call.Send(FromText<v1::SessionRequest>("hello { protocol_version: 1 }"));
      TD_RETURN_IF_ERROR(call.Receive<v1::SessionReply>().status());
    }
    return {};
  }

  static void ExpectServed(RawSession& session, int sequence) {
    session.Send(
        absl::StrFormat("sequence: %d requests { id: %d list_devices {} }", sequence, sequence));
    EXPECT_OK(session.ReplyTo(sequence));
  }

  static void ExpectMetricsAt(const std::string& address) {
    const FileDescriptor socket = Connect(address);
    wire::SendAll(socket.get(), wire::AsBytes("GET /metrics HTTP/1.0\r\n\r\n"));
    std::string start(15, '\0');
    recv(socket.get(), start.data(), start.size(), MSG_WAITALL);
    EXPECT_EQ(start, "HTTP/1.1 200 OK");
  }

  int64_t Threads() const { return harness::ProcessStatistic(pid(), "Threads"); }

  std::deque<RawCall> sessions_;
};

TEST_F(ExhaustionTest, AFloodOfSilentConnectionsKeepsNobodyOut) {
  Start({"prlimit", "--nofile=128"}, Joined(TenantFlags(), {"--health-listen", "127.0.0.1:0"}));
  const std::string health = daemon_->ReadAddress();
  RawSession earlier(address(), "", "ada-token");
  const auto flood = ConnectMany(address(), 300);
  const auto probes = ConnectMany(health, 300);
  EXPECT_TRUE(Eventually([&] {
    return std::ranges::count_if(flood, IsClosed) + std::ranges::count_if(probes, IsClosed) >=
           600 - 128 / 8;
  }));
  EXPECT_EQ(Compute(1, As("bob")), Printed(1));
  EXPECT_THAT(harness::RunTensord({"health", health}), Pair(0, ""));
  ExpectServed(earlier, 1);
}

TEST_F(ExhaustionTest, AFloodDisplacesOnlyItsOwnUsersConnections) {
  SKIP_UNLESS_USERS_CAN_BE_SWITCHED();
  Start({"prlimit", "--nofile=128"});
  FileDescriptor of_another;
  std::jthread([&] {
    setfsuid(SpareUser(0));  // It changes only this thread, and decides who owns a new socket.
    of_another = Connect(address());
  });
  const auto flood = ConnectMany(address(), 100);
  EXPECT_EQ(Compute(1), Printed(1));
  EXPECT_TRUE(IsClosed(flood.front()));
  EXPECT_FALSE(IsClosed(of_another));
}

TEST_F(ExhaustionTest, ItAcceptsAgainAfterItWasOutOfDescriptors) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs a pipe to check an object's type, and reports a fault without one";
#endif
  Start({"prlimit", "--nofile=256"}, {"--metrics-listen", "127.0.0.1:0"});
  const std::string metrics = daemon_->ReadAddress();
  RawSession earlier(address());
  SetLimit("nofile", 8);
  const FileDescriptor waiting = Connect(address());
  const FileDescriptor scraper = Connect(metrics);
  EXPECT_FALSE(wire::WaitUntilReadable(waiting.get(), std::chrono::milliseconds(300)));
  ExpectServed(earlier, 1);
  SetLimit("nofile", 256);
  EXPECT_TRUE(wire::WaitUntilReadable(waiting.get(), std::chrono::seconds(30)));
  EXPECT_EQ(Compute(1), Printed(1));
  ExpectMetricsAt(metrics);
}

TEST_F(ExhaustionTest, ATenantLeavesConnectionsForOthers) {
  Start({"prlimit", "--nofile=128"}, TenantFlags());
  EXPECT_THAT(OpenSessionsUntilRefused("ada-token"),
              StatusIs(absl::StatusCode::kUnavailable,
                       HasSubstr("'ada' has reached its share of max-connections: it has 32")));
  EXPECT_EQ(Compute(1, As("bob")), Printed(1));
  sessions_.clear();
  EXPECT_TRUE(Eventually([&] { return Compute(2, As("ada")) == Printed(2); }));
}

TEST_F(ExhaustionTest, ClosedConnectionsDoNotCount) {
  Start({}, {"--max-connections", "4"});
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(Eventually([&] { return Tensorctl({}, {"devices"}).first == 0; }));
  }
}

TEST_F(ExhaustionTest, ACallerWithoutATokenCannotFillMemory) {
  Start({}, TenantFlags());
  const FileDescriptor socket = Connect(address());
  // A health check whose request claims 200 MiB, which gRPC would collect before looking at it.
  ASSERT_TRUE(wire::SendAll(
      socket.get(), wire::AsBytes(Greeting() + CallHeaders(1, "/grpc.health.v1.Health/Check") +
                                  Frame(0, 0, 1, std::string("\0\x0c\x80\0\0", 5)))));
  const std::string data = Frame(0, 0, 1, std::string(16 << 10, 'x'));
  for (int i = 0; i < 40; ++i) {
    ASSERT_TRUE(wire::SendAll(socket.get(), wire::AsBytes(data)));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // For its window to be reopened.
  }
  ASSERT_FALSE(IsClosed(socket));
  for (int i = 0; i < 40; ++i) {
    wire::SendAll(socket.get(), wire::AsBytes(data));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_TRUE(Eventually([&] { return IsClosed(socket); }, std::chrono::seconds(8)));
}

TEST_F(ExhaustionTest, CallersCannotFillTheLog) {
  const std::string log = folder_.PathOf("log");
  Start({"sh", "-c", R"(exec "$@" 2>"$0")", log}, TenantFlags());
  std::string calls = Greeting();
  for (int stream = 1; stream < 200; stream += 2) {
    calls += CallHeaders(stream, "/tensord.v1.Tensord/Compile", "gzip");
  }
  const FileDescriptor socket = Connect(address());
  ASSERT_TRUE(wire::SendAll(socket.get(), wire::AsBytes(calls)));
  std::string received;
  ASSERT_TRUE(Eventually([&] { return CountResets(socket, received) == 100; }));
  Stop();
  EXPECT_THAT(RunToEnd({"grep", "-c", "gRPC: ", log}), Pair(0, "10\n"));
  EXPECT_THAT(ReadWholeFile(log).value(), HasSubstr("more of this kind are left out"));
}

TEST_F(ExhaustionTest, ACompressedMessageIsNotInflated) {
  Start({}, TenantFlags());
  const std::string packed = RunToEnd({"sh", "-c", "head -c 200M /dev/zero | gzip -9"}).second;
  const uint32_t size = htonl(packed.size());
  const std::string message = '\1' + std::string(reinterpret_cast<const char*>(&size), 4) + packed;
  const int64_t before_kib = harness::ProcessStatistic(pid(), "VmHWM");
  const FileDescriptor socket = Connect(address());
  std::string frames = Greeting() + CallHeaders(1, "/grpc.health.v1.Health/Check", "gzip");
  for (size_t sent = 0; sent < message.size(); sent += 16 << 10) {
    frames += Frame(0, 0, 1, message.substr(sent, 16 << 10));
  }
  wire::SendAll(socket.get(), wire::AsBytes(frames + Frame(0, /*END_STREAM*/ 1, 1, "")));
  std::string received;
  EXPECT_TRUE(Eventually([&] {
    char block[4096];
    received.append(block,
                    std::max<ssize_t>(0, recv(socket.get(), block, sizeof(block), MSG_DONTWAIT)));
    return received.find("grpc-message") != std::string::npos;
  }));
  EXPECT_THAT(received, HasSubstr("disabled"));
  EXPECT_LT(harness::ProcessStatistic(pid(), "VmHWM") - before_kib, 100 << 10);
}

TEST_F(ExhaustionTest, ReflectionCannotTakeAllThreads) {
  Start();
  ASSERT_EQ(Compute(1), Printed(1));
  const int64_t before = Threads();
  std::string calls = Greeting();
  for (int stream = 1; stream < 200; stream += 2) {
    calls += CallHeaders(stream, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo");
  }
  const auto sockets = ConnectMany(address(), 3);
  for (const FileDescriptor& socket : sockets) wire::SendAll(socket.get(), wire::AsBytes(calls));
  EXPECT_TRUE(Eventually([&] { return Threads() > before + 50; }));
  EXPECT_EQ(Compute(2), Printed(2));
  EXPECT_TRUE(Eventually([&] { return Threads() < before + 80; }, std::chrono::seconds(8)));
}

TEST_F(ExhaustionTest, HealthWatchesAndCallsOnOneConnectionAreLimited) {
  std::string watches = Greeting();
  for (int stream = 1; stream < 32; stream += 2) {
    watches += CallHeaders(stream, "/grpc.health.v1.Health/Watch") +
               Frame(/*DATA*/ 0, /*END_STREAM*/ 1, stream, std::string(5, '\0'));
  }
  for (const bool on_probe_port : {false, true}) {
    Start({}, Joined(TenantFlags(), {"--health-listen", "127.0.0.1:0"}));
    const std::string health = daemon_->ReadAddress();
    const auto sockets = ConnectMany(on_probe_port ? health : address(), 10);
    for (const FileDescriptor& socket : sockets)
      wire::SendAll(socket.get(), wire::AsBytes(watches));
    std::vector<std::string> received(sockets.size());
    EXPECT_TRUE(Eventually([&] {
      int refused = 0;
      for (size_t i = 0; i < sockets.size(); ++i) refused += CountResets(sockets[i], received[i]);
      return refused == 160 - 64;
    }));
    const std::string max_streams{0, 3, 0, 0, 0, static_cast<char>(on_probe_port ? 16 : 128)};
    EXPECT_THAT(received[0], HasSubstr(max_streams));
    EXPECT_EQ(Compute(1, As("bob")), Printed(1));
    EXPECT_THAT(harness::RunTensord({"health", health}), Pair(0, ""));
    Stop();
  }
}

TEST_F(ExhaustionTest, ATenantLeavesThreadsForOthers) {
  SKIP_UNLESS_USERS_CAN_BE_SWITCHED();
  Start(Joined({"prlimit", "--nproc=300"}, AsUser(SpareUser(0))));
  EXPECT_THAT(OpenSessionsUntilRefused(),
              StatusIs(absl::StatusCode::kUnavailable, HasSubstr("calls in progress: it has 50")));
  EXPECT_EQ(Compute(1, AsUser(SpareUser(1))), Printed(1));
}

TEST_F(ExhaustionTest, ItOutlivesHavingNoThreadToStart) {
  SKIP_UNLESS_USERS_CAN_BE_SWITCHED();
  const Words user = AsUser(SpareUser(0));
  // gRPC loses the arguments of a thread that it cannot start.
  Start(Joined({"env", "ASAN_OPTIONS=detect_leaks=0", "prlimit", "--nproc=300"}, user),
        {"--metrics-listen", "127.0.0.1:0"});
  const std::string metrics = daemon_->ReadAddress();
  RawSession earlier(address());
  // Each further thread lets a compile fail at a later step.
  const int64_t in_use = Threads();
  int value = 0;
  for (const int64_t room : {0, 1, 2, 3, 4, 5, 6, 7, 8}) {
    SetLimit("nproc", room == 0 ? 1 : in_use + room, user);
    const std::string outcome = Compute(++value);
    EXPECT_THAT(outcome, testing::AnyOf(Printed(value), HasSubstr("hread"))) << room;
    EXPECT_TRUE(room > 0 || outcome != Printed(value));
    ExpectServed(earlier, value);
    ExpectMetricsAt(metrics);
  }
  SetLimit("nproc", 300, user);
  EXPECT_EQ(Compute(100), Printed(100));
}

TEST_F(ExhaustionTest, ItSaysWhatItLacksToStart) {
  SKIP_UNLESS_USERS_CAN_BE_SWITCHED();
  const Words daemon = {BuiltProgram("tensord"), "--backends",       "cpu",        "--listen",
                        "127.0.0.1:0",           "--metrics-listen", "127.0.0.1:0"};
  EXPECT_THAT(RunToEnd(Joined({"prlimit", "--nofile=20"}, daemon)),
              Pair(1, HasSubstr("ulimit -n")));
  for (int threads = 1; threads < 20; ++threads) {
    const Words limited =
        Joined({"prlimit", absl::StrCat("--nproc=", threads)}, AsUser(SpareUser(0)));
    EXPECT_THAT(RunToEnd(Joined(limited, daemon)), Pair(1, HasSubstr("ulimit -u"))) << threads;
  }
}

TEST_F(ExhaustionTest, ALimitOnFileSizesCostsOnlyTheCacheAndSharedMemory) {
  const Words flags = {"--cache-dir", folder_.PathOf("cache")};
  Start({"prlimit", "--fsize=100"}, flags, {"unix:" + socket_path()});
  EXPECT_EQ(Compute(1), Printed(1));
  EXPECT_THAT(folder_.List("cache"), testing::IsEmpty());
  const RawSession session(address());
  const FileDescriptor socket = wire::ConnectUnix(wire::SharedMemorySocket(socket_path())).value();
  wire::SendAll(socket.get(), wire::AsBytes(session.name() + "\n"));
  EXPECT_FALSE(wire::ReceiveDescriptor(socket.get()).valid());

  Start({}, flags);
  EXPECT_EQ(Compute(1), Printed(1));
  const std::string entry = folder_.PathOf("cache/" + folder_.List("cache").at(0));
  EXPECT_EQ(std::filesystem::status(entry).permissions(), std::filesystem::perms(0600));
}

TEST_F(ExhaustionTest, AFullDiskCostsOnlyTheCache) {
  const Words on_tiny_disk = {"unshare",
                              "--mount",
                              "--map-root-user",
                              "sh",
                              "-c",
                              R"(mount -t tmpfs -o size=4k none "$0" && exec "$@")",
                              folder_.PathOf("cache")};
  std::filesystem::create_directory(on_tiny_disk.back());
  if (RunToEnd(Joined(on_tiny_disk, {"true"})).first != 0) {
    GTEST_SKIP() << "this system allows no user namespace";
  }
  Start(on_tiny_disk, {"--cache-dir", on_tiny_disk.back()});
  for (const int value : {1, 2, 3}) EXPECT_EQ(Compute(value), Printed(value));
  const std::filesystem::directory_iterator entries(
      absl::StrCat("/proc/", pid(), "/root", on_tiny_disk.back()));
  EXPECT_LE(std::distance(entries, {}), 1);
}

TEST_F(ExhaustionTest, AFloodOfSlowCompilesHoldsUpNoOtherTenant) {
  Start({}, Joined(TenantFlags(), {"--compile-workers", "2"}));
  const std::string slow = harness::SlowToCompile();
  for (int i = 0; i < 6; ++i) {
    v1::CompileRequest request;
    request.set_hlo_text(absl::StrCat("HloModule slow", i, "\n", slow));
    request.mutable_options()->set_fusion(false);
    sessions_.emplace_back(address(), "Compile", "", "ada-token").Send(request);
    sessions_.back().FinishWrites();
  }
  EXPECT_EQ(Compute(1, As("bob")), Printed(1));
  for (RawCall& call : sessions_) {
    EXPECT_THAT(call.Receive<v1::CompileReply>(std::chrono::milliseconds(5)),
                StatusIs(absl::StatusCode::kDeadlineExceeded));
  }
}

}  // namespace
}  // namespace tensord
