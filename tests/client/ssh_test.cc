// The address ssh://, with the real ssh and sshd.
#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>

#include "tests/client/fixture.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;

// Each login starts an sshd of its own, on the standard input and output of a ProxyCommand. It runs
// as this user, and has a home folder inside the test's.
class SshTest : public testing::Test {
 protected:
  void SetUp() override {
    const char* const sshd = fs::exists("/usr/sbin/sshd") ? "/usr/sbin/sshd"
                                                          : SOURCE_FOLDER
                                 "/.cache/sshd/usr/sbin/sshd";
    ASSERT_TRUE(fs::exists(sshd)) << "there is no sshd; `./dev test` unpacks one";
    if (geteuid() == 0) fs::create_directories("/run/sshd");
    for (const char* key : {"host_key", "user_key"}) {
      ASSERT_EQ(harness::RunToEnd(
                    {"ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", folder_.PathOf(key)})
                    .first,
                0);
    }
    fs::create_directories(folder_.PathOf("home/.local/bin"));
    fs::create_symlink(BuiltProgram("tensord"), folder_.PathOf("home/.local/bin/tensord"));
    const auto write = [&](const char* name, const std::string& text) {
      return folder_.Write(name,
                           absl::StrReplaceAll(text, {{"DIR", folder_.path()}, {"SSHD", sshd}}));
    };
    write("sshd_config", R"(HostKey DIR/host_key
AuthorizedKeysFile DIR/user_key.pub
StrictModes no
LogLevel ERROR
SetEnv HOME=DIR/home PATH=DIR/tools TENSORD_LISTEN=unix:DIR/shared TENSORD_BACKENDS=cpu
ForceCommand echo Welcome; printf 'no newline'; eval "$SSH_ORIGINAL_COMMAND"
)");
    write("ssh_config", R"(Host gpubox
  ProxyCommand SSHD -i -e -f DIR/sshd_config
  IdentityFile DIR/user_key
  IdentityAgent none
  BatchMode yes
  StrictHostKeyChecking no
  UserKnownHostsFile DIR/known_hosts
  RequestTTY force
  RemoteCommand tmux attach
)");
    fs::create_directory(folder_.PathOf("tools"));
    fs::create_symlink("/bin/sh", folder_.PathOf("tools/sh"));
    fs::permissions(
        write("ssh",
              "#!/bin/sh\necho $$ >>DIR/logins\nexec /usr/bin/ssh -F DIR/ssh_config \"$@\"\n"),
        fs::perms::owner_all);
    setenv("PATH", (folder_.path() + ":" + path_).c_str(), 1);
  }

  ~SshTest() override {
    setenv("PATH", path_.c_str(), 1);
    if (OwnDaemon() > 0) StopOwnDaemon(SIGINT);
  }

  static Client Connect(ClientOptions options = {}) {
    options.address = "ssh://gpubox";
    return Must(Client::Connect(options));
  }

  std::vector<pid_t> Logins() const {
    std::istringstream lines(folder_.Read("logins"));
    return {std::istream_iterator<pid_t>(lines), {}};
  }

  static std::string OwnFile(const char* name) {
    utsname machine = {};
    uname(&machine);
    return absl::StrCat("home/.local/state/tensord-ssh/", machine.nodename, "/", name);
  }
  // Zero if none has been started.
  pid_t OwnDaemon() const {
    return fs::exists(folder_.PathOf(OwnFile("pid"))) ? std::stoi(folder_.Read(OwnFile("pid"))) : 0;
  }
  void StopOwnDaemon(int signal) const {
    const pid_t pid = OwnDaemon();
    kill(pid, signal);
    EXPECT_TRUE(Eventually([&] { return harness::ProcessStatistic(pid, "VmRSS") < 0; }));
  }

  std::unique_ptr<harness::DaemonProcess> StartShared() const {
    return Must(
        harness::DaemonProcess::Start({"--backends", "cpu", "--state-dir", folder_.PathOf("state")},
                                      {"unix:" + folder_.PathOf("shared")}));
  }

  ScratchFolder folder_;
  const std::string path_ = getenv("PATH");
};

TEST_F(SshTest, OneLoginStartsADaemonThatOutlivesItAndCarriesEverything) {
  const Literal large = Pattern(Bytes(40 * kMiB));
  {
    const Client client = Connect();
    EXPECT_THAT(
        IntsOf(RunOnce(Must(client.Compile(harness::Increment())), {UploadInts(client, {1})})),
        ElementsAre(2));
    ASSERT_OK(client.Publish("large", {{"x", Must(client.Upload(large))}}));
  }
  ASSERT_THAT(Logins(), testing::SizeIs(1));
  EXPECT_TRUE(Eventually([&] { return kill(Logins()[0], 0) != 0; }));
  const pid_t daemon = OwnDaemon();
  const Client client = Connect();
  EXPECT_TRUE(Must(Must(client.Lookup("large")).at("x").Download()) == large);
  EXPECT_THAT(Must(ListSessions(client)).at(0).sessions, testing::SizeIs(1));
  EXPECT_EQ(OwnDaemon(), daemon);
}

TEST_F(SshTest, ClientsThatComeAtOnceShareOneDaemon) {
  auto other = std::async(std::launch::async, [] { return Connect(); });
  const Client clients[] = {Connect(), other.get()};
  EXPECT_THAT(Must(ListSessions(clients[0])).at(0).sessions, testing::SizeIs(2));
}

TEST_F(SshTest, TheSessionOutlastsSshItsSilenceAndItsDaemon) {
  const Client client = Connect({.stall_timeout = std::chrono::seconds(2)});
  const Literal large = Pattern(Bytes(20 * kMiB));
  const Tensor held = Must(client.Upload(large));
  kill(Logins().back(), SIGINT);  // Ctrl-C reaches it too.
  EXPECT_TRUE(Must(held.Download()) == large);
  EXPECT_THAT(Logins(), testing::SizeIs(1));
  for (const int signal : {SIGKILL, SIGSTOP}) {
    kill(Logins().back(), signal);
    EXPECT_TRUE(Must(held.Download()) == large);
  }
  StopOwnDaemon(SIGTERM);
  EXPECT_TRUE(Must(held.Download()) == large);
}

TEST_F(SshTest, ItTakesTheMachinesDaemonAndWaitsForThatThroughARestart) {
  auto shared = StartShared();
  const Tensor held = UploadInts(Connect(), {7});
  ASSERT_OK(held.Wait());
  ASSERT_EQ(shared->process().Finish(SIGTERM), 0);
  const size_t logins = Logins().size();
  ASSERT_TRUE(Eventually([&] { return Logins().size() >= logins + 2; }));
  shared = StartShared();
  EXPECT_THAT(IntsOf(held), ElementsAre(7));
  EXPECT_EQ(OwnDaemon(), 0);
}

TEST_F(SshTest, AnOutageIsWaitedOutWhateverElseSshPrints) {
  const auto shared = Must(
      harness::DaemonProcess::Start({"--backends", "cpu"}, {"unix:" + folder_.PathOf("shared")}));
  const Tensor held = UploadInts(Connect(), {7});
  ASSERT_OK(held.Wait());
  fs::rename(folder_.PathOf("ssh"), folder_.PathOf("working"));
  fs::permissions(
      folder_.Write("ssh", "#!/bin/sh\necho Control socket: Connection refused >&2\nexit 255\n"),
      fs::perms::owner_all);
  kill(Logins().back(), SIGKILL);
  auto values = std::async(std::launch::async, [&] { return IntsOf(held); });
  EXPECT_EQ(values.wait_for(std::chrono::seconds(5)), std::future_status::timeout);
  fs::rename(folder_.PathOf("working"), folder_.PathOf("ssh"));
  EXPECT_THAT(values.get(), ElementsAre(7));
}

TEST_F(SshTest, ALoginThatIsDeniedIsNotRepeatedAtOnce) {
  const Client client = Connect();
  fs::remove(folder_.PathOf("user_key.pub"));
  kill(Logins().back(), SIGKILL);
  EXPECT_THAT(client.ListDevices(CallOptions::Timeout(std::chrono::seconds(4))),
              StatusIs(StatusCode::kDeadlineExceeded));
  EXPECT_LE(Logins().size(), 2);
}

TEST_F(SshTest, FailuresNameTheirCause) {
  const auto fails_with = [](const char* text) {
    EXPECT_THAT(
        Client::Connect({.address = "ssh://gpubox"}),
        StatusIs(StatusCode::kUnavailable, AllOf(HasSubstr("ssh://gpubox"), HasSubstr(text))));
  };
  fs::create_directories(folder_.PathOf(OwnFile("state")));
  folder_.Write(OwnFile("state/version"), "99");
  fails_with("from a newer daemon");
  fs::remove(folder_.PathOf("home/.local/bin/tensord"));
  fails_with("pipx install");
  fs::remove(folder_.PathOf("user_key.pub"));
  fails_with("Permission denied");
}

TEST_F(SshTest, ANameIsNeverAnOptionOrAShellsWord) {
  for (const char* name :
       {"-oProxyCommand=x", "-V", "-l@gpubox", "$(id)", "a b", "a;b@gpubox", "gpubox:-1",
        "gpubox:22/path", "`id`@gpubox", "", "@gpubox", "user:secret@gpubox"}) {
    EXPECT_THAT(Client::Connect({.address = std::string("ssh://") + name}),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("[USER@]HOST[:PORT]")))
        << name;
  }
  EXPECT_FALSE(fs::exists(folder_.PathOf("logins")));
  EXPECT_OK(Client::Connect(
      {.address = absl::StrCat("ssh://", getpwuid(geteuid())->pw_name, "@gpubox:2222/")}));
}

}  // namespace
}  // namespace tensord
