#include "server/compile/disk_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "core/base/file.h"
#include "tests/support/scratch_folder.h"

namespace tensord::server {
namespace {

void MakeAllFilesOlder(const ScratchFolder& folder) {
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
    std::filesystem::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  }
}

TEST(DiskCache, IsSharedOnlyByTheSameBuild) {
  const ScratchFolder folder;
  DiskCache(folder.path(), 5000, "build 1").Insert("key", "plan");
  EXPECT_EQ(DiskCache(folder.path(), 5000, "build 1").Find("key"), "plan");
  EXPECT_EQ(DiskCache(folder.path(), 5000, "build 1").Find("other key"), std::nullopt);
  EXPECT_EQ(DiskCache(folder.path(), 5000, "build 2").Find("key"), std::nullopt);
}

TEST(DiskCache, MakesAPrivateFolder) {
  const ScratchFolder folder;
  DiskCache(folder.PathOf("a/b"), 5000, "build").Insert("key", "plan");
  EXPECT_EQ(std::filesystem::status(folder.PathOf("a/b")).permissions(),
            std::filesystem::perms::owner_all);
}

TEST(DiskCache, IgnoresDamagedEntriesUntilTheyAreWrittenAgain) {
  const ScratchFolder folder;
  DiskCache cache(folder.path(), 5000, "build");
  cache.Insert("key", "plan");
  const std::string name = folder.List().at(0);
  const std::string whole = folder.Read(name);
  const std::string cut = whole.substr(0, whole.size() - 1);
  for (const std::string& damaged : {std::string(), cut, cut + "X", whole + "X"}) {
    folder.Write(name, damaged);
    EXPECT_EQ(cache.Find("key"), std::nullopt);
  }
  cache.Insert("key", "plan");
  EXPECT_EQ(cache.Find("key"), "plan");
}

TEST(DiskCache, EvictsWhatWasUsedLongestAgoAndNoOtherFile) {
  const ScratchFolder folder;
  folder.Write("notes.plan", std::string(50'000, 'x'));
  DiskCache cache(folder.path(), 10'000, "build");
  const std::string plan(1000, 'p');
  for (const char* key : {"first", "second"}) {
    cache.Insert(key, plan);
    MakeAllFilesOlder(folder);
  }
  ASSERT_EQ(cache.Find("first"), plan);
  cache.Insert("third", plan);
  cache.Insert("too large", std::string(10'000, 'p'));
  EXPECT_EQ(cache.Find("second"), std::nullopt);
  EXPECT_EQ(cache.Find("first"), plan);
  EXPECT_EQ(cache.Find("third"), plan);
  EXPECT_THAT(folder.List(), testing::AllOf(testing::SizeIs(3), testing::Contains("notes.plan")));
}

TEST(DiskCache, CountsTheBlocksThatTinyEntriesTake) {
  const ScratchFolder folder;
  DiskCache cache(folder.path(), 10 * 4096, "build");
  for (int i = 0; i < 100; ++i) cache.Insert(std::to_string(i), "plan");
  EXPECT_THAT(folder.List().size(), testing::AllOf(testing::Ge(9), testing::Le(10)));
}

TEST(DiskCache, RemovesWhatAKilledDaemonLeftButNoWriteInProgress) {
  const ScratchFolder folder;
  const auto abandoned = PendingFile::Write(folder.PathOf("a"), {"half"});
  MakeAllFilesOlder(folder);
  MakeAllFilesOlder(folder);
  auto in_progress = PendingFile::Write(folder.PathOf("b"), {"whole"});
  const DiskCache cache(folder.path(), 5000, "build");
  EXPECT_TRUE(in_progress->Commit().ok());
  EXPECT_THAT(folder.List(), testing::ElementsAre("b"));
}

TEST(DiskCache, AWriteThatRunsOutOfRoomLeavesNothing) {
  const ScratchFolder folder;
  DiskCache cache(folder.path(), 1 << 30, "build");
  rlimit original;
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit small{1 << 20, original.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  cache.Insert("key", std::string(2 << 20, 'p'));
  setrlimit(RLIMIT_FSIZE, &original);
  EXPECT_THAT(folder.List(), testing::IsEmpty());
}

}  // namespace
}  // namespace tensord::server
