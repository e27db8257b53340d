// Reads and writes the files of settings.proto. No error repeats what a file holds.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "settings.pb.h"

namespace tensord::settings {

inline constexpr uint32_t kFileVersion = 1;

// Of a profile or a tenant. Such a name is safe in a path, a label and a log.
absl::Status CheckName(const char* kind, std::string_view name);

// The text of a UTF-8 file, however its editor saved it: with no byte order mark, and with lines
// that end in \n.
absl::StatusOr<std::string> AsText(std::string_view bytes);
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// These take a Profile or Tenants.
absl::StatusOr<std::string> ToJson(const google::protobuf::Message& settings);
absl::Status Load(const std::string& path, google::protobuf::Message& settings);
absl::Status Save(const std::string& path, const google::protobuf::Message& settings);

// Replaces the file at once. Only its owner can read it, who under root is the folder's owner.
absl::Status WritePrivateFile(const std::string& path, std::string_view contents);
// Also makes its parents.
absl::Status MakePrivateFolder(const std::string& path);

}  // namespace tensord::settings
