#include "backends/registry.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "backends/runtime/host.h"
#include "tests/backends/device_test.h"
#include "tests/support/scratch_folder.h"

namespace tensord::backends {
namespace {

using testing::Contains;
using testing::HasSubstr;

std::vector<std::string> DeviceNames(const BackendOptions& options) {
  std::vector<std::string> names;
  for (const auto& device : Must(OpenDevices(options))) names.push_back(device->info().name);
  return names;
}

TEST(Registry, OpensTheRealDevicesByDefaultWithTheCpuLast) {
  EXPECT_EQ(DeviceNames({}).back(), "cpu:0");
}

TEST(Registry, OpensEachNamedBackendOnce) {
  EXPECT_THAT(DeviceNames({.backends = {"null", "cpu", "cpu"}, .cpu_devices = 2}),
              testing::ElementsAre("cpu:0", "cpu:1", "null:0"));
}

TEST(Registry, RefusesBadOptions) {
  EXPECT_THAT(OpenDevices({.backends = {"tpu"}}).status().ToString(),
              HasSubstr("unknown back end 'tpu'"));
  EXPECT_TRUE(absl::IsInvalidArgument(OpenDevices({.cpu_devices = 0}).status()));
}

TEST(Registry, SaysWhatAnAbsentBackendLacks) {
  EXPECT_EQ(ExplainAbsence("cpu"), "");
  const std::string absence = ExplainAbsence("cuda");
  if (absence.empty()) GTEST_SKIP() << "this machine has a CUDA device";
  EXPECT_THAT(absence, HasSubstr("the cuda back end is not available: "));
  EXPECT_EQ(OpenDevices({.backends = {"cuda"}}).status().message(), absence);
}

TEST(NullDevice, RefusesWorkByName) {
  const auto device = std::move(Must(OpenDevices({.backends = {"null"}})).front());
  EXPECT_THAT(device->Allocate(4).status().ToString(), HasSubstr("UNIMPLEMENTED: Allocate"));
  EXPECT_THAT(device->target().status().ToString(), HasSubstr("UNIMPLEMENTED: Compile"));
  EXPECT_THAT(device->Load(nullptr).status().ToString(), HasSubstr("UNIMPLEMENTED: Load"));
}

TEST(TargetNamed, KnowsBothVendors) {
  const Target hopper = Must(TargetNamed("sm_90"));
  EXPECT_EQ(hopper.kind, TargetKind::kCuda);
  EXPECT_THAT(hopper.attention_types, Contains(ElementType::kBF16));
  EXPECT_THAT(Must(TargetNamed("sm_75")).gemm_types, testing::Not(Contains(ElementType::kBF16)));
  const Target instinct = Must(TargetNamed("gfx942"));
  EXPECT_EQ(instinct.kind, TargetKind::kRocm);
  EXPECT_EQ(instinct.warp_size, 64);
  EXPECT_THAT(instinct.gemm_types, testing::IsEmpty());
  EXPECT_EQ(Must(TargetNamed("gfx1100")).warp_size, 32);
  EXPECT_THAT(TargetNamed("sm_9").status().ToString(), HasSubstr("'sm_9': expected one of sm_70"));
}

TEST(Target, ComputeCapabilityIsANumber) {
  EXPECT_EQ(Must(TargetNamed("sm_86")).compute_capability(), 86);
  EXPECT_EQ((Target{.kind = TargetKind::kCuda, .architecture = "sm_100"}).compute_capability(),
            100);
  EXPECT_EQ(Must(TargetNamed("gfx942")).compute_capability(), 0);
}

TEST(Target, PtxIsNoNewerThanTheDriver) {
  EXPECT_EQ(PtxVersionFor(80, 13000), 71);
  EXPECT_EQ(PtxVersionFor(89, 12000), 80);
  EXPECT_EQ(PtxVersionFor(90, 12000), 80);
  EXPECT_EQ(PtxVersionFor(90, 12010), 81);
  EXPECT_EQ(PtxVersionFor(100, 12080), 81);
}

CgroupLimits LimitsOf(const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root.PathOf(name)).parent_path());
    root.Write(name, text);
  }
  return ReadCgroupLimits(root.path());
}

TEST(Cgroups, TheTightestAncestorCounts) {
  const CgroupLimits limits = LimitsOf({{"proc/self/cgroup", "0::/pod/box\n"},
                                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                                        {"sys/fs/cgroup/pod/memory.max", "9000\n"},
                                        {"sys/fs/cgroup/pod/box/cpu.max", "max 100000\n"},
                                        {"sys/fs/cgroup/pod/box/memory.max", "4096\n"}});
  EXPECT_EQ(limits.cpus, 3);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(Cgroups, Version1IsReadToo) {
  const CgroupLimits limits =
      LimitsOf({{"proc/self/cgroup", "4:cpu,cpuacct:/a\n3:memory:/a\n"},
                {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1"},
                {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"},
                {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us", "200000"},
                {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.cpus, 2);
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
}

}  // namespace
}  // namespace tensord::backends
