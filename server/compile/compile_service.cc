#include "server/compile/compile_service.h"

#include <absl/functional/function_ref.h>

#include <condition_variable>
#include <functional>
#include <new>
#include <optional>
#include <system_error>
#include <thread>
#include <unordered_map>
#include <utility>

#include "core/base/mutex.h"
#include "core/base/status_macros.h"
#include "core/plan/plan_codec.h"
#include "core/plan/verify_plan.h"
#include "server/compile/digest.h"
#include "server/compile/disk_cache.h"
#include "server/compile/plan_cache.h"
#include "server/compile/worker_pool.h"

namespace tensord::server {
namespace {

struct KeyedJob {
  compiler::Job job;  // Without its program.
  std::string program;
  std::string tenant;
  bool use_cache;
  std::string key;
};

KeyedJob WithKey(compiler::Job job, std::string_view tenant) {
  std::string program = std::exchange(job.program, {});
  // The plan depends on neither of these.
  const bool use_cache = std::exchange(job.options.use_cache, true);
  job.threads = 1;
  std::string key = Digest({tenant, EncodeJob(job), program});
  return {std::move(job), std::move(program), std::string(tenant), use_cache, std::move(key)};
}

// Turns a lack of threads or memory into an error of this one compilation.
absl::StatusOr<Compiled> UnlessExhausted(absl::FunctionRef<absl::StatusOr<Compiled>()> compile) {
  try {
    return compile();
  } catch (const std::system_error&) {
    return absl::ResourceExhaustedError(kOutOfThreadsNotice);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the daemon has no memory left for the compiled program");
  }
}

// A compilation that several callers wait for. It has its own thread, so that any of them can
// leave, and is stopped when the last one lets go of it.
class SharedCompilation {
 public:
  explicit SharedCompilation(std::function<absl::StatusOr<Compiled>(std::stop_token)> compile)
      : thread_([this, compile = std::move(compile)](std::stop_token stop) {
          absl::StatusOr<Compiled> result = compile(stop);
          const MutexLock lock(mutex_);
          result_ = std::move(result);
          ended_.notify_all();
        }) {}

  absl::StatusOr<Compiled> Await(std::stop_token stop) {
    const MutexLock lock(mutex_);
    if (ended_.wait(mutex_, stop, [this] {
          mutex_.AssertHeld();
          return result_.has_value();
        }))
      return *result_;
    return absl::CancelledError("the compilation was cancelled");
  }

 private:
  Mutex mutex_;
  std::condition_variable_any ended_;
  std::optional<absl::StatusOr<Compiled>> result_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;  // Last, so that it is joined first.
};

class CachingCompileService final : public CompileService {
 public:
  explicit CachingCompileService(const CompileServiceOptions& options)
      : workers_(options), memory_cache_(options.memory_cache_bytes) {
    // Without a build id, another build's plans could not be told from ours.
    if (std::string build_id = BuildId(); !options.cache_dir.empty() && !build_id.empty()) {
      disk_cache_.emplace(options.cache_dir, options.disk_cache_bytes, std::move(build_id));
    }
  }

  absl::Status WarmUp() {
    Digest({});  // OpenSSL takes milliseconds to set itself up.
    return workers_.KeepOneSpare();
  }

  absl::StatusOr<Compiled> Compile(compiler::Job job, std::stop_token stop,
                                   std::string_view tenant) override {
    return UnlessExhausted([&] {
      KeyedJob keyed = WithKey(std::move(job), tenant);
      return keyed.use_cache ? CompileOnce(std::move(keyed), stop) : CompileUncached(keyed, stop);
    });
  }

 private:
  absl::StatusOr<Compiled> CompileUncached(const KeyedJob& keyed, std::stop_token stop) {
    TD_ASSIGN_OR_RETURN(const std::string bytes,
                        workers_.Compile(keyed.job, keyed.program, keyed.tenant, stop));
    return ToCompiled(keyed.key, bytes, /*from_cache=*/false);
  }

  // Every plan passes through here, from a worker or from the disk.
  static absl::StatusOr<Compiled> ToCompiled(const std::string& key, std::string_view encoded_plan,
                                             bool from_cache) {
    TD_ASSIGN_OR_RETURN(Plan plan, DecodePlan(encoded_plan));
    TD_RETURN_IF_ERROR(VerifyPlan(plan));
    return Compiled{std::make_shared<const Plan>(std::move(plan)), key, from_cache};
  }

  absl::StatusOr<Compiled> CompileOnce(KeyedJob keyed, std::stop_token stop) {
    std::shared_ptr<SharedCompilation> compilation;
    {
      const MutexLock lock(mutex_);
      if (auto plan = memory_cache_.Find(keyed.key)) return Compiled{plan, keyed.key, true};
      std::erase_if(running_, [](const auto& entry) { return entry.second.expired(); });
      std::weak_ptr<SharedCompilation>& entry = running_[keyed.key];
      compilation = entry.lock();
      if (!compilation) {
        entry = compilation = std::make_shared<SharedCompilation>(
            [this, keyed = std::move(keyed)](std::stop_token all_left) {
              return UnlessExhausted([&] { return FillCaches(keyed, all_left); });
            });
      }
    }
    return compilation->Await(stop);
  }

  absl::StatusOr<Compiled> FillCaches(const KeyedJob& keyed, std::stop_token stop) {
    std::optional<std::string> bytes = disk_cache_ ? disk_cache_->Find(keyed.key) : std::nullopt;
    absl::StatusOr<Compiled> compiled = absl::NotFoundError("it is not on the disk");
    if (bytes) compiled = ToCompiled(keyed.key, *bytes, /*from_cache=*/true);
    if (!compiled.ok()) {  // An invalid entry is replaced, like a damaged one.
      TD_ASSIGN_OR_RETURN(bytes, workers_.Compile(keyed.job, keyed.program, keyed.tenant, stop));
      TD_ASSIGN_OR_RETURN(compiled, ToCompiled(keyed.key, *bytes, /*from_cache=*/false));
      if (disk_cache_) disk_cache_->Insert(keyed.key, *bytes);
    }
    memory_cache_.Insert(keyed.key, compiled->plan, std::ssize(*bytes));
    return compiled;
  }

  WorkerPool workers_;
  PlanCache memory_cache_;
  std::optional<DiskCache> disk_cache_;
  Mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<SharedCompilation>> running_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<CompileService>> CompileService::Create(
    const CompileServiceOptions& options) {
  auto service = std::make_unique<CachingCompileService>(options);
  TD_RETURN_IF_ERROR(service->WarmUp());
  return service;
}

}  // namespace tensord::server
