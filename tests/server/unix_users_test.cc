// Without a tenants file, each Unix user is a tenant of their own.
#include <sys/socket.h>
#include <sys/syscall.h>

#include <thread>

#include "proto/wire/posix.h"
#include "server/daemon/socket_owner.h"
#include "tests/server/harness/loopback.h"
#include "tests/server/harness/tenants.h"
#include "tests/server/shared_daemon.h"
#include "tests/support/older_kernel.h"

namespace tensord {
namespace {

using testing::_;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

// Runs `body` on a thread of its own, for which the kernel lacks the facility.
void WithoutFacility(KernelFacility facility, const std::function<void()>& body) {
  std::jthread([&] {
    ASSERT_TRUE(HideFacility(facility));
    body();
  });
}

class UnixUsersTest : public SharedDaemonTest {
 protected:
  void SetUp() override { SKIP_UNLESS_USERS_CAN_BE_SWITCHED(); }

  // Publishes a u8[] under the name "model".
  void Publish(const Words& user, char value) {
    const std::string header = R"({"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
    std::string size(8, '\0');
    size[0] = static_cast<char>(header.size());
    const std::string file = folder_.Write("w.safetensors", size + header + value);
    EXPECT_THAT(Tensorctl(user, {"put", "model", file}), Pair(0, _));
  }

  void ExpectNamesKeptApart() {
    Publish(ada_, 42);
    EXPECT_THAT(Tensorctl(bob_, {"ls"}), Pair(0, Not(HasSubstr("model"))));
    EXPECT_THAT(Tensorctl(bob_, {"get", "model"}), Pair(1, HasSubstr("NOT_FOUND")));
    EXPECT_THAT(Tensorctl(bob_, {"rm", "model"}), Pair(1, HasSubstr("NOT_FOUND")));
    EXPECT_THAT(Tensorctl(root_, {"get", "model"}), Pair(1, HasSubstr("NOT_FOUND")));
    Publish(bob_, 7);
    EXPECT_THAT(Tensorctl(ada_, {"get", "model"}), Pair(0, "w: u8[]\n42\n"));
    EXPECT_THAT(Tensorctl(bob_, {"get", "model"}), Pair(0, "w: u8[]\n7\n"));
  }

  void StartOnOpenSocket(const Words& launcher = {}, const Words& flags = {}) {
    Start(launcher, Joined({"--socket-mode", "666"}, flags), {"unix:" + socket_path()});
  }

  // Asks the socket beside the daemon's for the session's memory.
  bool GetsSharedMemory(uid_t user, const std::string& session) {
    FileDescriptor socket;
    std::jthread([&] {
      // Unlike the C library's function, the system call changes only this thread.
      ASSERT_EQ(syscall(SYS_setresuid, -1, user, -1), 0);
      socket = wire::ConnectUnix(wire::SharedMemorySocket(socket_path())).value();
    });
    wire::SendAll(socket.get(), wire::AsBytes(session + "\n"));
    return wire::ReceiveDescriptor(socket.get()).valid();
  }

  const Words root_;
  const Words ada_ = AsUser(SpareUser(0));
  const Words bob_ = AsUser(SpareUser(1));
};

TEST_F(UnixUsersTest, AreKeptApartOnLoopback) {
  Start();
  ExpectNamesKeptApart();
}

TEST_F(UnixUsersTest, AreKeptApartOnIpv6Loopback) {
  if (ReadWholeFile("/proc/net/if_inet6").value_or("").find(" lo") == std::string::npos) {
    GTEST_SKIP() << "this system has no IPv6";
  }
  Start({}, {}, {"[::1]:0"});
  ExpectNamesKeptApart();
}

TEST_F(UnixUsersTest, AreKeptApartOnASocketThatAllMayUse) {
  StartOnOpenSocket();
  ExpectNamesKeptApart();
}

TEST_F(UnixUsersTest, AreKeptApartWithoutSockDiag) {
  WithoutFacility(KernelFacility::kNetlink, [&] {
    Start();
    ExpectNamesKeptApart();
    Stop();
  });
}

TEST_F(UnixUsersTest, AreKeptApartUnderTlsWithoutTenants) {
  const std::string secrets = folder_.PathOf("secrets");
  ASSERT_THAT(harness::RunTensord({"init", "--secrets-dir", secrets, "--profile", "-"}),
              Pair(0, _));
  Start({}, {"--tls-cert", secrets + "/server.crt", "--tls-key", secrets + "/server.key"},
        {"localhost:0"});
  setenv("TENSORD_CA_FILE", (secrets + "/ca.crt").c_str(), 1);
  ExpectNamesKeptApart();
  unsetenv("TENSORD_CA_FILE");
}

TEST_F(UnixUsersTest, OnlyRootAndTheDaemonsUserAdminister) {
  const Words owner = AsUser(SpareUser(2));
  Start(owner);
  const RawSession first(address());
  EXPECT_THAT(Tensorctl(ada_, {"top"}), Pair(0, AllOf(HasSubstr(absl::StrCat("uid-", SpareUser(0))),
                                                      Not(HasSubstr("root")))));
  EXPECT_THAT(Tensorctl(ada_, {"evict", "1"}), Pair(1, HasSubstr("has no session 1")));
  EXPECT_THAT(Tensorctl(owner, {"top"}), Pair(0, HasSubstr("root")));
  EXPECT_THAT(Tensorctl(owner, {"evict", "1"}), Pair(0, ""));
  EXPECT_THAT(Tensorctl(root_, {"top"}), Pair(0, HasSubstr(absl::StrCat("uid-", SpareUser(0)))));
}

TEST_F(UnixUsersTest, ATokenCountsInsteadOnceThereIsATenantsFile) {
  Start({}, {"--tenants",
             folder_.Write("tenants", harness::TenantsFile({harness::TenantEntry("ada")}))});
  EXPECT_THAT(Tensorctl(root_, {"ls"}), Pair(1, HasSubstr("needs a token")));
  const Words token = {"env", "TENSORD_TOKEN=ada-token"};
  Publish(Joined(ada_, token), 42);
  EXPECT_THAT(Tensorctl(Joined(bob_, token), {"get", "model"}), Pair(0, "w: u8[]\n42\n"));
}

TEST_F(UnixUsersTest, ThoseOutsideTheDaemonsNamespaceAreRefusedUnlessItIsInsecure) {
  const Words contained = {"unshare", "--map-root-user"};
  if (harness::RunToEnd(Joined(contained, {"true"})).first != 0) {
    GTEST_SKIP() << "this system allows no user namespace";
  }
  Start(contained);
  EXPECT_THAT(Tensorctl(ada_, {"ls"}),
              Pair(1, AllOf(HasSubstr("UNAUTHENTICATED"), HasSubstr("which Unix user"))));
  EXPECT_EQ(Compute(1), Printed(1));

  Start(contained, {"--insecure"});
  Publish(ada_, 42);
  EXPECT_THAT(Tensorctl(bob_, {"get", "model"}), Pair(0, "w: u8[]\n42\n"));
  EXPECT_THAT(Tensorctl(root_, {"get", "model"}), Pair(1, HasSubstr("NOT_FOUND")));
  EXPECT_THAT(Tensorctl(bob_, {"top"}),
              Pair(0, AllOf(HasSubstr("default"), Not(HasSubstr("root")))));
}

TEST_F(UnixUsersTest, WithoutPeerCredentialsOnlyAPrivateSocketServes) {
  WithoutFacility(KernelFacility::kPeerCredentials, [&] {
    Start({}, {}, {"unix:" + socket_path()});
    EXPECT_EQ(Compute(1), Printed(1));
    StartOnOpenSocket();
    EXPECT_THAT(Compute(1, ada_), HasSubstr("which Unix user"));
    Stop();
  });
}

TEST_F(UnixUsersTest, ASessionsNameGetsNoOtherUserItsSharedMemory) {
  StartOnOpenSocket();
  const RawSession session(address());
  EXPECT_FALSE(GetsSharedMemory(SpareUser(0), session.name()));
  EXPECT_TRUE(GetsSharedMemory(geteuid(), session.name()));
}

TEST_F(UnixUsersTest, SilentClientsKeepNobodyFromSharedMemory) {
  StartOnOpenSocket();
  const RawSession session(address());
  std::vector<FileDescriptor> silent;
  while (silent.size() < 100) {
    silent.push_back(wire::ConnectUnix(wire::SharedMemorySocket(socket_path())).value());
  }
  EXPECT_TRUE(GetsSharedMemory(geteuid(), session.name()));
  EXPECT_FALSE(wire::WaitUntilReadable(silent.back().get(), {}));  // Its time has not run out yet.
}

// The kernel reports root as the owner of a closed socket, so hanging up must identify nobody.
TEST(SocketOwner, IsKnownOnlyWhileTheOtherEndIsOpen) {
  const auto check = [] {
    const harness::LoopbackListener listener;
    std::optional<FileDescriptor> client = harness::ConnectToLoopback(listener.port);
    const FileDescriptor accepted = listener.Accept();
    EXPECT_EQ(server::OwnerOfTcpPeer(accepted.get()).value(), geteuid());
    client.reset();
    EXPECT_EQ(server::OwnerOfTcpPeer(accepted.get()).value(), std::nullopt);
  };
  check();
  WithoutFacility(KernelFacility::kNetlink, check);
}

}  // namespace
}  // namespace tensord
