#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <memory>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/program.h"
#include "core/base/file.h"
#include "core/base/status_macros.h"

namespace tensord::cli {
namespace {

struct CompileRequest {
  ProgramFlags program;
  std::string target;
  bool json = false;
};

Json ProgramJson(const ProgramInfo& info, const std::string& target) {
  Json parameters = Json::array();
  for (const Shape& shape : info.signature.parameters) parameters.push_back(shape.ToString());
  Json aliases = Json::array();
  for (const Alias& alias : info.signature.aliases) {
    aliases.push_back({{"parameter", alias.parameter}, {"result", alias.result}});
  }
  const CompileStatistics& statistics = info.statistics;
  return {{"name", info.signature.name},
          {"target", target},
          {"parameters", parameters},
          {"result", info.signature.result.ToString()},
          {"aliases", aliases},
          {"compile_ms", statistics.compile_ms},
          {"from_cache", info.from_cache},
          {"input_instructions", statistics.input_instructions},
          {"optimized_instructions", statistics.optimized_instructions},
          {"kernels", statistics.kernels},
          {"kernel_launches", statistics.kernel_launches},
          {"library_calls", statistics.library_calls},
          {"flops", statistics.flops},
          {"scratch_bytes", info.scratch_bytes},
          {"constant_bytes", statistics.constant_bytes},
          {"passes", statistics.passes},
          {"near_misses", statistics.near_misses}};
}

// With optimised HLO, the text is a program that can be run: the rest becomes its comments.
std::string DescribeProgram(const ProgramInfo& info, const std::string& target, bool json) {
  Json fields = ProgramJson(info, target);
  if (json) {
    if (!info.optimized_hlo.empty()) fields["optimized_hlo"] = info.optimized_hlo;
    return JsonText(fields);
  }
  fields.erase("near_misses");
  std::string summary = FieldsText(fields, json);
  for (const std::string& miss : info.statistics.near_misses) {
    summary += TableText({{"near miss:", miss}});
  }
  if (info.optimized_hlo.empty()) return summary;
  summary.pop_back();
  return absl::StrCat("// ", absl::StrReplaceAll(summary, {{"\n", "\n// "}}), "\n\n",
                      info.optimized_hlo);
}

absl::Status CompileProgram(const CompileRequest& request, const Server& server) {
  const CompileOptions& options = request.program.options;
  TD_ASSIGN_OR_RETURN(const std::string program, ReadWholeFile(request.program.path));
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect(request.program.device));
  const auto& [client, call] = connection;
  if (!request.target.empty()) {
    TD_ASSIGN_OR_RETURN(const ProgramInfo info,
                        client.CompileForTarget(program, request.target, options, call));
    return Print(DescribeProgram(info, request.target, request.json));
  }
  TD_ASSIGN_OR_RETURN(const Executable executable, client.Compile(program, options, {}, call));
  return Print(DescribeProgram(executable.info(), executable.device(), request.json));
}

}  // namespace

Command CompileCommand() {
  const auto request = std::make_shared<CompileRequest>();
  Flag target = Text("--target", "NAME", request->target,
                     "A GPU that need not be present: sm_90, gfx90a, ...");
  target.excludes = "--device";
  return {.name = "compile",
          .summary = "Print a program's signature and statistics",
          .examples = {"compile model.hlo", "compile model.hlo --dump > optimized.hlo",
                       "compile model.hlo --server local --target sm_90"},
          .flags = request->program.Flags({target,
                                           Switch("--dump", request->program.options.dump,
                                                  "Also print the optimised program as HLO text"),
                                           JsonFlag(request->json)}),
          .run = [request](const Server& server) { return CompileProgram(*request, server); }};
}

}  // namespace tensord::cli
