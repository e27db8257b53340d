// Running a daemon: settings, logs, metrics, health, draining and faults.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <tensord/admin.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "core/base/file.h"
#include "proto/wire/posix.h"
#include "server/daemon/health.h"
#include "tests/backends/fake_hip/control.h"
#include "tests/client/fixture.h"
#include "tests/server/harness/tenants.h"

namespace tensord {
namespace {

using harness::DaemonProcess;
using testing::Not;
using testing::Pair;

class OperationTest : public testing::Test {
 protected:
  void Start(std::vector<std::string> flags = {}, const std::string& backends = "cpu") {
    flags.insert(flags.end(), {"--backends", backends, "--cpu-threads", "1", "--health-listen",
                               "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"});
    daemon_ = Must(DaemonProcess::Start(flags));
    health_ = Must(wire::Address::Parse(daemon_->ReadAddress()));
    metrics_ = Must(wire::Address::Parse(daemon_->ReadAddress()));
  }

  Result<Client> Connect() { return Client::Connect({.address = daemon_->address()}); }
  pid_t pid() { return daemon_->process().pid(); }
  bool IsServing() { return server::AskForHealth(health_).ok(); }

  std::string Scrape() {
    const FileDescriptor socket = harness::ConnectToLoopback(metrics_.port);
    wire::SendAll(socket.get(), wire::AsBytes("GET /metrics HTTP/1.0\r\n\r\n"));
    std::string page;
    char block[4096];
    for (ssize_t size = 0; (size = recv(socket.get(), block, sizeof(block), 0)) > 0;)
      page.append(block, size);
    return page;
  }

  // The daemon's only children.
  std::vector<pid_t> Workers() {
    std::vector<pid_t> workers;
    for (const auto& task :
         std::filesystem::directory_iterator(absl::StrCat("/proc/", pid(), "/task"))) {
      std::ifstream children(task.path() / "children");
      for (pid_t child = 0; children >> child;) workers.push_back(child);
    }
    return workers;
  }

  const ScratchFolder folder_;
  std::unique_ptr<DaemonProcess> daemon_;
  wire::Address health_;
  wire::Address metrics_;
};

TEST_F(OperationTest, AFlagComesFromTheCommandLineElseAFileElseTheEnvironment) {
  const ScopedVariable file("TENSORD_CONFIG",
                            folder_.Write("conf", "# Two.\ncpu-devices = 2\nbackends = null\n"));
  const ScopedVariable count("TENSORD_CPU_DEVICES", "3");
  const ScopedVariable memory("TENSORD_DEVICE_MEMORY", "1MiB");
  Start();
  const std::vector<DeviceInfo> devices = Must(Connect()).devices();
  ASSERT_EQ(devices.size(), 2);
  EXPECT_EQ(devices[0].memory_limit_bytes, kMiB);
  const std::pair<const char*, const char*> mistakes[] = {
      {"cpu-devcies = 2\n", "no flag 'cpu-devcies'"},
      {"[daemon]\ncpu-devices = 2\n", "no section"},
      {"cache-dir = /my cache\n", "in quotes"},
      {"cpu-devices = 2\nbackends = null\ncpu-devices = 3\n", "one value"},
      {"listen = [::1]:99999 # Too high.\n", "'[::1]:99999'"},
      {"listen = [\"[::1]:0\", \"last\"]\n", "'last'"},
      {"listen = 127.0.0.1:0\nbackends = null\nlisten = later\n", "'later'"}};
  for (const auto& [text, cause] : mistakes) {
    EXPECT_THAT(harness::RunTensord({"--config", folder_.Write("bad", text)}),
                Pair(2, HasSubstr(cause)));
  }
  EXPECT_THAT(harness::RunTensord({"--config", folder_.PathOf("absent")}),
              Pair(2, HasSubstr("absent")));
}

TEST_F(OperationTest, ASocketCanBeOpenedToAGroup) {
  const auto daemon = Must(DaemonProcess::Start({"--backends", "null", "--socket-mode", "660"},
                                                {"unix:" + folder_.PathOf("socket")}));
  for (const char* name : {"socket", "socket.shm"}) {
    struct stat file{};
    ASSERT_EQ(stat(folder_.PathOf(name).c_str(), &file), 0);
    EXPECT_EQ(file.st_mode & ACCESSPERMS, 0660);
  }
  EXPECT_THAT(harness::RunTensord({"health", daemon->address()}), Pair(0, ""));
}

TEST_F(OperationTest, JsonLogsAreJsonAndHoldNoToken) {
  const std::string tenants =
      folder_.Write("a \"b\"\n\xff", harness::TenantsFile({harness::TenantEntry("ada")}));
  const std::string address = "unix:" + folder_.PathOf("socket");
  harness::ChildProcess daemon(
      {BuiltProgram("tensord"), "--backends", "null", "--listen", address, "--tenants", tenants,
       "--log-format", "json", "--log-level", "debug"},
      /*merge_errors=*/true);
  ASSERT_TRUE(Eventually(
      [&] { return Client::Connect({.address = address, .credentials = {"ada-token"}}).ok(); }));
  EXPECT_FALSE(Client::Connect({.address = address, .credentials = {"bob-token"}}).ok());
  EXPECT_EQ(daemon.Finish(SIGTERM), 0);
  std::string messages;
  for (const absl::string_view line : absl::StrSplit(daemon.ReadRest(), '\n', absl::SkipEmpty())) {
    if (line != "listening on " + address) messages += nlohmann::json::parse(line).at("message");
  }
  EXPECT_THAT(messages, AllOf(HasSubstr("a \"b\""), HasSubstr("began: tenant ada"),
                              HasSubstr("UNAUTHENTICATED"), Not(HasSubstr("-token"))));
}

TEST_F(OperationTest, MetricsCountWhatWasDone) {
  Start();
  const Client client = Must(Connect());
  constexpr char kProduct[] = R"(ENTRY e { a = f32[128,128] parameter(0)
      ROOT b = f32[128,128] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0} })";
  const Executable product = Must(client.Compile(kProduct));
  const Executable again = Must(client.Compile(kProduct));
  const Tensor x = Must(client.Upload(Must(Literal::Zeros({ElementType::kF32, {128, 128}}))));
  ASSERT_OK(RunOnce(product, {RunOnce(again, {x})}).Download());
  ASSERT_OK(client.Synchronize());
  const std::string tenant = "{tenant=\"" + Must(ListSessions(client))[0].tenants.at(0).name + '"';
  const std::string ours = tenant + R"(,device="cpu:0"} )";
  for (const std::string& line : std::vector<std::string>{
           "tensord_executions_total" + ours + "2", "tensord_flops_total" + ours + "8388608",
           "tensord_memory_used_bytes" + ours + "65536", "tensord_queued_steps" + ours + "0",
           "tensord_transferred_bytes_total" + tenant + R"(,direction="up"} 65536)",
           "tensord_transferred_bytes_total" + tenant + R"(,direction="down"} 65536)",
           R"(tensord_compiles_total{outcome="hit"} 1)",
           R"(tensord_compiles_total{outcome="miss"} 1)",
           R"(tensord_requests_total{kind="execute"} 2)",
           R"(tensord_request_duration_seconds_count{kind="compile"} 2)",
           R"(tensord_rpcs_total{code="OK",method="TransferToServer"} 1)",
           "tensord_sessions" + tenant + "} 1", R"(tensord_device_healthy{device="cpu:0"} 1)"}) {
    ASSERT_TRUE(Eventually([&] { return Scrape().find(line + "\n") != std::string::npos; }))
        << line << "\n"
        << Scrape();
  }
}

// The words of `text` that are the names of metrics.
std::set<std::string> MetricNames(const std::string& text) {
  std::set<std::string> names;
  for (const absl::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \n\"`({[,)"))) {
    if (word.substr(0, 8) == "tensord_") names.emplace(word);
  }
  return names;
}

TEST_F(OperationTest, GpuReadingsComeFromNvmlAndTheManualAndDashboardMatchTheMetrics) {
  const ScopedVariable libraries("LD_LIBRARY_PATH", FAKE_NVML_FOLDER);
  const ScopedVariable token("TENSORD_TOKEN", "ada-token");
  Start({"--tenants", folder_.Write("tenants", harness::TenantsFile({harness::TenantEntry(
                                                   "ada", R"("quotas": {"memory": "1MiB"})")}))});
  ASSERT_OK(Connect());
  ASSERT_TRUE(Eventually([&] { return MetricNames(Scrape()).contains("tensord_rpcs_total"); }));
  const std::string page = Scrape();
  EXPECT_THAT(page,
              AllOf(HasSubstr(R"(tensord_gpu_utilization_ratio{gpu="0",uuid="GPU-fake"} 0.25)"),
                    HasSubstr(R"(tensord_gpu_temperature_celsius{gpu="0",uuid="GPU-fake"} 61)"),
                    Not(HasSubstr("tensord_gpu_power"))));
  std::set<std::string> served = MetricNames(page);
  served.insert("tensord_gpu_power_watts");
  const std::string dashboard = Must(ReadWholeFile(SOURCE_FOLDER "/deploy/grafana-dashboard.json"));
  EXPECT_GT(nlohmann::json::parse(dashboard).at("panels").size(), 0);
  EXPECT_THAT(MetricNames(dashboard), testing::IsSubsetOf(served));
  std::erase_if(served, [](const std::string& name) {
    return name.find("duration_seconds_") != std::string::npos;
  });
  EXPECT_EQ(MetricNames(Must(ReadWholeFile(SOURCE_FOLDER "/docs/monitoring.md"))), served);
}

TEST_F(OperationTest, AnIdleDaemonGivesPooledMemoryBack) {
  Start({"--idle-time", "1s"});
  const Client client = Must(Connect());
  ASSERT_OK(Must(client.Upload(Pattern(Bytes(128 * kMiB)))).Wait());
  ASSERT_OK(client.Synchronize());
  const int64_t pooled_kib = harness::ProcessStatistic(pid(), "VmRSS");
  EXPECT_TRUE(Eventually(
      [&] { return harness::ProcessStatistic(pid(), "VmRSS") < pooled_kib - (100 << 10); }));
}

TEST_F(OperationTest, ABusyDaemonGivesBackWhatItDoesNotUse) {
  Start({"--idle-time", "1s"});
  const Client client = Must(Connect());
  const Executable increment = Must(client.Compile(harness::Increment()));
  ASSERT_OK(Must(client.Upload(Pattern(Bytes(128 * kMiB)))).Wait());
  ASSERT_OK(client.Synchronize());
  const int64_t pooled_kib = harness::ProcessStatistic(pid(), "VmRSS");
  EXPECT_TRUE(Eventually([&] {
    EXPECT_THAT(IntsOf(RunOnce(increment, {UploadInts(client, {1})})), ElementsAre(2));
    return harness::ProcessStatistic(pid(), "VmRSS") < pooled_kib - (100 << 10);
  }));
}

TEST_F(OperationTest, DrainingLetsSessionsFinishAndAdmitsNoNewOne) {
  Start({"--drain-time", "1h"});
  const Client client = Must(Connect());
  const Executable increment = Must(client.Compile(harness::Increment()));
  const Tensor looping =
      RunOnce(Must(client.Compile(harness::kEndlessLoop)), {UploadInts(client, {0})});
  ASSERT_OK(client.ListDevices());
  EXPECT_TRUE(IsServing());
  kill(pid(), SIGTERM);
  EXPECT_TRUE(Eventually([&] { return !IsServing() && !Connect().ok(); }));
  EXPECT_THAT(Connect(), StatusIs(StatusCode::kUnavailable, HasSubstr("shutting down")));
  client.Cancel();
  EXPECT_THAT(IntsOf(RunOnce(increment, {UploadInts(client, {1})})), ElementsAre(2));
  EXPECT_EQ(daemon_->process().Finish(), 0);  // With the stream still open.
}

TEST_F(OperationTest, DrainingEndsAtItsDeadline) {
  Start({"--drain-time", "200ms"});
  const Client client = Must(Connect());
  const Tensor looping =
      RunOnce(Must(client.Compile(harness::kEndlessLoop)), {UploadInts(client, {0})});
  ASSERT_OK(client.ListDevices());
  EXPECT_EQ(daemon_->process().Finish(SIGTERM), 0);
}

TEST_F(OperationTest, AWorkerIsConfinedAndItsDeathFailsOneRequest) {
  const ScopedVariable secret("TENSORD_TOKEN", "of-the-operator");
  Start();
  const Client client = Must(Connect());
  ASSERT_OK(client.Compile(harness::Increment()));
  ASSERT_EQ(Workers().size(), 1);
  const pid_t worker = Workers()[0];
  EXPECT_EQ(harness::ProcessStatistic(worker, "Seccomp_filters"),
            harness::ProcessStatistic(pid(), "Seccomp_filters") + 1);
  EXPECT_THAT(Must(ReadWholeFile(absl::StrCat("/proc/", worker, "/environ"))),
              Not(HasSubstr("operator")));

  const int64_t idle_kib = harness::ProcessStatistic(worker, "VmRSS");
  const std::jthread killer([&] {
    Eventually([&] { return harness::ProcessStatistic(worker, "VmRSS") > idle_kib + 4096; });
    kill(worker, SIGKILL);
  });
  EXPECT_THAT(client.Compile(harness::SlowToCompile(), {.fusion = false}),
              StatusIs(StatusCode::kInternal, HasSubstr("signal 9")));
  EXPECT_OK(client.Compile(harness::Increment(2)));
  EXPECT_TRUE(IsServing());
}

TEST_F(OperationTest, AFailedGpuTellsClientsTurnsHealthRedAndEndsTheDaemon) {
#ifndef FAKE_HIP_LIBRARY
  GTEST_SKIP() << "the ROCm back end is not built";
#else
  const ScopedVariable preload("LD_PRELOAD", FAKE_HIP_LIBRARY);
  const ScopedVariable allow_preload("ASAN_OPTIONS", "verify_asan_link_order=0");
  const ScopedVariable trigger(fake_hip::kLostOnceFileExists, folder_.PathOf("lost"));
  Start({}, "rocm");
  const Tensor held = UploadInts(Must(Connect()), {1});
  EXPECT_THAT(IntsOf(held), ElementsAre(1));
  EXPECT_TRUE(IsServing());
  folder_.Write("lost", "");
  EXPECT_TRUE(Eventually(
      [&] { return held.Download().status().code() == StatusCode::kFailedPrecondition; }));
  EXPECT_THAT(held.Wait().message(),
              AllOf(HasSubstr("rocm:0 has failed"), HasSubstr("illegal memory access"),
                    HasSubstr("tensors are lost")));
  EXPECT_THAT(server::AskForHealth(health_),
              StatusIs(StatusCode::kUnavailable, HasSubstr("not serving")));
  EXPECT_EQ(daemon_->process().Finish(), 1);
#endif
}

}  // namespace
}  // namespace tensord
