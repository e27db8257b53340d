// A secrets folder, the commands that change it, and a daemon that serves with it.
#pragma once

#include <sys/stat.h>

#include <csignal>

#include "client/discovery/profiles.h"
#include "tests/client/fixture.h"

namespace tensord {

class SecretsTest : public testing::Test {
 protected:
  std::pair<int, std::string> Administer(std::vector<std::string> words,
                                         const std::string& dir = "secrets") {
    words.insert(words.end(), {"--secrets-dir", folder_.PathOf(dir)});
    return harness::RunTensord(words);
  }

  // Writes DIR.profile.
  void Init(std::vector<std::string> flags = {}, const std::string& dir = "secrets") {
    flags.insert(flags.begin(),
                 {"init", "--host", "localhost", "--profile", folder_.PathOf(dir + ".profile")});
    ASSERT_THAT(Administer(flags, dir), testing::Pair(0, testing::_));
  }

  void Start(const std::vector<std::string>& listen = {"127.0.0.1:0"}) {
    daemon_ = Must(harness::DaemonProcess::Start(
        {"--secrets-dir", folder_.PathOf("secrets"), "--backends", "cpu"}, listen));
  }

  // What `tensord` wrote, but with the port that the daemon has.
  settings::Profile ProfileIn(const std::string& file) {
    settings::Profile profile;
    EXPECT_OK(settings::Load(folder_.PathOf(file), profile));
    if (daemon_ != nullptr) profile.set_address(daemon_->address());
    return profile;
  }

  static Result<Client> ConnectWith(const settings::Profile& profile) {
    EXPECT_OK(client::SaveProfile("box", profile));
    return Client::Connect({.address = "box"});
  }

  static std::pair<int, std::string> Tensorctl(std::vector<std::string> words) {
    words.insert(words.begin(), BuiltProgram("tensorctl"));
    return harness::RunToEnd(words);
  }

  mode_t ModeOf(const std::string& file) {
    struct stat status{};
    EXPECT_EQ(stat(folder_.PathOf(file).c_str(), &status), 0) << file;
    return status.st_mode & ACCESSPERMS;
  }

  void Reload() { kill(daemon_->process().pid(), SIGHUP); }
  std::string port() const { return daemon_->address().substr(daemon_->address().rfind(':')); }

  const ScratchFolder folder_;
  const ScopedVariable profiles_{"XDG_CONFIG_HOME", folder_.path()};
  std::unique_ptr<harness::DaemonProcess> daemon_;
};

}  // namespace tensord
