#include "client/cli/array_files.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <filesystem>

#include "core/file.h"
#include "core/npy.h"
#include "core/status_macros.h"

namespace tensord::cli {
namespace {

absl::StatusOr<NpyArray> ParseInput(std::string& contents, const Shape& parameter) {
  TD_ASSIGN_OR_RETURN(NpyArray array, ParseNpy(std::as_writable_bytes(std::span(contents)),
                                               parameter.element_type()));
  if (EqualIgnoringLayout(array.shape, parameter)) return array;
  const auto without_layout = [](const Shape& shape) {
    return Shape(shape.element_type(), shape.dims()).ToString();
  };
  return absl::InvalidArgumentError(
      absl::StrCat("expected ", without_layout(parameter), ", got ", without_layout(array.shape)));
}

absl::StatusOr<Tensor> UploadInput(InputFile file, size_t index, const Shape& parameter,
                                   const Client& client, const CallOptions& call) {
  const absl::StatusOr<NpyArray> array = ParseInput(*file.contents, parameter);
  if (!array.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("argument ", index, ", '", file.path, "': ", array.status().message()));
  }
  if (array->shape == parameter) {
    HostArray in_file{.shape = parameter, .bytes = array->bytes, .owner = std::move(file.contents)};
    return ToAbsl(client.Upload(std::move(in_file), {}, call));
  }
  // Reordered once here, and not by every execution.
  TD_ASSIGN_OR_RETURN(Literal literal, Literal::FromBytes(array->shape, array->bytes));
  TD_ASSIGN_OR_RETURN(literal, literal.WithLayout(parameter.layout()));
  return ToAbsl(client.Upload(literal, {}, call));
}

struct Download {
  Literal literal;
  Event done;
};

absl::StatusOr<Download> StartDownload(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  TD_ASSIGN_OR_RETURN(Literal literal,
                      Literal::Uninitialized(Shape(shape.element_type(), shape.dims())));
  const Event done = tensor.DownloadInto(literal.mutable_bytes());
  done.OnDone([literal](const Status&) {});  // Keeps the bytes if the caller gives up first.
  return Download{literal, done};
}

}  // namespace

absl::StatusOr<std::vector<InputFile>> ReadInputs(const std::vector<std::string>& paths) {
  std::vector<InputFile> files;
  for (const std::string& path : paths) {
    TD_ASSIGN_OR_RETURN(std::string contents, ReadWholeFile(path));
    files.push_back({path, std::make_shared<std::string>(std::move(contents))});
  }
  return files;
}

absl::StatusOr<std::vector<Tensor>> UploadInputs(std::vector<InputFile> files,
                                                 const Signature& signature, const Client& client,
                                                 const CallOptions& call) {
  const Shape parameters = Shape::Tuple(signature.parameters);
  const std::vector<Shape> leaves = parameters.Leaves();
  if (files.size() != leaves.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("program '%s' takes %s: expected %d --input files, got %d", signature.name,
                        parameters.ToString(), leaves.size(), files.size()));
  }
  std::vector<Tensor> tensors(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    TD_ASSIGN_OR_RETURN(tensors[i], UploadInput(std::move(files[i]), i, leaves[i], client, call));
  }
  return tensors;
}

absl::Status MakeOutputDir(const std::string& dir) {
  std::error_code error;
  std::filesystem::create_directories(dir, error);
  if (!error) return absl::OkStatus();
  errno = error.value();
  return FileError("make the folder", dir);
}

absl::Status SaveResults(const std::vector<Tensor>& results, const std::string& dir,
                         const CallOptions& call) {
  std::vector<Download> downloads(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    TD_ASSIGN_OR_RETURN(downloads[i], StartDownload(results[i]));
  }
  std::vector<PendingFile> files;
  for (const auto& [literal, done] : downloads) {
    TD_RETURN_IF_ERROR(done.Wait(call));
    const std::string_view elements(reinterpret_cast<const char*>(literal.bytes().data()),
                                    literal.bytes().size());
    TD_ASSIGN_OR_RETURN(PendingFile file,
                        PendingFile::Write(absl::StrCat(dir, "/", files.size(), ".npy"),
                                           {NpyHeader(literal.shape()), elements}));
    files.push_back(std::move(file));
  }
  for (PendingFile& file : files) TD_RETURN_IF_ERROR(file.Commit());
  return absl::OkStatus();
}

}  // namespace tensord::cli
