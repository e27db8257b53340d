// The commands that make and change a secrets folder.
#include "server/daemon/certificates.h"
#include "tests/client/secrets_fixture.h"

namespace tensord {
namespace {

using harness::RunTensord;
using testing::_;
using testing::Not;
using testing::Pair;

class SetupTest : public SecretsTest {
 protected:
  // As a lab's own CA might give it, but signed by itself.
  void BringOwnCertificate(const std::string& key_kind = "rsa:2048") {
    std::filesystem::create_directory(folder_.PathOf("secrets"));
    ASSERT_THAT(harness::RunToEnd({"/usr/bin/env", "openssl", "req", "-x509", "-newkey", key_kind,
                                   "-nodes", "-subj", "/CN=lab", "-addext",
                                   "subjectAltName=DNS:*.lab.example,DNS:lab.example,IP:127.0.0.1",
                                   "-keyout", folder_.PathOf("secrets/server.key"), "-out",
                                   folder_.PathOf("secrets/server.crt")}),
                Pair(0, _));
  }

  void TrustOwnCertificate() {
    folder_.Write("secrets/ca.crt", folder_.Read("secrets/server.crt"));
  }

  // Writes NAME.profile.
  std::pair<int, std::string> Add(const std::string& name) {
    return Administer({"tenant", "add", name, "--profile", folder_.PathOf(name + ".profile")});
  }
};

TEST_F(SetupTest, SecretsAreKeptPrivateAndTokensOnlyAsHashes) {
  Init();
  const settings::Profile profile = ProfileIn("secrets.profile");
  EXPECT_EQ(profile.address(), "tls://localhost:7470");
  ASSERT_OK(client::SaveProfile("box", profile));
  EXPECT_EQ(ModeOf("secrets"), 0700);
  EXPECT_EQ(ModeOf("secrets.profile"), 0600);
  EXPECT_EQ(ModeOf("tensord/box.json"), 0600);
  for (const std::string& name : folder_.List("secrets")) {
    EXPECT_EQ(ModeOf("secrets/" + name), 0600);
    EXPECT_THAT(folder_.Read("secrets/" + name), Not(HasSubstr(profile.token())));
  }
  folder_.Write(
      "cut", folder_.Read("secrets.profile").substr(0, folder_.Read("secrets.profile").rfind('"')));
  EXPECT_THAT(Tensorctl({"profile", "import", folder_.PathOf("cut")}),
              Pair(1, Not(HasSubstr("tensord_"))));
}

TEST_F(SetupTest, TheCommandsOverwriteNothing) {
  Init();
  const std::string tenants = folder_.Read("secrets/tenants.json");
  EXPECT_THAT(Administer({"init", "--profile", "-"}), Pair(1, HasSubstr("already")));
  EXPECT_THAT(Administer({"tenant", "add", "admin", "--profile", "-"}),
              Pair(1, HasSubstr("has this name")));
  EXPECT_THAT(Administer({"tenant", "add", "../x", "--profile", "-"}),
              Pair(1, HasSubstr("letters")));
  EXPECT_THAT(Administer({"tenant", "add", "ada", "--profile", folder_.PathOf("secrets.profile")}),
              Pair(1, HasSubstr("exists")));
  EXPECT_THAT(Administer({"tenant", "revoke", "ada"}), Pair(1, HasSubstr("no tenant 'ada'")));
  EXPECT_THAT(Administer({"renew", "--host", "a,DNS:b"}), Pair(1, HasSubstr("--host")));
  EXPECT_EQ(folder_.Read("secrets/tenants.json"), tenants);
}

TEST_F(SetupTest, RenewingKeepsTheCertificatesHosts) {
  Init({"--host", "box.example", "--host", "2001:db8::1"});
  const auto hosts = [&] { return server::HostsInCertificate(folder_.Read("secrets/server.crt")); };
  std::vector<std::string> expected = hosts();
  EXPECT_THAT(expected, testing::IsSupersetOf({"box.example", "2001:db8::1", "127.0.0.1"}));
  ASSERT_THAT(Administer({"renew"}), Pair(0, HasSubstr("box.example")));
  EXPECT_EQ(hosts(), expected);
  ASSERT_THAT(Administer({"renew", "--host", "192.0.2.7"}), Pair(0, _));
  expected.emplace_back("192.0.2.7");
  EXPECT_EQ(hosts(), expected);
}

TEST_F(SetupTest, LaterProfilesHaveTheAddressThatInitWasGiven) {
  EXPECT_THAT(Administer({"init", "--address", "box", "--profile", "-"}),
              Pair(2, AllOf(HasSubstr("--address"), HasSubstr("tensord init --help"))));
  Init({"--address", "pool:tls://box.example:7470"});
  ASSERT_THAT(Administer({"tenant", "add", "ada", "--profile", folder_.PathOf("ada")}), Pair(0, _));
  EXPECT_EQ(ProfileIn("ada").address(), "pool:tls://box.example:7470");
}

TEST_F(SetupTest, TheFolderComesFromTheCommandLineElseAFileElseTheEnvironment) {
  EXPECT_THAT(RunTensord({"tenant", "list"}), Pair(2, HasSubstr("--secrets-dir is required")));
  Init({"--tenant", "eve"}, "other");
  const std::string other_certificate = folder_.Read("other/server.crt");
  const ScopedVariable variable("TENSORD_SECRETS_DIR", folder_.PathOf("other"));
  Init();
  ASSERT_THAT(Add("ada"), Pair(0, _));
  ASSERT_THAT(Administer({"renew"}), Pair(0, _));
  EXPECT_THAT(Administer({"tenant", "revoke", "eve"}), Pair(1, HasSubstr("no tenant")));
  EXPECT_EQ(folder_.Read("other/server.crt"), other_certificate);
  EXPECT_THAT(RunTensord({"tenant", "list"}), Pair(0, "eve admin=true\n"));
  const std::string file = folder_.Write("conf", "secrets-dir = " + folder_.PathOf("secrets"));
  EXPECT_THAT(RunTensord({"--config", file, "tenant", "list"}), Pair(0, "admin admin=true\nada\n"));
}

TEST_F(SetupTest, InitReplacesNoFileAndLeavesNoneWhenItFails) {
  const std::string taken = folder_.Write("taken", "");
  EXPECT_THAT(Administer({"init", "--mutual-tls", "--profile", taken}),
              Pair(1, HasSubstr("exists")));
  EXPECT_THAT(Administer({"init", "--host", "*.lab.example", "--profile", "-"}),
              Pair(1, HasSubstr("wildcard")));
  EXPECT_THAT(folder_.List("secrets"), ElementsAre());
  for (const std::string name : {"ca.crt", "ca.key", "server.key", "server.crt", "address"}) {
    folder_.Write("secrets/" + name, "mine");
    EXPECT_THAT(Administer({"init", "--profile", "-"}), Pair(1, _));
    EXPECT_THAT(folder_.List("secrets"), ElementsAre(name));
    EXPECT_EQ(folder_.Read("secrets/" + name), "mine");
    std::filesystem::remove(folder_.PathOf("secrets/" + name));
  }
}

TEST_F(SetupTest, InitKeepsACertificateFromElsewhere) {
  BringOwnCertificate();
  TrustOwnCertificate();
  const std::string key = folder_.Read("secrets/server.key");
  ASSERT_THAT(Administer({"init", "--mutual-tls", "--profile", folder_.PathOf("first")}),
              Pair(0, HasSubstr("Kept")));
  EXPECT_EQ(ProfileIn("first").address(), "tls://lab.example:7470");
  EXPECT_THAT(Administer({"renew"}), Pair(1, _));
  EXPECT_EQ(folder_.Read("secrets/server.key"), key);
  Start();
  EXPECT_OK(ConnectWith(ProfileIn("first")));
}

TEST_F(SetupTest, AProfileHoldsOnlyTheCaOfTheDaemonsCertificate) {
  Init({"--mutual-tls"});
  BringOwnCertificate();
  EXPECT_THAT(Add("ada"), Pair(1, HasSubstr("does not come from the CA")));
  EXPECT_THAT(Administer({"renew"}), Pair(1, HasSubstr("renew it there")));
  std::filesystem::remove(folder_.PathOf("secrets/ca.crt"));
  ASSERT_THAT(Add("ada"), Pair(0, _));
  EXPECT_EQ(ProfileIn("ada.profile").ca(), "");
  TrustOwnCertificate();
  ASSERT_THAT(Add("bob"), Pair(0, _));
  Start();
  EXPECT_OK(ConnectWith(ProfileIn("bob.profile")));
}

TEST_F(SetupTest, ADamagedFileGivesNoProfile) {
  Init();
  for (const std::string name : {"secrets/address", "secrets/ca.crt"}) {
    const std::string whole = folder_.Read(name);
    folder_.Write(name, "");
    EXPECT_THAT(Add("ada"), Pair(1, HasSubstr(name)));
    folder_.Write(name, whole);
  }
  EXPECT_THAT(Add("ada"), Pair(0, _));
}

TEST_F(SetupTest, RenewingALostCertificateKeepsTheHostOfTheProfiles) {
  ASSERT_THAT(Administer({"init", "--host", "box.example", "--profile", "-"}), Pair(0, _));
  folder_.Write("secrets/server.crt", "");
  ASSERT_THAT(Administer({"renew"}), Pair(0, _));
  EXPECT_THAT(server::HostsInCertificate(folder_.Read("secrets/server.crt")),
              testing::Contains("box.example"));
}

TEST_F(SetupTest, ReissuingReplacesTheTokenAndKeepsTheRest) {
  Init({"--memory", "1GiB", "--sessions", "3"});
  Start();
  ASSERT_THAT(Administer({"tenant", "reissue", "admin", "--profile", folder_.PathOf("new")}),
              Pair(0, _));
  EXPECT_THAT(Administer({"tenant", "list"}), Pair(0, "admin admin=true memory=1GiB sessions=3\n"));
  Reload();
  EXPECT_TRUE(Eventually([&] { return ConnectWith(ProfileIn("new")).ok(); }));
  EXPECT_THAT(ConnectWith(ProfileIn("secrets.profile")), StatusIs(StatusCode::kUnauthenticated));
  EXPECT_THAT(Administer({"tenant", "reissue", "ada"}), Pair(1, HasSubstr("no tenant 'ada'")));
}

TEST_F(SetupTest, TheDaemonSaysWhatIsWrongWithItsFolder) {
  const auto serve = [&] { return Administer({"--listen", "127.0.0.1:0", "--backends", "null"}); };
  EXPECT_THAT(serve(), Pair(1, HasSubstr("Run `tensord init`")));
  Init();
  BringOwnCertificate("rsa:512");
  EXPECT_THAT(serve(), Pair(1, HasSubstr("key too small")));
}

TEST_F(SetupTest, ADamagedProfileHidesNoOther) {
  Init();
  ASSERT_OK(client::SaveProfile("whole", ProfileIn("secrets.profile")));
  folder_.Write("tensord/damaged.json", "{");
  EXPECT_THAT(Tensorctl({"profile", "list"}),
              Pair(1, AllOf(HasSubstr("tls://localhost:7470"), HasSubstr("damaged.json"))));
}

}  // namespace
}  // namespace tensord
