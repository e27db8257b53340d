// From `tensord init` to a client with a profile, and the guards on the way.
#include <tensord/admin.h>

#include "client/discovery/servers.h"
#include "core/base/file.h"
#include "server/daemon/flags.h"
#include "tests/client/secrets_fixture.h"
#include "tests/server/harness/tenants.h"

namespace tensord {
namespace {

using harness::RunTensord;
using testing::_;
using testing::Not;
using testing::Pair;

using TlsTest = SecretsTest;

TEST_F(TlsTest, AnAddedTenantImportsItsProfileAndWorksUntilItIsRevoked) {
  Init();
  Start();
  const std::string file = folder_.PathOf("ada.profile");
  ASSERT_THAT(Administer({"tenant", "add", "ada", "--memory", "1GiB", "--profile", file,
                          "--address", daemon_->address()}),
              Pair(0, _));
  EXPECT_THAT(Administer({"tenant", "list"}), Pair(0, "admin admin=true\nada memory=1GiB\n"));
  ASSERT_THAT(Tensorctl({"profile", "import", file, "--name", "gpubox"}), Pair(0, _));
  EXPECT_THAT(Tensorctl({"profile", "import", file, "--name", "gpubox"}),
              Pair(1, HasSubstr("--replace")));
  EXPECT_THAT(Tensorctl({"profile", "list"}), Pair(0, HasSubstr(daemon_->address())));
  EXPECT_THAT(Client::Connect({.address = "gpubox"}), StatusIs(StatusCode::kUnauthenticated));
  Reload();
  ASSERT_TRUE(Eventually([] { return Client::Connect({.address = "gpubox"}).ok(); }));

  const Client ada = Must(Client::Connect({.address = "gpubox"}));
  const Literal sent = Pattern(Bytes(9 * kMiB));
  const Tensor held = Must(ada.Upload(sent));
  EXPECT_TRUE(Must(held.Download()) == sent);
  EXPECT_THAT(Tensorctl({"top", "--server", "gpubox"}),
              Pair(0, AllOf(HasSubstr("client_test["), HasSubstr("9.0 MiB"))));
  EXPECT_THAT(Tensorctl({"evict", "99", "--server", "gpubox"}),
              Pair(1, HasSubstr("no session 99")));

  ASSERT_THAT(Administer({"tenant", "revoke", "ada"}), Pair(0, _));
  Reload();
  EXPECT_TRUE(Eventually([&] { return held.Wait().code() == StatusCode::kUnauthenticated; }));
  EXPECT_THAT(Tensorctl({"profile", "remove", "gpubox"}), Pair(0, ""));
  EXPECT_THAT(Client::Connect({.address = "gpubox"}),
              StatusIs(StatusCode::kInvalidArgument,
                       AllOf(HasSubstr("HOST:PORT"), HasSubstr("no profile"))));
}

TEST_F(TlsTest, TheClientChecksTheServer) {
  Init();
  Init({}, "other");
  Start();
  const settings::Profile good = ProfileIn("secrets.profile");
  EXPECT_OK(ConnectWith(good));
  settings::Profile bad = good;
  bad.set_ca(ProfileIn("other.profile").ca());
  EXPECT_THAT(ConnectWith(bad), StatusIs(StatusCode::kUnavailable, HasSubstr("not signed by")));
  EXPECT_THAT(Tensorctl({"devices", "--server", "box"}),
              Pair(1, testing::StartsWith("tensorctl: ")));
  EXPECT_THAT(Client::Connect({.address = "127.0.0.1" + port()}),
              StatusIs(StatusCode::kUnavailable, HasSubstr("tls://")));

  const ScopedVariable token("TENSORD_TOKEN", good.token());
  const ScopedVariable authority("TENSORD_CA_FILE", folder_.PathOf("secrets/ca.crt"));
  EXPECT_OK(Client::Connect({.address = "tls://localhost" + port()}));
  EXPECT_EQ(Must(Client::Connect({.address = "pool:localhost" + port()})).devices().at(0).server,
            "tls://127.0.0.1" + port());
}

TEST_F(TlsTest, APoolIsEveryServerBehindItsName) {
  Init({"--host", "farm.test"});
  Start({"127.0.0.2:0"});
  const auto second = Must(harness::DaemonProcess::Start(
      {"--secrets-dir", folder_.PathOf("secrets"), "--backends", "cpu"}, {"127.0.0.3" + port()}));
  folder_.Write("hosts", "127.0.0.3 farm.test\n127.0.0.2 farm.test\n127.0.0.2 unlisted.test\n");
  const auto list_devices = [&](const std::string& name) {
    settings::Profile profile = ProfileIn("secrets.profile");
    profile.set_address("pool:" + name + port());
    EXPECT_OK(client::SaveProfile("farm", profile));
    // nss_wrapper answers name lookups from the file. The last two settings let sanitizers bear it.
    return harness::RunToEnd({"/usr/bin/env", "LD_PRELOAD=libnss_wrapper.so",
                              "NSS_WRAPPER_HOSTS=" + folder_.PathOf("hosts"),
                              "NSS_WRAPPER_DISABLE_DEEPBIND=1",
                              "ASAN_OPTIONS=verify_asan_link_order=0", BuiltProgram("tensorctl"),
                              "devices", "--server", "farm"});
  };
  EXPECT_THAT(list_devices("farm.test"),
              Pair(0, testing::ContainsRegex("tls://127.0.0.2:.*tls://127.0.0.3:")));
  EXPECT_THAT(list_devices("unlisted.test"), Pair(1, HasSubstr("certificate")));
}

TEST_F(TlsTest, MutualTlsNeedsACertificateOfTheRightAuthority) {
  Init({"--mutual-tls"});
  Init({"--mutual-tls"}, "other");
  Start();
  settings::Profile profile = ProfileIn("secrets.profile");
  EXPECT_OK(ConnectWith(profile));

  settings::Profile stranger = ProfileIn("other.profile");
  stranger.set_ca(profile.ca());
  stranger.set_token(profile.token());
  EXPECT_THAT(ConnectWith(stranger), StatusIs(StatusCode::kUnavailable));
  stranger.clear_certificate();
  stranger.clear_key();
  EXPECT_THAT(ConnectWith(stranger), StatusIs(StatusCode::kUnavailable, HasSubstr("certificate")));

  profile.clear_token();
  EXPECT_THAT(ConnectWith(profile), StatusIs(StatusCode::kUnauthenticated));
  folder_.Write("secrets/tenants.json",
                harness::TenantsFile({R"({"name": "x", "certificate_names": ["admin"]})"}));
  Reload();
  EXPECT_TRUE(Eventually([&] { return ConnectWith(profile).ok(); }));
}

TEST_F(TlsTest, WithoutTenantsAllWhoHaveACertificateShareOne) {
  Init({"--mutual-tls"});
  daemon_ = Must(harness::DaemonProcess::Start(
      {"--backends", "null", "--tls-cert", folder_.PathOf("secrets/server.crt"), "--tls-key",
       folder_.PathOf("secrets/server.key"), "--tls-client-ca",
       folder_.PathOf("secrets/client-ca.crt")}));
  const Client client = Must(ConnectWith(ProfileIn("secrets.profile")));
  EXPECT_EQ(Must(ListSessions(client))[0].tenants.at(0).name, "default");
}

TEST_F(TlsTest, ServesOnIpv6) {
  if (ReadWholeFile("/proc/net/if_inet6").value_or("").find(" lo") == std::string::npos) {
    GTEST_SKIP() << "this system has no IPv6";
  }
  Init();
  Start({"[::1]:0"});
  EXPECT_OK(ConnectWith(ProfileIn("secrets.profile")));
}

TEST_F(TlsTest, ACertificateIsReplacedWhileSessionsGoOnUnlessItIsBroken) {
  Init();
  Start({"127.0.0.1:0", "127.0.0.2:0"});
  const settings::Profile profile = ProfileIn("secrets.profile");
  settings::Profile unlisted = profile;
  unlisted.set_address(daemon_->address(1));
  const Tensor held = UploadInts(Must(ConnectWith(profile)), {7});
  EXPECT_THAT(ConnectWith(unlisted),
              StatusIs(StatusCode::kUnavailable, HasSubstr("certificate lists")));

  ASSERT_THAT(Administer({"renew", "--host", "127.0.0.2"}), Pair(0, _));
  Reload();
  EXPECT_TRUE(Eventually([&] { return ConnectWith(unlisted).ok(); }));
  EXPECT_THAT(IntsOf(held), ElementsAre(7));

  folder_.Write("secrets/server.key", folder_.Read("secrets/ca.key"));
  EXPECT_THAT(RunTensord({"--secrets-dir", folder_.PathOf("secrets"), "--listen", "127.0.0.1:0",
                          "--backends", "null"}),
              Pair(1, HasSubstr("the key is not the certificate's")));
  ASSERT_THAT(Administer({"tenant", "add", "ada", "--profile", folder_.PathOf("ada")}), Pair(0, _));
  Reload();
  EXPECT_TRUE(Eventually([&] { return ConnectWith(ProfileIn("ada")).ok(); }));
}

TEST_F(TlsTest, ABrokenTenantsFileIsNamedAndLetsNobodyIn) {
  using harness::TenantEntry;
  using harness::TenantsFile;
  const std::pair<std::string, const char*> cases[] = {
      {"{", "not JSON"},
      {"{\n\"version\": 1\n\"pasted\": 2\n}", "line 3"},
      {TenantsFile({TenantEntry("ada", R"("quotas": {"sessions": "pasted"})")}),
       "quotas.sessions' has the wrong type"},
      {R"({"tenants": []})", "`version` 1, got none"},
      {R"({"version": 2, "new": 1})", "`version` 1, got 2"},
      {TenantsFile({TenantEntry("ada", R"("quotas": {"memroy": "1GiB"})")}), "memroy"},
      {TenantsFile({TenantEntry("ada", R"("quotas": {"memory": "lots"})")}), "'lots'"},
      {TenantsFile({TenantEntry("ada", R"("quotas": {"compiles": 0})")}), "at least 1"},
      {TenantsFile({TenantEntry("ada"), TenantEntry("ada")}), "has this name"},
      {TenantsFile({R"({"name": "ada", "token_sha256": ["pasted"]})"}), "hexadecimal"},
      {TenantsFile({R"({"name": "ada", "token": "pasted"})"}), "token"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(RunTensord({"--backends", "null", "--listen", "127.0.0.1:0", "--tenants",
                            folder_.Write("tenants", text)}),
                Pair(1, AllOf(HasSubstr(cause), Not(HasSubstr("pasted")))));
  }
}

// These two only read options, and open no socket.
TEST(Exposure, ListeningBeyondLoopbackNeedsEncryptionAndAuthentication) {
  const auto accepted = [](const char* address, std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(), {"tensord", "--listen", address});
    std::vector<char*> words;
    for (std::string& flag : flags) words.push_back(flag.data());
    return server::ParseFlags(static_cast<int>(words.size()), words.data()).index() == 0;
  };
  for (const char* local : {"127.0.0.1:1", "127.8.0.1:1", "[::1]:1", "localhost:1", "unix:s"}) {
    EXPECT_TRUE(accepted(local)) << local;
  }
  for (const char* open : {"0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.example:1"}) {
    EXPECT_FALSE(accepted(open)) << open;
    EXPECT_FALSE(accepted(open, {"--tenants", "t"}));
    EXPECT_FALSE(accepted(open, {"--tls-cert", "c", "--tls-key", "k"}));
    EXPECT_TRUE(accepted(open, {"--tls-cert", "c", "--tls-key", "k", "--tenants", "t"}));
    EXPECT_TRUE(accepted(open, {"--tls-cert", "c", "--tls-key", "k", "--tls-client-ca", "a"}));
    EXPECT_TRUE(accepted(open, {"--secrets-dir", "d"}));
    EXPECT_TRUE(accepted(open, {"--insecure"}));
  }
}

TEST_F(TlsTest, ATokenGoesOnlyToItsOwnServerAndNeverInClearTextOffTheMachine) {
  const auto tokens_for =
      [](const std::string& address) -> absl::StatusOr<std::vector<std::string>> {
    TD_ASSIGN_OR_RETURN(const auto servers, client::FindServers({.address = address}));
    std::vector<std::string> tokens;
    for (const client::Endpoint& server : servers) tokens.push_back(server.options.token);
    return tokens;
  };
  ASSERT_OK(client::SaveProfile("a", Must(client::MakeProfile("tls://a.example:1", {"of-a"}))));
  ASSERT_OK(client::SaveProfile("b", Must(client::MakeProfile("tls://b.example:1", {}))));
  const ScopedVariable token("TENSORD_TOKEN", "loose");
  for (const char* single : {"tls://c.example:1", "127.0.0.1:1", "unix:s"}) {
    EXPECT_THAT(Must(tokens_for(single)), ElementsAre("loose"));
  }
  EXPECT_THAT(Must(tokens_for("b")), ElementsAre(""));
  EXPECT_THAT(Must(tokens_for("a,b,tls://c.example:1,local")), ElementsAre("of-a", "", "", ""));
  for (const char* clear : {"c.example:1", "192.0.2.1:1", "127.example:1", "pool:c.example:1"}) {
    EXPECT_THAT(tokens_for(clear),
                StatusIs(StatusCode::kFailedPrecondition, HasSubstr("clear text")));
  }
  EXPECT_THAT(client::FindServers({.address = "a,b", .credentials = {"x"}}),
              StatusIs(StatusCode::kInvalidArgument));
  EXPECT_THAT(client::FindServers({.address = "unix:s", .credentials = {"x\ny"}}),
              StatusIs(StatusCode::kInvalidArgument));
}

}  // namespace
}  // namespace tensord
