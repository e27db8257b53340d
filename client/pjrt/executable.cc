#include "client/pjrt/executable.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "client/pjrt/client.h"
#include "client/pjrt/interrupts.h"
#include "client/pjrt/placement.h"
#include "client/pjrt/table.h"
#include "client/pjrt/trace.h"
#include "client/pjrt/values.h"
#include "core/base/status_macros.h"

namespace tensord::pjrt {
namespace {

constexpr std::string_view kProgramFormat = "mlir";

thread_local std::weak_ptr<const CompiledProgram> last_asked_program;

// Like Shape::Leaves, but it keeps tokens.
void Flatten(const Shape& shape, std::vector<Shape>& values) {
  if (!shape.is_tuple()) return values.push_back(shape);
  for (const Shape& element : shape.elements()) Flatten(element, values);
}

std::vector<Shape> Flattened(const Shape& shape) {
  std::vector<Shape> values;
  Flatten(shape, values);
  return values;
}

absl::Status CompileProgram(abi::ClientCompile& args) {
  if (abi::View(args.program->format) != kProgramFormat) {
    return absl::UnimplementedError(
        absl::StrFormat("tensord takes programs in PJRT's format 'mlir', got '%s'",
                        AbslView(abi::View(args.program->format))));
  }
  TD_ASSIGN_OR_RETURN(const int64_t id, ReadDeviceId(abi::View(args.options)));
  TD_ASSIGN_OR_RETURN(PluginDevice* const device, args.object->FindDevice(id));
  TD_ASSIGN_OR_RETURN(const bool deterministic, ReadDeterministic(abi::View(args.options)));
  CompileOptions options;
  if (deterministic) options.backend_options["deterministic"] = "true";
  std::string code(args.program->code, args.program->code_size);
  const InterruptibleCall call;
  const Trace::Time start = Trace::Now();
  TD_ASSIGN_OR_RETURN(Executable executable,
                      device->client.Compile(code, options, device->info.name, call.options()));
  if (const std::shared_ptr<Trace> trace = Trace::Current()) {
    trace->Add(Trace::Track::kCompiles, "compile " + executable.signature().name, start);
  }
  args.executable = new PluginExecutable{std::make_shared<CompiledProgram>(
      *device, std::move(executable), std::move(code), options,
      compile_hints != nullptr ? *compile_hints : CompileHints())};
  return {};
}

void GetOutputDimensions(abi::ExecutableOutputDimensions& args) {
  const ValueList& results = args.object->program->results;
  args.count = results.size();
  args.dims = results.dims.data();
  args.ranks = results.ranks.data();
}

template <const ValueList CompiledProgram::* kValues>
void GetMemoryKinds(abi::ExecutableOutputMemoryKinds& args) {
  const ValueList& values = *args.object->program.*kValues;
  args.count = values.size();
  args.kinds = values.memory_kinds.data();
  args.kind_sizes = values.memory_kind_sizes.data();
}

void GetCosts(abi::ExecutableGetCostAnalysis& args) {
  args.count = args.object->program->costs.size();
  args.properties = args.object->program->costs.data();
}

void GetMemoryUse(abi::ExecutableGetCompiledMemoryStats& args) {
  const CompiledProgram& program = *args.object->program;
  const ProgramInfo& info = program.executable.info();
  abi::ClearAnswers(args);
  args.device = {.code = info.statistics.constant_bytes,
                 .arguments = program.parameters.bytes,
                 .outputs = program.results.bytes,
                 .aliases = program.aliased_bytes,
                 .scratch = info.scratch_bytes};
  args.peak = args.device.code + args.device.arguments + args.device.outputs - args.device.aliases +
              args.device.scratch;
}

// XLA could not read tensord's optimised program, so this is the one that was compiled. The caller
// asks first for the size, with no room for the code.
void GetProgram(abi::ExecutableOptimizedProgram& args) {
  const std::string& code = args.object->program->code;
  abi::Program& out = *args.answer;
  out.format = kProgramFormat;
  if (out.code != nullptr) code.copy(out.code, out.code_size);
  out.code_size = code.size();
}

void DeleteExecutable(abi::LoadedExecutableDelete& args) { args.object->deleted = true; }

void AddLoadedExecutables(Table& table) {
  using Loaded = const PluginExecutable&;
  static constexpr abi::LogicalDevice kOnlyDevice[1] = {};
  table.Deletes<abi::LoadedExecutableDestroy>();
  table.Handle<abi::LoadedExecutableDelete, DeleteExecutable>();
  table.Answer<abi::LoadedExecutableIsDeleted>([](Loaded e) { return e.deleted.load(); });
  table.Answer<abi::LoadedExecutableGetExecutable>(
      [](Loaded e) { return new PluginExecutable{e.program}; });
  table.Answer<abi::LoadedExecutableGetDeviceAssignment>(
      [](Loaded e) { return ToOwnedText(WriteDeviceAssignment(e.program->device.id)); });
  table.Answer<abi::LoadedExecutableAddressableDevices>(
      [](Loaded e) { return std::span(e.program->device.self); });
  table.Answer<abi::LoadedExecutableAddressableDeviceLogicalIds>(
      [](Loaded) { return std::span(kOnlyDevice); });
}

}  // namespace

absl::StatusOr<std::string> OptimizedTextOfLastAsked() {
  const std::shared_ptr<const CompiledProgram> program =
      std::exchange(last_asked_program, {}).lock();
  if (program == nullptr) return "";
  CompileOptions options = program->options;
  options.dump = true;
  const InterruptibleCall call;
  TD_ASSIGN_OR_RETURN(const Executable again,
                      program->device.client.Compile(program->code, options,
                                                     program->device.info.name, call.options()));
  return again.info().optimized_hlo;
}

ValueList::ValueList(std::vector<Shape> values, abi::List<char> given_memories)
    : shapes(std::move(values)),
      memories(given_memories.items().begin(), given_memories.items().end()) {
  memories.resize(size());
  for (const int memory : memories) {
    memory_kinds.push_back(kMemoryKinds[memory].data());
    memory_kind_sizes.push_back(kMemoryKinds[memory].size());
  }
  for (const Shape& shape : shapes) {
    types.push_back(ToPjrtType(shape));
    dims.insert(dims.end(), shape.dims().begin(), shape.dims().end());
    ranks.push_back(shape.rank());
    layouts.push_back(&shape.layout());
    if (shape.is_array()) bytes += shape.byte_size();
  }
}

CompiledProgram::CompiledProgram(PluginDevice& place, Executable compiled, std::string source,
                                 CompileOptions given_options, const CompileHints& hints)
    : device(place),
      executable(std::move(compiled)),
      code(std::move(source)),
      options(std::move(given_options)),
      only_prints(hints.only_prints),
      parameters(Flattened(Shape::Tuple(executable.signature().parameters)),
                 hints.parameter_memories),
      results(Flattened(executable.signature().result), hints.result_memories),
      result_shapes(std::make_shared<std::vector<Shape>>(results.shapes)),
      pure(executable.signature().channels.empty() && !results.shapes.empty() &&
           std::ranges::all_of(results.shapes, &Shape::is_array)),
      donated(parameters.size()) {
  std::vector<size_t> leaves;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters.shapes[i].is_array()) leaves.push_back(i);
  }
  for (const Alias& alias : executable.signature().aliases) {
    donated[leaves.at(alias.parameter)] = true;
    aliased_bytes += parameters.shapes[leaves[alias.parameter]].byte_size();
  }
  const CompileStatistics& statistics = executable.info().statistics;
  costs = {Named("flops", statistics.flops),
           Named("bytes accessed", parameters.bytes + results.bytes),
           Named("kernel launches", statistics.kernel_launches),
           Named("library calls", statistics.library_calls)};
}

void AddExecutables(Table& table) {
  using Compiled = const PluginExecutable&;
  table.Handle<abi::ClientCompile, CompileProgram>();
  table.Deletes<abi::ExecutableDestroy>();
  table.Answer<abi::ExecutableName>(
      [](Compiled e) { return abi::Text(e.program->executable.signature().name); });
  table.Constant<abi::ExecutableNumReplicas, 1>();
  table.Constant<abi::ExecutableNumPartitions, 1>();
  table.Answer<abi::ExecutableNumOutputs>([](Compiled e) { return e.program->results.size(); });
  table.Answer<abi::ExecutableSizeOfGeneratedCodeInBytes>([](Compiled e) {
    last_asked_program = e.program;
    return e.program->executable.info().statistics.constant_bytes;
  });
  table.Answer<abi::ExecutableOutputElementTypes>(
      [](Compiled e) { return std::span(e.program->results.types); });
  table.Handle<abi::ExecutableOutputDimensions, GetOutputDimensions>();
  table.Handle<abi::ExecutableOutputMemoryKinds, GetMemoryKinds<&CompiledProgram::results>>();
  table.Handle<abi::ExecutableParameterMemoryKinds, GetMemoryKinds<&CompiledProgram::parameters>>();
  table.Handle<abi::ExecutableGetCostAnalysis, GetCosts>();
  table.Handle<abi::ExecutableGetCompiledMemoryStats, GetMemoryUse>();
  table.Handle<abi::ExecutableOptimizedProgram, GetProgram>();
  AddLoadedExecutables(table);
}

}  // namespace tensord::pjrt
