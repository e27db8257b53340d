#include "server/daemon/secrets_folder.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/base/status_macros.h"
#include "proto/settings/settings.h"
#include "proto/wire/address.h"
#include "proto/wire/protocol.h"

namespace tensord::server {
namespace {

absl::Status BlameFile(const std::string& path, const absl::Status& status) {
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use ", wire::Quoted(path), ": ", status.message()));
}

}  // namespace

bool FileExists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

absl::StatusOr<FileDescriptor> SecretsFolder::Lock() const {
  FileDescriptor lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || flock(lock.get(), LOCK_EX) != 0) return FileError("open", path);
  return lock;
}

absl::StatusOr<std::string> SecretsFolder::ReadAddress() const {
  TD_ASSIGN_OR_RETURN(std::string line, settings::ReadTextFile(address()));
  absl::StripAsciiWhitespace(&line);
  const std::string server(absl::StripPrefix(line, "pool:"));
  TD_RETURN_IF_ERROR(BlameFile(address(), wire::Address::Parse(server).status()));
  return line;
}

absl::StatusOr<std::string> SecretsFolder::ReadTrustedCa() const {
  if (!FileExists(ca())) return "";
  TD_ASSIGN_OR_RETURN(std::string trusted, ReadWholeFile(ca()));
  TD_RETURN_IF_ERROR(BlameFile(ca(), CheckCertificate(trusted)));
  // The daemon may be given its certificate by a flag.
  const std::string chain = ReadWholeFile(certificate()).value_or("");
  if (!CheckCertificate(chain).ok() || LeadsTo(chain, trusted)) return trusted;
  return absl::FailedPreconditionError(absl::StrCat(
      wire::Quoted(certificate()), " does not come from the CA in ", wire::Quoted(ca()),
      "; put its own CA there, or remove that file if clients' systems trust it"));
}

absl::StatusOr<KeyPair> SecretsFolder::ReadAuthority() const {
  KeyPair authority;
  TD_ASSIGN_OR_RETURN(authority.certificate, ReadWholeFile(ca()));
  TD_ASSIGN_OR_RETURN(authority.key, ReadWholeFile(ca_key()));
  TD_RETURN_IF_ERROR(BlameFile(ca_key(), CheckKeyPair(authority)));
  return authority;
}

absl::StatusOr<std::optional<KeyPair>> SecretsFolder::ReadClientAuthority() const {
  if (!FileExists(client_ca()) || !FileExists(ca_key())) return std::nullopt;
  TD_ASSIGN_OR_RETURN(const std::string accepted, ReadWholeFile(client_ca()));
  TD_ASSIGN_OR_RETURN(const std::string signing_key, ReadWholeFile(ca_key()));
  for (const std::string& candidate : {accepted, ReadWholeFile(ca()).value_or("")}) {
    KeyPair authority{candidate, signing_key};
    if (CheckKeyPair(authority).ok() && LeadsTo(candidate, accepted)) return authority;
  }
  return std::nullopt;
}

}  // namespace tensord::server
