#include "client/discovery/profiles.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "core/base/file.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::client {
namespace {

constexpr char kProfileExtension[] = ".json";

absl::StatusOr<std::string> ProfileFolder() {
  const char* config = std::getenv("XDG_CONFIG_HOME");
  if (config != nullptr && *config == '/') return absl::StrCat(config, "/tensord");
  const char* home = std::getenv("HOME");
  if (home != nullptr && *home != '\0') return absl::StrCat(home, "/.config/tensord");
  return absl::FailedPreconditionError("profiles need HOME or XDG_CONFIG_HOME to be set");
}

absl::StatusOr<std::string> ProfilePath(const std::string& name) {
  TD_RETURN_IF_ERROR(settings::CheckName("profile", name));
  if (name == "local") return absl::InvalidArgumentError("no profile can be named 'local'");
  TD_ASSIGN_OR_RETURN(const std::string folder, ProfileFolder());
  return absl::StrCat(folder, "/", name, kProfileExtension);
}

absl::StatusOr<std::string> ExistingProfilePath(const std::string& name) {
  TD_ASSIGN_OR_RETURN(std::string path, ProfilePath(name));
  if (access(path.c_str(), F_OK) == 0) return path;
  return absl::NotFoundError(
      absl::StrCat("there is no profile ", wire::Quoted(name), " at ", wire::Quoted(path)));
}

absl::Status ReadPem(const std::string& path, std::string& pem) {
  if (path.empty()) return {};
  TD_ASSIGN_OR_RETURN(pem, ReadWholeFile(path));
  if (pem.find("-----BEGIN ") != std::string::npos) return {};
  return absl::InvalidArgumentError(absl::StrCat(wire::Quoted(path), " is not a PEM file"));
}

}  // namespace

absl::StatusOr<settings::Profile> MakeProfile(const std::string& address,
                                              const Credentials& credentials) {
  settings::Profile profile;
  profile.set_version(settings::kFileVersion);
  profile.set_address(address);
  profile.set_token(std::string(absl::StripAsciiWhitespace(credentials.token)));
  TD_RETURN_IF_ERROR(ReadPem(credentials.ca_file, *profile.mutable_ca()));
  TD_RETURN_IF_ERROR(ReadPem(credentials.certificate_file, *profile.mutable_certificate()));
  TD_RETURN_IF_ERROR(ReadPem(credentials.key_file, *profile.mutable_key()));
  return profile;
}

absl::StatusOr<settings::Profile> LoadProfile(const std::string& name) {
  TD_ASSIGN_OR_RETURN(const std::string path, ExistingProfilePath(name));
  settings::Profile profile;
  TD_RETURN_IF_ERROR(settings::Load(path, profile));
  return profile;
}

absl::Status SaveProfile(const std::string& name, const settings::Profile& profile) {
  TD_ASSIGN_OR_RETURN(const std::string path, ProfilePath(name));
  TD_RETURN_IF_ERROR(settings::MakePrivateFolder(std::filesystem::path(path).parent_path()));
  return settings::Save(path, profile);
}

absl::Status RemoveProfile(const std::string& name) {
  TD_ASSIGN_OR_RETURN(const std::string path, ExistingProfilePath(name));
  return unlink(path.c_str()) == 0 ? absl::OkStatus() : FileError("remove", path);
}

std::vector<std::string> ProfileNames() {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(ProfileFolder().value_or(""), error), end;
       entry != end; entry.increment(error)) {
    if (entry->path().extension() == kProfileExtension) names.push_back(entry->path().stem());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace tensord::client
