#include "server/compile/compile_service.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <set>
#include <thread>

#include "core/base/file.h"
#include "core/plan/plan_codec.h"
#include "server/compile/digest.h"
#include "server/compile/disk_cache.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace tensord::server {
namespace {

using std::chrono_literals::operator""ms;
using testing::HasSubstr;
using testing::Not;

template <typename Condition>
bool Eventually(Condition condition) {
  for (int attempt = 0; attempt < 20'000 && !condition(); ++attempt) {
    std::this_thread::sleep_for(1ms);
  }
  return condition();
}

bool HasEnded(pid_t pid) {
  const auto stat = ReadWholeFile("/proc/" + std::to_string(pid) + "/stat");
  return !stat.ok() || stat->find(") Z ") != std::string::npos;
}

pid_t WorkerOf(const Compiled& compiled) { return std::stoi(compiled.plan->signature.name); }

// The programs are the commands of fake_worker/main.cc.
class CompileServiceTest : public testing::Test {
 protected:
  CompileServiceTest() { options_.worker_program = BuiltProgram("fake_compile_worker"); }

  void Start() { service_ = CompileService::Create(options_).value(); }

  absl::StatusOr<Compiled> Try(std::string program, std::stop_token stop = {},
                               const std::string& tenant = "") {
    return service_->Compile({.program = std::move(program)}, stop, tenant);
  }
  Compiled Compile(std::string program, const std::string& tenant = "") {
    return Try(std::move(program), {}, tenant).value();
  }

  // Starts a compilation that lasts until OpenGate.
  std::future<absl::StatusOr<Compiled>> StartWaiting(const std::string& gate,
                                                     std::stop_token stop = {},
                                                     const std::string& tenant = "") {
    return std::async(std::launch::async, [this, path = folder_.Write(gate, ""), stop, tenant] {
      return Try("wait " + path, stop, tenant);
    });
  }
  // The process that holds the gate open, or zero.
  pid_t WorkerAt(const std::string& gate) {
    std::error_code gone;
    for (const auto& process : std::filesystem::directory_iterator("/proc")) {
      if (std::filesystem::equivalent(process.path() / "exe", options_.worker_program, gone) &&
          std::filesystem::equivalent(process.path() / "fd/4", folder_.PathOf(gate), gone)) {
        return std::stoi(process.path().filename());
      }
    }
    return 0;
  }
  pid_t AwaitWorkerAt(const std::string& gate) {
    EXPECT_TRUE(Eventually([&] { return WorkerAt(gate) != 0; })) << gate;
    return WorkerAt(gate);
  }
  void OpenGate(const std::string& gate) { std::filesystem::remove(folder_.PathOf(gate)); }

  ScratchFolder folder_;
  CompileServiceOptions options_;
  std::unique_ptr<CompileService> service_;
};

TEST_F(CompileServiceTest, OneWarmWorkerServesJobAfterJob) {
  options_.warm_targets = {{.architecture = "znver3"}, {.architecture = "sm_90"}};
  Start();
  const Compiled first = Compile("warmed");
  EXPECT_EQ(first.plan->constants, "znver3sm_90");
  EXPECT_NE(WorkerOf(first), getpid());
  EXPECT_THAT(Try("refuse line 3"),
              StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("line 3")));
  const std::string large(8 << 20, 'x');
  const Compiled last = Compile("echo " + large);
  EXPECT_TRUE(last.plan->constants == large);
  EXPECT_EQ(WorkerOf(last), WorkerOf(first));
}

TEST_F(CompileServiceTest, NamesAWorkerProgramThatIsMissing) {
  options_.worker_program = folder_.PathOf("absent");
  EXPECT_THAT(CompileService::Create(options_),
              StatusIs(absl::StatusCode::kNotFound, HasSubstr("absent")));
}

TEST_F(CompileServiceTest, KeysTheCacheOnAllThatShapesAPlan) {
  Start();
  std::vector<compiler::Job> jobs(7, {.program = "echo a"});
  jobs[1].program = "echo b";
  jobs[2].options.fusion = false;
  jobs[3].options.backend_options["name"] = "value";
  jobs[4].target.features = "+avx2";
  jobs[5].limits.max_rank = 4;
  jobs[6].refused_calls = {1};
  for (compiler::Job& job : jobs) {
    const Compiled first = service_->Compile(job, {}).value();
    job.threads = 9;
    const Compiled second = service_->Compile(job, {}).value();
    EXPECT_FALSE(first.from_cache);
    EXPECT_TRUE(second.from_cache);
    EXPECT_EQ(second.plan, first.plan);
  }
}

TEST_F(CompileServiceTest, MemoryCacheDropsWhatWasUsedLongestAgo) {
  options_.memory_cache_bytes = 25'000;
  Start();
  const auto hits = [&](char name) {
    return Compile("echo " + std::string(10'000, name)).from_cache;
  };
  const std::vector<bool> found = {hits('a'), hits('b'), hits('a'),
                                   hits('c'), hits('a'), hits('b')};
  EXPECT_THAT(found, testing::ElementsAre(false, false, true, false, true, false));
}

TEST_F(CompileServiceTest, DiskCacheOutlivesTheServiceAndDamageCostsARecompile) {
  options_.cache_dir = folder_.path();
  Start();
  EXPECT_FALSE(Compile("echo a").from_cache);
  Start();
  EXPECT_TRUE(Compile("echo a").from_cache);
  folder_.Write(folder_.List().at(0), "damaged");
  Start();
  const Compiled again = Compile("echo a");
  EXPECT_FALSE(again.from_cache);
  EXPECT_EQ(again.plan->constants, "a");
}

TEST_F(CompileServiceTest, AnInvalidPlanIsRefusedAndNotCached) {
  options_.cache_dir = folder_.path();
  Start();
  EXPECT_THAT(Try("overrun").status().ToString(), HasSubstr("the compiled plan is invalid"));
  EXPECT_THAT(service_->Compile({.program = "overrun", .options = {.use_cache = false}}, {})
                  .status()
                  .ToString(),
              HasSubstr("the compiled plan is invalid"));
  EXPECT_THAT(folder_.List(), testing::IsEmpty());
}

TEST_F(CompileServiceTest, AnInvalidPlanOnTheDiskCostsARecompile) {
  options_.cache_dir = folder_.path();
  Start();
  const std::string key = Compile("echo a").key;
  const auto compile_after_storing = [&](const Plan& plan) {
    DiskCache(folder_.path(), options_.disk_cache_bytes, BuildId()).Insert(key, EncodePlan(plan));
    Start();
    return Compile("echo a").plan->constants;
  };
  EXPECT_EQ(compile_after_storing({.constants = "stored"}), "stored");
  EXPECT_EQ(compile_after_storing({.constants = "stored", .steps = {{SeedStep{{.size = 8}}}}}),
            "a");
  Start();
  EXPECT_TRUE(Compile("echo a").from_cache);
}

TEST_F(CompileServiceTest, WorksWithACacheFolderThatCannotBeMade) {
  options_.cache_dir = folder_.Write("file", "") + "/cache";
  Start();
  EXPECT_EQ(Compile("echo a").plan->constants, "a");
}

TEST_F(CompileServiceTest, WithoutCacheNeitherReadsNorFillsOne) {
  options_.cache_dir = folder_.path();
  Start();
  const compiler::Job uncached{.program = "echo a", .options = {.use_cache = false}};
  EXPECT_FALSE(service_->Compile(uncached, {}).value().from_cache);
  EXPECT_THAT(folder_.List(), testing::IsEmpty());
  EXPECT_FALSE(Compile("echo a").from_cache);
  EXPECT_EQ(service_->Compile(uncached, {}).value().plan->statistics.flops, 3);
}

TEST_F(CompileServiceTest, EqualJobsRunOnceEvenIfTheFirstCallerLeaves) {
  Start();
  std::stop_source stop_first;
  auto first = StartWaiting("gate", stop_first.get_token());
  const pid_t worker = AwaitWorkerAt("gate");
  auto second = StartWaiting("gate");
  auto third = StartWaiting("gate");
  std::this_thread::sleep_for(500ms);  // Nothing shows when they have joined.
  stop_first.request_stop();
  EXPECT_TRUE(absl::IsCancelled(first.get().status()));
  OpenGate("gate");
  const Compiled compiled = second.get().value();
  EXPECT_EQ(WorkerOf(compiled), worker);
  EXPECT_EQ(third.get().value().plan, compiled.plan);
}

TEST_F(CompileServiceTest, TheLastCallerToLeaveKillsTheWorker) {
  Start();
  std::stop_source stop;
  auto result = StartWaiting("gate", stop.get_token());
  const pid_t worker = AwaitWorkerAt("gate");
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(result.get().status()));
  EXPECT_TRUE(HasEnded(worker));
  EXPECT_EQ(Compile("echo a").plan->constants, "a");
}

TEST_F(CompileServiceTest, JobsBeyondTheWorkersWaitAndCanBeCancelled) {
  options_.max_workers = 2;
  Start();
  auto first = StartWaiting("first");
  auto second = StartWaiting("second");
  EXPECT_NE(AwaitWorkerAt("first"), AwaitWorkerAt("second"));
  std::stop_source stop;
  auto cancelled = StartWaiting("cancelled", stop.get_token());
  auto queued = std::async(std::launch::async, [&] { return Compile("echo a"); });
  EXPECT_EQ(queued.wait_for(50ms), std::future_status::timeout);
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(cancelled.get().status()));
  OpenGate("first");
  EXPECT_EQ(WorkerOf(queued.get()), WorkerOf(first.get().value()));
  OpenGate("second");
  EXPECT_TRUE(second.get().ok());
}

TEST_F(CompileServiceTest, AWorkerServesOneTenantOnly) {
  Start();
  const pid_t of_ada = WorkerOf(Compile("echo 1", "ada"));
  const pid_t of_bob = WorkerOf(Compile("echo 2", "bob"));
  EXPECT_NE(of_ada, of_bob);
  EXPECT_EQ(WorkerOf(Compile("echo 3", "ada")), of_ada);
  EXPECT_EQ(WorkerOf(Compile("echo 4", "bob")), of_bob);
}

TEST_F(CompileServiceTest, KeepsOnlyTheIdleWorkersThatWereUsedLast) {
  options_.max_workers = 1;
  Start();
  std::vector<bool> ended;
  for (const pid_t worker : {WorkerOf(Compile("echo", "ada")), WorkerOf(Compile("echo", "bob")),
                             WorkerOf(Compile("echo", "eve"))}) {
    ended.push_back(HasEnded(worker));
  }
  EXPECT_THAT(ended, testing::ElementsAre(true, false, false));
}

TEST_F(CompileServiceTest, ATenantsFirstJobPassesAnothersUntilTwiceAsManyRun) {
  options_.max_workers = 1;
  Start();
  auto of_ada = StartWaiting("ada", {}, "ada");
  AwaitWorkerAt("ada");
  auto queued = StartWaiting("queued", {}, "ada");
  EXPECT_EQ(Compile("echo a", "bob").plan->constants, "a");
  auto of_bob = StartWaiting("bob", {}, "bob");
  AwaitWorkerAt("bob");
  auto of_eve = StartWaiting("eve", {}, "eve");
  EXPECT_EQ(of_eve.wait_for(200ms), std::future_status::timeout);
  EXPECT_EQ(WorkerAt("eve"), 0);
  OpenGate("bob");
  AwaitWorkerAt("eve");
  EXPECT_EQ(WorkerAt("queued"), 0);
  for (const char* gate : {"ada", "queued", "eve"}) OpenGate(gate);
  for (auto* job : {&of_ada, &of_bob, &of_eve, &queued}) EXPECT_OK(job->get());
}

TEST_F(CompileServiceTest, AFreeWorkerGoesToTheTenantWithTheFewestRunning) {
  options_.max_workers = 4;
  Start();
  const std::vector<std::string> gates = {"ada1", "ada2", "ada3", "bob1", "ada4", "bob2"};
  std::vector<std::future<absl::StatusOr<Compiled>>> jobs;
  for (const std::string& gate : gates) {
    jobs.push_back(StartWaiting(gate, {}, gate.substr(0, 3)));
    if (jobs.size() <= 4) AwaitWorkerAt(gate);
    if (jobs.size() > 4) std::this_thread::sleep_for(300ms);  // Nothing shows when it is queued.
  }
  OpenGate("ada1");
  AwaitWorkerAt("bob2");
  EXPECT_EQ(WorkerAt("ada4"), 0);
  for (const std::string& gate : gates) OpenGate(gate);
}

TEST_F(CompileServiceTest, AThreadThatTheCompilerCannotStartFailsOneJob) {
  Start();
  EXPECT_THAT(Try("no-thread"),
              StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("no further thread")));
  EXPECT_EQ(Compile("echo a").plan->constants, "a");
}

TEST_F(CompileServiceTest, ACrashFailsOneJobWithItsOwnLastWords) {
  Start();
  Compile("print an earlier job's words");
  const absl::StatusOr<Compiled> crashed = Try("crash LLVM ERROR: cannot select");
  EXPECT_THAT(crashed,
              StatusIs(absl::StatusCode::kInternal, HasSubstr("(Aborted): LLVM ERROR: cannot")));
  EXPECT_EQ(Compile("echo a").plan->constants, "a");
}

TEST_F(CompileServiceTest, AWorkerThatDiedWhileIdleFailsNoJob) {
  Start();
  const pid_t worker = WorkerOf(Compile("echo a"));
  kill(worker, SIGKILL);
  siginfo_t info;
  ASSERT_EQ(waitid(P_PID, worker, &info, WEXITED | WNOWAIT), 0);
  EXPECT_EQ(Compile("echo b").plan->constants, "b");
}

TEST_F(CompileServiceTest, NamesTheTimeLimit) {
  options_.max_compile_time = 100ms;
  Start();
  EXPECT_THAT(StartWaiting("gate").get(),
              StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("max-compile-time, 0.1 s")));
}

TEST_F(CompileServiceTest, NamesTheMemoryLimit) {
#if defined(__SANITIZE_ADDRESS__) || defined(_GLIBCXX_TSAN)
  GTEST_SKIP() << "a sanitizer's allocator ends the process, and calls no new-handler";
#endif
  options_.max_compile_memory_bytes = 100 << 20;
  Start();
  EXPECT_TRUE(Try("hoard 20").ok());
  EXPECT_THAT(Try("hoard 4000"), StatusIs(absl::StatusCode::kResourceExhausted,
                                          HasSubstr("max-compile-memory, 104857600")));
  EXPECT_TRUE(Try("hoard 21").ok());
}

TEST_F(CompileServiceTest, ReplacesAWorkerThatHasGrown) {
  Start();
  const pid_t worker = WorkerOf(Compile("hoard 400"));
  EXPECT_TRUE(HasEnded(worker));
}

TEST_F(CompileServiceTest, WorkersHaveRoomToRecurse) {
  Start();
  EXPECT_EQ(Compile("recurse 40000").plan->constants, "40000");
}

TEST_F(CompileServiceTest, ALoneJobMayUseEveryCore) {
  options_.cores = 3;
  Start();
  EXPECT_EQ(Compile("threads").plan->constants, "3");
}

TEST_F(CompileServiceTest, WorkersInheritNoSecretAndNoDescriptor) {
  setenv("TENSORD_TOKEN", "a-secret", 1);
  const FileDescriptor secret_file(open(folder_.Write("secret", "").c_str(), O_RDONLY));
  Start();
  const Compiled compiled = Compile("environment");
  EXPECT_THAT(compiled.plan->constants,
              testing::AllOf(HasSubstr("PATH="), Not(HasSubstr("secret"))));
  std::set<std::string> descriptors;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/" + compiled.plan->signature.name + "/fd")) {
    descriptors.insert(entry.path().filename());
  }
  EXPECT_THAT(descriptors, testing::ElementsAre("0", "1", "2", "3"));
}

TEST_F(CompileServiceTest, ABusyWorkerDiesWithTheDaemon) {
  const pid_t daemon = fork();
  if (daemon == 0) {
    Start();
    StartWaiting("gate").wait();
    _exit(0);
  }
  const pid_t worker = AwaitWorkerAt("gate");
  kill(daemon, SIGKILL);
  waitpid(daemon, nullptr, 0);
  EXPECT_TRUE(Eventually([&] { return HasEnded(worker); }));
}

}  // namespace
}  // namespace tensord::server
