#include "proto/settings/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <google/protobuf/util/json_util.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::settings {
namespace {

namespace json = google::protobuf::util;

constexpr size_t kMaxNameLength = 64;

// Says only where the fault is: both parsers' messages quote the text, which may be a secret.
absl::Status Malformed(std::string_view text, std::string_view complaint) {
  try {
    std::ignore = nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    const auto line = 1 + std::ranges::count(text.substr(0, error.byte - 1), '\n');
    return absl::InvalidArgumentError(absl::StrCat("it is not JSON, at or before line ", line));
  } catch (const nlohmann::json::exception&) {
    return absl::InvalidArgumentError("one of its numbers is too large");
  }
  const std::string_view field =
      complaint.starts_with('(') ? complaint.substr(1, complaint.find(')') - 1) : "";
  return absl::InvalidArgumentError(absl::StrCat(
      field.empty() ? "one of its values" : wire::Quoted(field), " has the wrong type"));
}

// Protobuf would take the last of two values, where someone has added one and overlooked the other.
absl::Status CheckNoFieldConflicts(const std::string& text) {
  using Json = nlohmann::json;
  std::vector<Json> objects;  // The plain values so far, of each object that is open.
  std::string field;          // Empty unless the next value is a field's.
  absl::Status outcome;
  const auto visit = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    const std::string owner = std::exchange(field, "");
    if (event == Json::parse_event_t::object_start) objects.push_back(Json::object());
    if (event == Json::parse_event_t::object_end) objects.pop_back();
    if (event == Json::parse_event_t::key) field = parsed.get<std::string>();
    if (event == Json::parse_event_t::value && !owner.empty() &&
        *objects.back().emplace(owner, parsed).first != parsed) {
      outcome = absl::InvalidArgumentError(
          absl::StrCat("it has two different values for one field ", wire::Quoted(owner)));
    }
    return true;
  };
  std::ignore = Json::parse(text, visit, /*allow_exceptions=*/false);
  return outcome;
}

absl::Status ParseSettings(const std::string& text, google::protobuf::Message& settings) {
  // The version comes first, since a later one may have fields that this release does not know.
  json::JsonParseOptions lenient;
  lenient.ignore_unknown_fields = true;
  if (const auto read = json::JsonStringToMessage(text, &settings, lenient); !read.ok()) {
    return Malformed(text, std::string(read.message()));
  }
  const uint32_t version = settings.GetReflection()->GetUInt32(
      settings, settings.GetDescriptor()->FindFieldByName("version"));
  if (version != kFileVersion) {
    return absl::InvalidArgumentError(
        absl::StrFormat("expected `version` %d, got %s", kFileVersion,
                        version == 0 ? "none" : absl::StrCat(version)));
  }
  const auto strict = json::JsonStringToMessage(text, &settings);
  if (strict.ok()) return CheckNoFieldConflicts(text);
  return absl::InvalidArgumentError(
      absl::StrCat("it has an unknown field: ", wire::Quoted(std::string(strict.message()))));
}

absl::Status NamingFile(const std::string& path, const absl::Status& status) {
  if (status.ok()) return {};
  return {status.code(), absl::StrCat("cannot use ", wire::Quoted(path), ": ", status.message())};
}

bool GiveToFolderOwner(int file, const std::string& path) {
  struct stat folder{};
  return geteuid() != 0 ||
         stat(std::filesystem::path(path).replace_filename(".").c_str(), &folder) != 0 ||
         fchown(file, folder.st_uid, folder.st_gid) == 0 || errno == EPERM;
}

}  // namespace

absl::Status CheckName(const char* kind, std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  if (!name.empty() && name.size() <= kMaxNameLength && absl::ascii_isalnum(name[0]) &&
      std::ranges::all_of(name, allowed)) {
    return {};
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "the name of a %s has up to %d letters, digits, '.', '-' and '_', and starts with a letter "
      "or digit; got %s",
      kind, kMaxNameLength, wire::Quoted(name)));
}

absl::StatusOr<std::string> AsText(std::string_view bytes) {
  if (bytes.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError("it has zero bytes, as UTF-16 does; save it as UTF-8");
  }
  return absl::StrReplaceAll(absl::StripPrefix(AbslView(bytes), "\ufeff"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(path));
  absl::StatusOr<std::string> text = AsText(bytes);
  TD_RETURN_IF_ERROR(NamingFile(path, text.status()));
  return text;
}

absl::Status Load(const std::string& path, google::protobuf::Message& settings) {
  TD_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  return NamingFile(path, ParseSettings(text, settings));
}

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& settings) {
  json::JsonPrintOptions style;
  style.add_whitespace = true;
  style.preserve_proto_field_names = true;
  std::string text;
  if (!json::MessageToJsonString(settings, &text, style).ok()) {
    return absl::InvalidArgumentError("the settings hold text that is not UTF-8");
  }
  return text;
}

absl::Status Save(const std::string& path, const google::protobuf::Message& settings) {
  TD_ASSIGN_OR_RETURN(const std::string text, ToJson(settings));
  return WritePrivateFile(path, text);
}

absl::Status WritePrivateFile(const std::string& path, std::string_view contents) {
  std::string temporary = path + ".XXXXXX";
  const FileDescriptor file(mkstemp(temporary.data()));
  if (!file.valid()) return FileError("write", path);
  errno = ENOSPC;  // What a short write means.
  if (write(file.get(), contents.data(), contents.size()) == std::ssize(contents) &&
      GiveToFolderOwner(file.get(), path) && fsync(file.get()) == 0 &&
      std::rename(temporary.c_str(), path.c_str()) == 0) {
    return {};
  }
  absl::Status failure = FileError("write", path);
  unlink(temporary.c_str());
  return failure;
}

absl::Status MakePrivateFolder(const std::string& path) {
  std::error_code reported_by_mkdir;
  const std::filesystem::path folder = (std::filesystem::path(path) / "").parent_path();
  std::filesystem::create_directories(folder.parent_path(), reported_by_mkdir);
  if (mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST) return {};
  return FileError("make the folder", path);
}

}  // namespace tensord::settings
