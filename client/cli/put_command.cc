#include <absl/strings/str_cat.h>

#include <filesystem>
#include <memory>
#include <set>

#include "client/cli/array_output.h"
#include "client/cli/commands.h"
#include "client/cli/file_arrays.h"
#include "client/cli/transfers.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::cli {
namespace {

struct PutRequest {
  std::string name;
  std::vector<std::string> files;
  std::string device;
  std::optional<ElementType> untyped;
  bool json = false;
};

struct ArrayToPut {
  ArrayFile file;
  std::string key_in_file;
  std::string key;
  int64_t bytes = 0;
};

absl::StatusOr<ArrayToPut> DescribeArrayToPut(const ArrayFile& file, const std::string& key,
                                              std::optional<ElementType> untyped) {
  const Result<Shape> shape = file.ShapeOf(key, untyped);
  if (shape.status().code() == StatusCode::kFailedPrecondition) {
    return absl::InvalidArgumentError(
        absl::StrCat(shape.status().message(), "; name it with --untyped, such as f8e4m3fn"));
  }
  TD_RETURN_IF_ERROR(shape.status());
  return ArrayToPut{file, key,
                    key.empty() ? std::filesystem::path(file.path()).stem().string() : key,
                    shape->byte_size()};
}

absl::StatusOr<std::vector<ArrayToPut>> FindArraysToPut(const PutRequest& request) {
  FileOpener opener;
  std::vector<ArrayToPut> arrays;
  std::set<std::string> taken;
  for (const std::string& name : request.files) {
    TD_ASSIGN_OR_RETURN(const std::vector<FileArrays> files, opener.OpenAll(name));
    for (const FileArrays& named : files) {
      if (named.keys.empty())
        return absl::InvalidArgumentError("'" + named.file.path() + "' holds no array");
      for (const std::string& key : named.keys) {
        TD_ASSIGN_OR_RETURN(ArrayToPut array, DescribeArrayToPut(named.file, key, request.untyped));
        if (!taken.insert(array.key).second) {
          return absl::InvalidArgumentError(absl::StrCat("'", name, "' has the key ",
                                                         wire::Quoted(array.key),
                                                         ", and so has an earlier file"));
        }
        arrays.push_back(std::move(array));
      }
    }
  }
  return arrays;
}

absl::Status PutFiles(const PutRequest& request, const Server& server) {
  TD_ASSIGN_OR_RETURN(const std::vector<ArrayToPut> arrays, FindArraysToPut(request));
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect(request.device));
  int64_t total = 0;
  for (const ArrayToPut& array : arrays) total += array.bytes;
  const auto load = [&](size_t i) {
    return ToAbsl(arrays[i].file.Read(arrays[i].key_in_file, request.untyped));
  };
  TD_ASSIGN_OR_RETURN(const auto uploaded, UploadAll(arrays.size(), total, load, connection));
  NamedTensors tensors;
  for (size_t i = 0; i < arrays.size(); ++i) tensors[arrays[i].key] = uploaded[i];
  TD_RETURN_IF_ERROR(connection.client.Publish(request.name, tensors, connection.call));
  return PrintPublished(request.name, tensors, request.json);
}

}  // namespace

Command PutCommand() {
  const auto request = std::make_shared<PutRequest>();
  const auto set_untyped = [request](const std::string& text) {
    request->untyped = ParseElementType(text);
    return request->untyped ? absl::OkStatus() : WrongValue("a type such as f8e4m3fn or s4", text);
  };
  return {
      .name = "put",
      .summary = "Keep the arrays of files on a device, under a name",
      .examples = {"put model weights.safetensors", "put batch x.npy data.npz:w --device cpu:0"},
      .flags = {Required(Text("NAME", "", request->name, "Replaces what has this name now")),
                Required(TextList(
                    "FILE", "", request->files,
                    "A .npy, .npz or safetensors file, FILE:KEY, or a checkpoint's folder")),
                DeviceFlag(request->device),
                {"--untyped", "TYPE", "The type of void bytes, such as f8e4m3fn", set_untyped},
                JsonFlag(request->json)},
      .run = [request](const Server& server) { return PutFiles(*request, server); }};
}

}  // namespace tensord::cli
