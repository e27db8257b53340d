// tensorctl profile: the servers that this user can reach by name.
#include <absl/strings/str_cat.h>

#include <memory>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/discovery/profiles.h"
#include "client/discovery/servers.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

struct ProfileFlags {
  std::string name;
  std::string file;
  std::string address;
  std::string token_file;
  Credentials credentials;
  bool replace = false;
  bool json = false;
};

std::string InputPath(const std::string& path) { return path == "-" ? "/dev/stdin" : path; }

absl::Status KeepProfile(const settings::Profile& profile, const ProfileFlags& flags) {
  TD_ASSIGN_OR_RETURN(const std::string host, client::CheckProfile(profile));
  const std::string name = flags.name.empty() ? host : flags.name;
  if (!flags.replace && client::LoadProfile(name).ok()) {
    return absl::AlreadyExistsError(
        absl::StrCat("the profile '", name, "' exists; give --replace, or another name"));
  }
  TD_RETURN_IF_ERROR(client::SaveProfile(name, profile));
  return Print(absl::StrCat("Saved the profile '", name, "'. Use it with --server ", name,
                            " or TENSORD_ADDRESS=", name, "\n"));
}

absl::Status ImportProfile(const ProfileFlags& flags) {
  settings::Profile profile;
  TD_RETURN_IF_ERROR(settings::Load(InputPath(flags.file), profile));
  return KeepProfile(profile, flags);
}

absl::Status AddProfile(const ProfileFlags& flags) {
  Credentials credentials = flags.credentials;
  if (!flags.token_file.empty()) {
    TD_ASSIGN_OR_RETURN(credentials.token, settings::ReadTextFile(InputPath(flags.token_file)));
  }
  TD_ASSIGN_OR_RETURN(const auto profile, client::MakeProfile(flags.address, credentials));
  return KeepProfile(profile, flags);
}

absl::Status ListProfiles(const ProfileFlags& flags) {
  Json list = Json::array();
  Table rows = {{"NAME", "ADDRESS"}};
  absl::Status damage;
  for (const std::string& name : client::ProfileNames()) {
    const absl::StatusOr<settings::Profile> profile = client::LoadProfile(name);
    damage.Update(profile.status());
    if (!profile.ok()) continue;
    list.push_back({{"name", name}, {"address", profile->address()}});
    rows.push_back({name, profile->address()});
  }
  TD_RETURN_IF_ERROR(Print(flags.json ? JsonText(list) : TableText(rows)));
  return damage;
}

absl::Status ForgetProfile(const ProfileFlags& flags) { return client::RemoveProfile(flags.name); }

}  // namespace

Command ProfileCommand() {
  const auto flags = std::make_shared<ProfileFlags>();
  const auto action = [&](const char* name, const char* summary, const char* example,
                          std::vector<Flag> list, auto* run) {
    return Command{.name = name,
                   .summary = summary,
                   .examples = {example},
                   .flags = std::move(list),
                   .run = [flags, run](const Server&) { return run(*flags); },
                   .connects = false};
  };
  const Flag name = Required(Text("NAME", "NAME", flags->name, "The profile"));
  const Flag replace = Switch("--replace", flags->replace, "Overwrite a profile of this name");
  Credentials& files = flags->credentials;
  return {
      .name = "profile",
      .summary = "Keep a server's address and credentials under a name",
      .examples = {"profile import ada.profile", "devices --server gpubox"},
      .connects = false,
      .subcommands = {
          action(
              "import", "Take a profile that `tensord init` or `tensord tenant add` wrote",
              "profile import ada.profile --name gpubox",
              {Required(Text("FILE", "FILE", flags->file, "The profile; - is standard input")),
               Text("--name", "NAME", flags->name, "What to call it (default: its host)"), replace},
              ImportProfile),
          action(
              "add", "Make a profile from its parts",
              "profile add lab tls://gpu.example.org:7470 --token-file token.txt",
              {name, Required(Text("ADDR", "ADDR", flags->address, "One server, or a pool")),
               Text("--token-file", "FILE", flags->token_file, "A token; - is standard input"),
               Text("--ca-file", "FILE", files.ca_file, "The server's CA (default: the system's)"),
               Text("--cert-file", "FILE", files.certificate_file, "A client certificate"),
               Text("--key-file", "FILE", files.key_file, "Its key"), replace},
              AddProfile),
          action("list", "List the profiles", "profile list", {JsonFlag(flags->json)},
                 ListProfiles),
          action("remove", "Remove a profile", "profile remove gpubox", {name}, ForgetProfile),
      }};
}

}  // namespace tensord::cli
