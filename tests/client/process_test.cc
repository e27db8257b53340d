// What needs real processes and sockets: deaths, restarts, forks, addresses and several servers.
#include <absl/strings/str_cat.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <thread>

#include "tests/client/fixture.h"

namespace tensord {
namespace {

using harness::ChildProcess;
using harness::DaemonProcess;

std::unique_ptr<DaemonProcess> StartDaemon(std::vector<std::string> flags = {},
                                           const std::string& listen = "127.0.0.1:0") {
  flags.insert(flags.end(), {"--backends", "cpu", "--cpu-threads", "1"});
  return Must(DaemonProcess::Start(flags, {listen}));
}

Client ConnectTo(const std::string& address) {
  return Must(Client::Connect({.address = address, .device = "cpu:0"}));
}

std::vector<std::string> Guest(const std::string& address, const std::string& behaviour) {
  return {BuiltProgram("guest_client"), address, behaviour};
}

int64_t UsedBytes(const Client& client) { return Must(client.ListDevices())[0].memory_used_bytes; }

// The daemon's own threads and those that serve calls, without gRPC's bounded internal pools.
int64_t WorkingThreads(pid_t pid) {
  int64_t count = 0;
  for (const auto& task :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", pid, "/task"))) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name == "tensord" || name.starts_with("grpcpp_sync")) ++count;
  }
  return count;
}

TEST(Connect, ARefusalNamesTheAddressAndHowToStartADaemon) {
  const ScratchFolder folder;
  const std::string closed_port = harness::LoopbackListener().address();
  for (const std::string& address : {closed_port, "unix:" + folder.PathOf("absent")}) {
    EXPECT_THAT(Client::Connect({.address = address}),
                StatusIs(StatusCode::kUnavailable, HasSubstr("`tensord --listen " + address)));
  }
}

TEST(Connect, ASilentServerTimesOut) {
  const harness::LoopbackListener silent;
  EXPECT_THAT(Client::Connect(
                  {.address = silent.address(), .connect_timeout = std::chrono::milliseconds(100)}),
              StatusIs(StatusCode::kUnavailable, HasSubstr("no answer within 100ms")));
  EXPECT_THAT(Client::Connect({.address = silent.address()},
                              CallOptions::Timeout(std::chrono::milliseconds(100))),
              StatusIs(StatusCode::kDeadlineExceeded));
}

TEST(Connect, TheEnvironmentPicksTheServerAndDeviceButNoProxy) {
  const auto daemon = StartDaemon({"--cpu-devices", "2"});
  const std::string dead_proxy = "http://" + harness::LoopbackListener().address();
  const ScopedVariable address("TENSORD_ADDRESS", daemon->address());
  const ScopedVariable device("TENSORD_DEVICE", "cpu:1");
  const ScopedVariable proxy("grpc_proxy", dead_proxy);
  const ScopedVariable exceptions("no_grpc_proxy", "invalid");
  EXPECT_EQ(UploadInts(Must(Client::Connect()), {1}).device(), "cpu:1");
  EXPECT_EQ(Must(Client::Connect({.device = "cpu:0"})).default_device(), "cpu:0");
  EXPECT_THAT(Client::Connect({.use_proxy = true}), StatusIs(StatusCode::kUnavailable));
}

TEST(Connect, TheEnvironmentAsksForALease) {
  const auto daemon = StartDaemon();
  harness::Relay relay(daemon->address());
  const ScopedVariable lease("TENSORD_LEASE", "150ms");
  const Client client = ConnectTo(relay.address());
  relay.SetReachable(false);
  EXPECT_THAT(client.Synchronize().message(), HasSubstr("lease of 150ms"));
  const ScopedVariable no_unit("TENSORD_LEASE", "8");
  EXPECT_THAT(Client::Connect({.address = daemon->address()}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("TENSORD_LEASE")));
}

TEST(LocalDaemon, EndsWithItsClient) {
  const ScratchFolder folder;
  const ScopedVariable temporary("TMPDIR", folder.path());
  EXPECT_THAT(IntsOf(UploadInts(ConnectTo("local"), {8})), ElementsAre(8));
  EXPECT_TRUE(folder.List().empty());

  ChildProcess guest(Guest("local", "hold"));
  ASSERT_EQ(guest.ReadLine(), "ready");
  EXPECT_EQ(folder.List().size(), 1);
  guest.Finish(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return folder.List().empty(); }));
}

TEST(LocalDaemon, SaysHowToGetOne) {
  const ScopedVariable program("TENSORD_DAEMON", "/nowhere/tensord");
  EXPECT_THAT(Client::Connect({.address = "local"}),
              StatusIs(StatusCode::kUnavailable,
                       AllOf(HasSubstr("/nowhere/tensord"), HasSubstr("./dev build"))));
}

TEST(LostDaemon, ADeathFailsCallsThatAreWaiting) {
  const auto daemon = StartDaemon();
  const Client client = ConnectTo(daemon->address());
  const Event looping =
      RunOnce(Must(client.Compile(harness::kEndlessLoop)), {UploadInts(client, {0})}).Ready();
  daemon->process().Finish(SIGKILL);
  const auto exited = StatusIs(StatusCode::kUnavailable,
                               AllOf(HasSubstr(daemon->address()), HasSubstr("has exited")));
  const Literal large = Pattern(Bytes(8 * kMiB));
  EXPECT_THAT(client.Upload({large.shape(), large.bytes()}), exited);
  EXPECT_THAT(looping.Wait(), exited);
  EXPECT_THAT(client.Synchronize(), exited);
}

TEST(LostDaemon, ARestartIsToldApart) {
  auto daemon = StartDaemon();
  const std::string address = daemon->address();
  const Tensor x = UploadInts(ConnectTo(address), {1});
  ASSERT_OK(x.Wait());
  daemon = nullptr;
  daemon = StartDaemon({}, address);
  EXPECT_TRUE(Eventually([&] { return x.Wait().code() != StatusCode::kUnavailable; }));
  EXPECT_THAT(x.Download(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("restarted")));
}

TEST(LostDaemon, AStoppedOneHangsNeitherADeadlineNorAClose) {
  const ScratchFolder folder;
  const auto daemon = StartDaemon({}, "unix:" + folder.PathOf("socket"));
  const Client client = ConnectTo(daemon->address());
  const Literal large = Pattern(Bytes(32 * kMiB));
  kill(daemon->process().pid(), SIGSTOP);
  const Tensor x = UploadInts(client, {1});
  for (int i = 0; i < 100; ++i) UploadInts(client, std::vector<int32_t>(8000));
  const CallOptions soon = CallOptions::Timeout(std::chrono::milliseconds(200));
  EXPECT_THAT(client.Upload({large.shape(), large.bytes()}, "", soon),
              StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(x.Download(soon), StatusIs(StatusCode::kDeadlineExceeded));
  client.Close();
  kill(daemon->process().pid(), SIGCONT);
}

TEST(StalledLink, IsReplacedInTheMiddleOfATransfer) {
  const auto daemon = StartDaemon();
  harness::Relay relay(daemon->address());
  const Client client = Must(Client::Connect({.address = relay.address(),
                                              .device = "cpu:0",
                                              .stall_timeout = std::chrono::milliseconds(600)}));
  const Literal sent = Pattern(Bytes(24 * kMiB));
  ASSERT_OK(Must(client.Upload(sent)).Download());
  const Tensor tensor = Must(client.Upload(sent));
  relay.Stall();
  EXPECT_TRUE(Must(tensor.Download()) == sent);
}

TEST(StalledLink, DoesNotKeepBorrowedMemoryPastADeadline) {
  const auto daemon = StartDaemon();
  harness::Relay relay(daemon->address());
  const Client client = Must(Client::Connect(
      {.address = relay.address(), .device = "cpu:0", .stall_timeout = std::chrono::hours(1)}));
  const Literal large = Pattern(Bytes(64 * kMiB));
  ASSERT_OK(client.Upload({large.shape(), large.bytes()}));  // Opens the windows wide.
  relay.Stall();
  EXPECT_THAT(client.Upload({large.shape(), large.bytes()}, "",
                            CallOptions::Timeout(std::chrono::milliseconds(300))),
              StatusIs(StatusCode::kDeadlineExceeded));
  relay.Cut();
}

TEST(StalledLink, FrequentPingsDoNotOffendTheDaemon) {
  const auto daemon = StartDaemon();
  harness::Relay relay(daemon->address());
  const Client client = Must(Client::Connect({.address = relay.address(),
                                              .device = "cpu:0",
                                              .stall_timeout = std::chrono::milliseconds(500)}));
  const Tensor x = UploadInts(client, {1});
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  EXPECT_THAT(IntsOf(x), ElementsAre(1));
  EXPECT_EQ(relay.connections_made(), 1);
}

TEST(Guests, KilledOnesLeaveNoMemoryOrThreadsBehind) {
  const ScratchFolder folder;
  const auto daemon =
      Must(DaemonProcess::Start({"--backends", "cpu", "--session-lease", "300ms"},
                                {"127.0.0.1:0", "unix:" + folder.PathOf("socket")}));
  const Client watcher = ConnectTo(daemon->address());
  const auto threads = [&] { return WorkingThreads(daemon->process().pid()); };
  const int64_t bytes_before = UsedBytes(watcher);
  const int64_t threads_before = threads();
  std::list<ChildProcess> guests;
  for (int i = 0; i < 20; ++i) {
    guests.emplace_back(Guest(daemon->address(i % 2), i >= 14 ? "upload" : "hold"));
    ASSERT_EQ(guests.back().ReadLine(), "ready");
  }
  EXPECT_GE(UsedBytes(watcher), bytes_before + 20 * 8 * kMiB);
  EXPECT_GE(threads(), threads_before + 40);
  guests.clear();
  EXPECT_TRUE(Eventually([&] { return UsedBytes(watcher) == bytes_before; }));
  // gRPC keeps one or two threads waiting for the next call.
  EXPECT_TRUE(Eventually([&] { return threads() <= threads_before + 2; })) << threads();
}

TEST(Guests, ExitingInTheMiddleOfATransferIsCleanAndFreesAtOnce) {
  const auto daemon = StartDaemon({"--session-lease", "1h"});
  const Client watcher = ConnectTo(daemon->address());
  const int64_t before = UsedBytes(watcher);
  ChildProcess guest(Guest(daemon->address(), "return"));
  EXPECT_EQ(guest.Finish(), 0);
  EXPECT_TRUE(Eventually([&] { return UsedBytes(watcher) == before; }));
  ChildProcess hasty(Guest(daemon->address(), "exit"));
  EXPECT_EQ(hasty.Finish(), 0);
  EXPECT_TRUE(Eventually([&] { return UsedBytes(watcher) == before; }));
}

TEST(Guests, AForkedChildGetsAnErrorAndTheParentGoesOn) {
  const ScopedVariable child_leaves_all_to_its_parent("ASAN_OPTIONS", "detect_leaks=0");
  const auto daemon = StartDaemon();
  for (const std::string& address : {daemon->address(), std::string("local")}) {
    ChildProcess guest(Guest(address, "fork"));
    ASSERT_EQ(guest.ReadLine(), "ready");
    EXPECT_THAT(guest.ReadLine(), AllOf(HasSubstr("FAILED_PRECONDITION"), HasSubstr("forked")));
    EXPECT_THAT(guest.ReadLine(), HasSubstr("forked"));
    EXPECT_EQ(guest.ReadLine(), "child 0, parent OK");
    EXPECT_EQ(guest.Finish(), 0);
  }
}

TEST(Guests, AKilledOneIsMissedAlthoughItsForkedChildLivesOn) {
  const ScratchFolder folder;
  const auto daemon = Must(DaemonProcess::Start(
      {"--backends", "cpu"}, {"127.0.0.1:0", "unix:" + folder.PathOf("socket")}));
  const Client watcher = ConnectTo(daemon->address());
  const auto connected = [&] {
    return std::ranges::count(Must(ListSessions(watcher)).at(0).sessions, true,
                              &SessionUsage::connected);
  };
  for (const size_t address : {0, 1}) {
    ChildProcess guest(Guest(daemon->address(address), "parent"));
    ASSERT_EQ(guest.ReadLine(), "ready");
    ASSERT_EQ(guest.ReadLine(), "forked");
    EXPECT_EQ(connected(), 2);
    kill(guest.pid(), SIGKILL);
    // Unanswered pings would give it away too, but after 20 s at the least.
    EXPECT_TRUE(Eventually([&] { return connected() == 1; }, std::chrono::seconds(15)));
  }
}

TEST(Guests, AForkedChildDoesNotKeepALocalDaemonAlive) {
  const ScratchFolder folder;
  const ScopedVariable temporary("TMPDIR", folder.path());
  ChildProcess guest(Guest("local", "parent"));
  ASSERT_EQ(guest.ReadLine(), "ready");
  ASSERT_EQ(guest.ReadLine(), "forked");
  EXPECT_EQ(folder.List().size(), 1);
  kill(guest.pid(), SIGKILL);
  EXPECT_TRUE(Eventually([&] { return folder.List().empty(); }));
}

TEST(Guests, AForkedChildKeepsTheProgramsOwnSockets) {
  const auto daemon = StartDaemon();
  for (const std::string& address : {daemon->address(), std::string("local")}) {
    ChildProcess guest(Guest(address, "reuse"));
    ASSERT_EQ(guest.ReadLine(), "ready");
    EXPECT_EQ(guest.ReadLine(), "lost 0");
    EXPECT_EQ(guest.Finish(), 0);
  }
}

std::vector<std::string> NamesOf(const std::vector<DeviceInfo>& devices) {
  std::vector<std::string> names;
  for (const DeviceInfo& device : devices) names.push_back(device.name);
  return names;
}

TEST(SeveralServers, ALargeTensorPassesBetweenThemInParts) {
  const auto first = StartDaemon();
  const auto second = StartDaemon({"--device-memory", "128MiB"});
  const Client client = ConnectTo(first->address() + "," + second->address());
  const Literal sent = Pattern(Shape(ElementType::kS32, {5001, 4999}, Layout{{0, 1}}));
  Tensor here = Must(client.Upload(sent));
  const Tensor there = Must(here.CopyTo("cpu:1"));
  EXPECT_TRUE(Must(there.Download(sent.shape().layout())) == sent);
  EXPECT_THAT(here.CopyTo("cpu:1"), StatusIs(StatusCode::kResourceExhausted));
  here = {};
  EXPECT_TRUE(Eventually([&] { return UsedBytes(client) == 0; }));
}

TEST(SeveralServers, LosingOneFailsOnlyItsOwnTensors) {
  const auto first = StartDaemon({"--cpu-devices", "2", "--session-lease", "200ms"});
  const auto second = StartDaemon();
  const Client client = ConnectTo(first->address() + ", " + second->address());
  EXPECT_THAT(NamesOf(client.devices()), ElementsAre("cpu:0", "cpu:1", "cpu:2"));
  EXPECT_EQ(client.devices()[2].server, second->address());

  const Tensor here = UploadInts(client, {1}, "cpu:1");
  const Tensor there = Must(here.CopyTo("cpu:2"));
  const Executable increment = Must(client.Compile(harness::Increment(), {}, "cpu:2"));
  EXPECT_THAT(client.Publish("split", {{"a", here}, {"b", there}}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("one server")));
  ASSERT_OK(client.Publish("moving", {{"a", here}}));
  ASSERT_OK(client.Publish("moving", {{"a", there}}));
  EXPECT_EQ(Must(client.Lookup("moving")).at("a").device(), "cpu:2");

  first->process().Finish(SIGKILL);
  EXPECT_THAT(here.Download(), StatusIs(StatusCode::kUnavailable, HasSubstr(first->address())));
  EXPECT_THAT(IntsOf(RunOnce(increment, {there})), ElementsAre(2));
  EXPECT_THAT(NamesOf(Must(client.ListDevices())), ElementsAre("cpu:2"));
  EXPECT_EQ(Must(client.ListPublished()).size(), 1);
}

}  // namespace
}  // namespace tensord
