// Between tensord's types and their messages.
#pragma once

#include <absl/status/statusor.h>

#include "tensord/compile_options.h"
#include "tensord/shape.h"
#include "tensord/v1/tensord.pb.h"

namespace tensord::wire {

v1::Layout ToProto(const Layout& layout);
v1::ArrayShape ToArrayProto(const Shape& array);
v1::CompileOptions ToProto(const CompileOptions& options);
v1::Signature ToProto(const Signature& signature);
v1::CompileStatistics ToProto(const CompileStatistics& statistics);
v1::Error ToProto(const absl::Status& error);

Layout FromProto(const v1::Layout& layout);
// Gives only valid shapes.
absl::StatusOr<Shape> FromProto(const v1::ArrayShape& array);
CompileOptions FromProto(const v1::CompileOptions& options);
absl::StatusOr<Signature> FromProto(const v1::Signature& signature);
CompileStatistics FromProto(const v1::CompileStatistics& statistics);
// Never OK.
absl::Status FromProto(const v1::Error& error);

// What a request counts against the session's window besides its bytes: about the memory that the
// daemon needs to queue it.
inline int64_t WeightOf(const v1::Request& request) {
  const v1::ExecuteRequest& execute = request.execute();
  return 1024 + int64_t{128} * (execute.arguments_size() + execute.results_size());
}

}  // namespace tensord::wire
