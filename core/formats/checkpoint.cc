#include "core/formats/checkpoint.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/base/file.h"
#include "core/base/status_macros.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxIndexBytes = uintmax_t{64} << 20;
constexpr size_t kMostListedFiles = 5;

std::string InQuotes(const std::string& text) {
  return absl::StrCat("'", absl::Utf8SafeCEscape(text.substr(0, 200)), "'");
}

absl::StatusOr<std::string> ReadSmallFile(const fs::path& path, PathGuard guard) {
  TD_ASSIGN_OR_RETURN(const fs::path real, guard(path));
  std::error_code error;
  if (fs::file_size(real, error) <= kMaxIndexBytes) return ReadWholeFile(real);
  return absl::InvalidArgumentError(
      absl::StrCat(InQuotes(path.filename()), " is not a regular file of at most 64 MiB"));
}

bool IsPlainName(const std::string& name) {
  return !name.empty() && name != ".." &&
         name.find_first_of(std::string("/\0", 2)) == std::string::npos;
}

absl::StatusOr<Checkpoint> ReadCheckpointIndex(const fs::path& path, PathGuard guard) {
  TD_ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path, guard));
  const auto bad = [&](const std::string& cause) {
    return absl::InvalidArgumentError(absl::StrCat(InQuotes(path.filename()), " ", cause));
  };
  const nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return bad("is not valid JSON");
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty())
    return bad("has no weight_map, so it is no checkpoint's index");
  Checkpoint checkpoint;
  std::set<std::string> names;
  for (const auto& [key, file] : map->items()) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    if (!IsPlainName(name))
      return bad(absl::StrCat("must give ", InQuotes(key), " a file in its own folder"));
    if (name.ends_with(".bin"))
      return bad(
          "lists PyTorch's pickles, which are never read; use the model's safetensors files");
    checkpoint.index[key] = path.parent_path() / name;
    names.insert(name);
  }
  for (const std::string& name : names) checkpoint.files.push_back(path.parent_path() / name);
  return checkpoint;
}

// A cache keeps each revision of a model under `snapshots`, and the name of the latest in `refs`.
absl::StatusOr<fs::path> LatestSnapshot(const fs::path& model, PathGuard guard) {
  std::error_code error;
  if (!fs::exists(model / "refs/main", error)) {
    return absl::InvalidArgumentError(
        "the model has no refs/main, so name one of the folders in its `snapshots`");
  }
  TD_ASSIGN_OR_RETURN(std::string revision, ReadSmallFile(model / "refs/main", guard));
  absl::StripAsciiWhitespace(&revision);
  if (!IsPlainName(revision)) return absl::InvalidArgumentError("its refs/main names no snapshot");
  return model / "snapshots" / revision;
}

absl::StatusOr<fs::path> MainFileOf(const fs::path& folder, PathGuard guard) {
  TD_ASSIGN_OR_RETURN(const fs::path real, guard(folder));
  std::vector<std::string> indices;
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator entry(real, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.')) continue;  // macOS leaves "._NAME" beside each file that it copies.
    if (name.ends_with(".safetensors.index.json")) indices.push_back(name);
    if (name.ends_with(".safetensors")) files.push_back(name);
  }
  if (error)
    return absl::NotFoundError(
        absl::StrCat("cannot list ", InQuotes(folder.filename()), ": ", error.message()));
  if (std::ranges::count(files, "model.safetensors") > 0) return folder / "model.safetensors";
  if (std::ranges::count(indices, "model.safetensors.index.json") > 0)
    return folder / "model.safetensors.index.json";
  std::vector<std::string>& choices = indices.empty() ? files : indices;
  if (choices.empty()) return absl::InvalidArgumentError("the folder has no safetensors file");
  // One part of several, as after a download that was cut short.
  const bool is_shard = indices.empty() && files[0].find("-of-0") != std::string::npos &&
                        !files[0].ends_with("-of-00001.safetensors");
  if (is_shard)
    return absl::InvalidArgumentError(
        absl::StrCat("the folder has ", InQuotes(files[0]), ", but no index of such shards"));
  if (choices.size() == 1) return folder / choices[0];
  std::ranges::sort(choices);
  choices.resize(std::min(choices.size(), kMostListedFiles));
  std::ranges::transform(choices, choices.begin(), InQuotes);
  return absl::InvalidArgumentError(absl::StrCat(
      "the folder has several checkpoints, so name one, such as ", absl::StrJoin(choices, " or ")));
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Find(const fs::path& path, PathGuard guard) {
  fs::path file = path;
  TD_ASSIGN_OR_RETURN(const fs::path real, guard(path));
  if (std::error_code error; fs::is_directory(real, error)) {
    if (fs::is_directory(real / "snapshots", error) && fs::is_directory(real / "blobs", error)) {
      TD_ASSIGN_OR_RETURN(file, LatestSnapshot(path, guard));
    }
    TD_ASSIGN_OR_RETURN(file, MainFileOf(file, guard));
  }
  if (file.extension() == ".json") return ReadCheckpointIndex(file, guard);
  return Checkpoint{.files = {file}};
}

bool Checkpoint::Takes(const fs::path& file, const std::string& key) const {
  const auto found = index.find(key);
  return found == index.end() || found->second == file;
}

absl::Status Checkpoint::CheckKeys(std::vector<std::string> taken) const {
  std::ranges::sort(taken);
  if (const auto twice = std::ranges::adjacent_find(taken); twice != taken.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("two files have ", InQuotes(*twice), ", and the index does not choose"));
  }
  for (const auto& [key, file] : index) {
    if (std::ranges::binary_search(taken, key)) continue;
    return absl::InvalidArgumentError(absl::StrCat("the index has ", InQuotes(key), " in ",
                                                   InQuotes(file.filename()), ", which lacks it"));
  }
  return {};
}

}  // namespace tensord
