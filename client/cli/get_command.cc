#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <filesystem>
#include <memory>

#include "client/cli/array_output.h"
#include "client/cli/commands.h"
#include "client/cli/transfers.h"
#include "client/host/keys.h"
#include "core/base/status_macros.h"
#include "tensord/array_file.h"

namespace tensord::cli {
namespace {

enum class FileFormat : uint8_t { kNpy, kNpz, kSafetensors };

struct GetRequest {
  std::string name;
  std::string path;
  FileFormat format = FileFormat::kNpy;
  std::vector<std::string> keys;
  bool json = false;
};

absl::Status SetDestination(GetRequest& request, const std::string& path) {
  const std::map<std::string, FileFormat> formats = {{".npy", FileFormat::kNpy},
                                                     {".npz", FileFormat::kNpz},
                                                     {".safetensors", FileFormat::kSafetensors}};
  const auto found =
      formats.find(absl::AsciiStrToLower(std::filesystem::path(path).extension().string()));
  if (found == formats.end()) {
    return WrongValue("a name that ends in .npy, .npz or .safetensors", path);
  }
  request.path = path;
  request.format = found->second;
  return {};
}

std::vector<std::string> KeysOf(const NamedTensors& tensors) {
  std::vector<std::string> keys;
  for (const auto& [key, tensor] : tensors) keys.push_back(key);
  return keys;
}

absl::StatusOr<NamedTensors> ChosenTensors(const GetRequest& request, NamedTensors all) {
  if (request.keys.empty()) return all;
  NamedTensors chosen;
  for (const std::string& key : request.keys) {
    if (!all.contains(key)) {
      return absl::NotFoundError(absl::StrCat(wire::Quoted(request.name), " has no key ",
                                              wire::Quoted(key), "; it holds ",
                                              host::ListKeys(KeysOf(all))));
    }
    chosen[key] = all[key];
  }
  return chosen;
}

Status SaveAs(const GetRequest& request, const NamedLiterals& literals) {
  if (request.format == FileFormat::kNpy) return SaveNpy(request.path, literals.begin()->second);
  return request.format == FileFormat::kNpz ? SaveNpz(request.path, literals)
                                            : SaveSafetensors(request.path, literals);
}

absl::Status GetTensors(const GetRequest& request, const Server& server) {
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect());
  TD_ASSIGN_OR_RETURN(NamedTensors named, connection.client.Lookup(request.name, connection.call));
  TD_ASSIGN_OR_RETURN(named, ChosenTensors(request, std::move(named)));
  const std::vector<std::string> keys = KeysOf(named);
  std::vector<Tensor> tensors;
  for (const auto& [key, tensor] : named) tensors.push_back(tensor);
  if (request.path.empty()) return PrintValues(keys, tensors, request.json, connection.call);

  if (request.format == FileFormat::kNpy && keys.size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("a .npy file takes one array, not ", host::ListKeys(keys),
                     "; pick one with --key, or write .npz or .safetensors"));
  }
  TD_ASSIGN_OR_RETURN(const auto downloaded, DownloadAll(tensors, connection.call));
  NamedLiterals literals;
  for (size_t i = 0; i < keys.size(); ++i) literals[keys[i]] = downloaded[i];
  TD_RETURN_IF_ERROR(SaveAs(request, literals));
  return request.json ? PrintPublished(request.name, named, /*json=*/true) : absl::OkStatus();
}

}  // namespace

Command GetCommand() {
  const auto request = std::make_shared<GetRequest>();
  return {.name = "get",
          .summary = "Print or save the tensors that have a name",
          .examples = {"get model", "get model copy.safetensors", "get model w.npy --key w"},
          .flags = {Required(Text("NAME", "", request->name, "As `tensorctl ls` lists it")),
                    {"FILE", "", "Save them as .npy, .npz or .safetensors, and do not print them",
                     std::bind_front(SetDestination, std::ref(*request))},
                    TextList("--key", "KEY", request->keys, "Only this tensor (repeatable)"),
                    JsonFlag(request->json)},
          .run = [request](const Server& server) { return GetTensors(*request, server); }};
}

}  // namespace tensord::cli
