#include "server/session/programs.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "core/array/packing.h"
#include "core/base/status_macros.h"
#include "server/runtime/program_cost.h"
#include "server/session/tenant_resources.h"

namespace tensord::server {
namespace {

// Well under the time at which a CPU device wakes its other threads.
constexpr std::chrono::microseconds kBriefTime{8};

// Makes room for all that a compiled program still lacks at once, so that no session is ended for
// only a part of it. `to_load` is null if it is loaded already. Gives its place among the tenant's
// executables, if it needs one.
absl::StatusOr<Quota::Ticket> MakeRoomToLoad(const Plan* to_load, bool needs_place,
                                             TenantResources& tenant, const Reclaimer& reclaimer,
                                             const std::stop_token& stop) {
  const bool loads = to_load != nullptr;
  reclaimer.MakeRoom(
      {{loads ? &tenant.loaded_programs : nullptr, 1},
       {loads ? &tenant.loaded_bytes : nullptr, loads ? EstimateHostBytes(*to_load) : 0},
       {needs_place ? &tenant.handles : nullptr, 1},
       {needs_place ? &tenant.executables : nullptr, 1}},
      stop);
  if (!needs_place) return Quota::Ticket();
  TD_RETURN_IF_ERROR(tenant.handles.CheckRoom(1));
  return reclaimer.holdings()->Take(tenant.executables, 1);
}

// Takes the plan's part of the limits on loaded programs.
absl::StatusOr<std::vector<Quota::Ticket>> TakeRoomToLoad(const Plan& plan,
                                                          TenantResources& tenant) {
  std::vector<Quota::Ticket> tickets;
  TD_ASSIGN_OR_RETURN(tickets.emplace_back(), tenant.loaded_programs.TakeOne());
  TD_ASSIGN_OR_RETURN(tickets.emplace_back(), tenant.loaded_bytes.Take(EstimateHostBytes(plan)));
  return tickets;
}

void NoteHolder(const std::shared_ptr<const LoadedProgram>& program, TenantResources& tenant,
                const Reclaimer& reclaimer) {
  const Plan& plan = *program->plan;
  Amounts amounts;
  if (!plan.constants.empty()) {
    amounts = reclaimer.holdings()->AmountsOfBlock(*program->device, std::ssize(plan.constants));
  }
  amounts[&tenant.loaded_programs] = 1;
  amounts[&tenant.loaded_bytes] = EstimateHostBytes(plan);
  tenant.shared.Add(program, amounts, reclaimer.holdings(), /*counted=*/false);
}

std::shared_ptr<const LoadedProgram> MakeLoadedProgram(backends::Device& device,
                                                       std::shared_ptr<const Plan> plan,
                                                       std::unique_ptr<backends::Program> code,
                                                       std::vector<Quota::Ticket> tickets) {
  auto program = std::make_shared<LoadedProgram>();
  const Signature& signature = plan->signature;
  program->parameters = Shape::Tuple(signature.parameters).Leaves();
  for (const Shape& leaf : signature.result.Leaves()) {
    program->results.push_back({std::make_shared<Shape>(leaf), DeviceBytes(leaf)});
  }
  for (const Alias& alias : signature.aliases) {
    program->results[alias.result].aliased_parameter = alias.parameter;
  }
  program->device = &device;
  program->plan = std::move(plan);
  program->code = std::move(code);
  program->tickets = std::move(tickets);
  program->estimated_time = EstimateRunTime(*program->plan);
  program->run_times->least_each = LeastCountedTime(*program->plan);
  program->brief = program->estimated_time && *program->estimated_time <= kBriefTime;
  return program;
}

Dims AxesThatMatter(const Shape& shape) {
  Dims order = shape.layout().minor_to_major;
  std::erase_if(order, [&](int64_t axis) { return shape.dim(axis) == 1; });
  return order;
}

}  // namespace

absl::StatusOr<Compilation> ProgramLoader::Load(compiler::Job job, TenantResources& tenant,
                                                backends::Device& device,
                                                const Reclaimer& reclaimer, For user,
                                                std::stop_token stop) {
  TD_ASSIGN_OR_RETURN(job.target, device.target());
  job.limits = options_.limits;
  TD_ASSIGN_OR_RETURN(Compiled compiled, compiler_->Compile(job, stop, tenant.tenant));
  backends::MemoryAccount& account = reclaimer.AccountOn(device);
  const Key key(&account, compiled.key);
  const auto shared = job.options.use_cache ? FindLoaded(key) : nullptr;
  TD_ASSIGN_OR_RETURN(const Quota::Ticket place,
                      MakeRoomToLoad(shared ? nullptr : compiled.plan.get(), user == For::kClient,
                                     tenant, reclaimer, stop));
  if (shared != nullptr) {
    NoteHolder(shared, tenant, reclaimer);
    return Compilation{shared->plan, shared, /*from_cache=*/true, place};
  }
  // Each round turns at least one more library call into generated code.
  while (true) {
    TD_ASSIGN_OR_RETURN(auto tickets, TakeRoomToLoad(*compiled.plan, tenant));
    const std::string& constants = compiled.plan->constants;
    const MemorySize needed =
        constants.empty() ? MemorySize() : MemorySize::OfBlock(std::ssize(constants));
    TD_ASSIGN_OR_RETURN(backends::Loaded loaded, reclaimer.KeepTrying(device, needed, stop, [&] {
      return device.Load(compiled.plan, &account);
    }));
    if (loaded.program != nullptr) {
      auto program =
          MakeLoadedProgram(device, compiled.plan, std::move(loaded.program), std::move(tickets));
      NoteHolder(program, tenant, reclaimer);
      if (job.options.use_cache) Remember(key, program);
      return Compilation{compiled.plan, program, compiled.from_cache, place};
    }
    const size_t refused_before = job.refused_calls.size();
    for (const int32_t call : loaded.refused_calls) {
      if (std::ranges::count(job.refused_calls, call) == 0) job.refused_calls.push_back(call);
    }
    if (job.refused_calls.size() == refused_before) {
      return absl::InternalError("the compiler kept a library call that the device had refused");
    }
    TD_ASSIGN_OR_RETURN(compiled, compiler_->Compile(job, stop, tenant.tenant));
    tickets.clear();
    TD_RETURN_IF_ERROR(
        MakeRoomToLoad(compiled.plan.get(), /*needs_place=*/false, tenant, reclaimer, stop)
            .status());
  }
}

absl::StatusOr<Compilation> ProgramLoader::CompileFor(compiler::Job job, const std::string& tenant,
                                                      const std::string& target,
                                                      std::stop_token stop) {
  TD_ASSIGN_OR_RETURN(job.target, TargetNamed(target));
  job.target.device_library_path = options_.backends.device_library_path;
  job.target.linker_path = options_.backends.linker_path;
  job.limits = options_.limits;
  TD_ASSIGN_OR_RETURN(const Compiled compiled, compiler_->Compile(std::move(job), stop, tenant));
  return Compilation{compiled.plan, nullptr, compiled.from_cache};
}

std::shared_ptr<const LoadedProgram> ProgramLoader::FindLoaded(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = loaded_.find(key);
  return found == loaded_.end() ? nullptr : found->second.lock();
}

void ProgramLoader::Remember(const Key& key, const std::shared_ptr<const LoadedProgram>& program) {
  const std::lock_guard lock(mutex_);
  if (loaded_.size() >= sweep_loaded_at_) {
    std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
    sweep_loaded_at_ = 2 * loaded_.size() + 16;
  }
  loaded_[key] = program;
}

bool SameMemoryOrder(const Shape& a, const Shape& b) {
  return a.layout() == b.layout() || a.element_count() == 0 ||
         AxesThatMatter(a) == AxesThatMatter(b);
}

compiler::Job RelayoutJob(const Shape& from, const Shape& to) {
  compiler::Job job;
  job.program = absl::StrFormat(
      "HloModule relayout\nENTRY main {\n  p = %s parameter(0)\n  ROOT c = %s copy(p)\n}\n",
      from.ToString(), to.ToString());
  job.options.result_layouts = {to.layout()};
  return job;
}

}  // namespace tensord::server
