#include <gmock/gmock.h>

#include <thread>

#include "tests/backends/device_test.h"

namespace tensord::backends {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<uint8_t> PatternBytes(size_t count, size_t seed = 0) {
  std::vector<uint8_t> bytes(count);
  uint8_t* data = bytes.data();
  for (size_t i = 0; i < count; ++i) data[i] = (i + seed) % 251;
  return bytes;
}

TEST_P(DeviceTest, DescribesItself) {
  const DeviceInfo& info = device().info();
  EXPECT_EQ(info.name, GetParam() + ":0");
  EXPECT_EQ(info.backend, GetParam());
  EXPECT_NE(info.model, "");
  EXPECT_GT(info.memory_limit_bytes, 0);
  EXPECT_GT(info.compute_units, 0);
  EXPECT_EQ(info.element_types.size(), AllElementTypes().size());
  EXPECT_NE(target().architecture, "");
}

TEST_P(DeviceTest, BytesOfAnySizeComeBack) {
  for (const size_t size : {0, 1, 255, 4096, (4 << 20) + 1, (40 << 20) + 3}) {
    const std::vector<uint8_t> bytes = PatternBytes(size);
    const Buffer memory = Upload(bytes);
    EXPECT_EQ(memory->size(), size);
    EXPECT_TRUE(Download<uint8_t>(memory) == bytes) << size;
  }
}

TEST_P(DeviceTest, WritesAndReadsRanges) {
  const Buffer memory = Upload<char>({'a', 'b', 'c', 'd'});
  std::array<char, 2> part = {'x', 'y'};
  Must(device().Write(std::as_bytes(std::span(part)), *memory, 1));
  Must(device().Read(*memory, 2, std::as_writable_bytes(std::span(part))));
  EXPECT_THAT(part, ElementsAre('y', 'd'));
  for (const int64_t offset : {int64_t{-1}, int64_t{3}, INT64_MAX}) {
    EXPECT_TRUE(
        absl::IsOutOfRange(device().Write(std::as_bytes(std::span(part)), *memory, offset)));
    EXPECT_TRUE(absl::IsOutOfRange(
        device().Read(*memory, offset, std::as_writable_bytes(std::span(part)))));
  }
  EXPECT_THAT(Download<char>(memory), ElementsAre('a', 'x', 'y', 'd'));
}

TEST_P(DeviceTest, ThreadsTransferAtOnce) {
  constexpr size_t kThreads = 12;
  constexpr size_t kBytes = (2 << 20) + 5;
  const Buffer memory = Must(device().Allocate(kThreads * kBytes));
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      const std::vector<uint8_t> bytes = PatternBytes(kBytes, i);
      std::vector<uint8_t> back(kBytes);
      EXPECT_TRUE(device().Write(std::as_bytes(std::span(bytes)), *memory, i * kBytes).ok());
      EXPECT_TRUE(device().Read(*memory, i * kBytes, std::as_writable_bytes(std::span(back))).ok());
      EXPECT_TRUE(back == bytes) << i;
    });
  }
}

TEST_P(DeviceTest, CopiesBetweenBuffers) {
  for (const size_t size : {0, 7, (1 << 20) + 9}) {
    const std::vector<uint8_t> bytes = PatternBytes(size);
    const Buffer copy = Upload(PatternBytes(size, 1));
    Must(device().Copy(*Upload(bytes), *copy));
    EXPECT_TRUE(Download<uint8_t>(copy) == bytes) << size;
  }
}

TEST_P(DeviceTest, RecycledMemoryWaitsForItsLastReader) {
  const Buffer copy = Upload<int32_t>({0});
  Must(device().Copy(*Upload<int32_t>({1}), *copy));
  const Buffer recycled = Upload<int32_t>({2});
  EXPECT_THAT(Download<int32_t>(recycled), ElementsAre(2));
  EXPECT_THAT(Download<int32_t>(copy), ElementsAre(1));
}

TEST_P(DeviceTest, EventsPass) {
  const Buffer copy = Must(device().Allocate(4));
  Must(device().Copy(*Upload<int32_t>({1}), *copy));
  if (const std::shared_ptr<Event> event = Must(device().Record())) {
    EXPECT_TRUE(event->Wait().ok());
    EXPECT_TRUE(event->IsDone());
  }
  EXPECT_EQ(Must(device().Record()), nullptr);
}

TEST_P(DeviceTest, KeepsToItsMemoryLimit) {
  Reopen({.device_memory_bytes = 10'000'000});
  EXPECT_EQ(device().info().memory_limit_bytes, 10'000'000);
  Buffer first = Must(device().Allocate(6'000'000));
  EXPECT_EQ(device().memory_used_bytes(), 6'000'000);
  const absl::Status refusal = device().Allocate(4'000'001).status();
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_THAT(std::string(refusal.message()),
              AllOf(HasSubstr("4000001"), HasSubstr("6000000"), HasSubstr("10000000")));
  EXPECT_TRUE(absl::IsResourceExhausted(device().Allocate(INT64_MAX).status()));
  EXPECT_TRUE(device().Allocate(4'000'000).ok());
  first.reset();
  EXPECT_TRUE(device().Allocate(10'000'000).ok());
}

TEST_P(DeviceTest, AnAccountKeepsToItsQuota) {
  static MemoryAccount account{"Ada", 1000};
  Buffer held = Must(device().Allocate(600, &account));
  EXPECT_THAT(device().Allocate(401, &account).status().ToString(),
              AllOf(HasSubstr("RESOURCE_EXHAUSTED: Ada"), HasSubstr("600 of 1000")));
  EXPECT_TRUE(device().Allocate(401).ok());
  EXPECT_TRUE(device().Allocate(400, &account).ok());
  held.reset();
  EXPECT_EQ(account.used_bytes, 0);
}

TEST_P(DeviceTest, MemoryIsClearedOnlyWhenItChangesHands) {
  static MemoryAccount first;
  static MemoryAccount second;
  for (const int64_t size : {1000, 3 << 20, 40 << 20}) {
    const std::vector<uint8_t> secret(size, 7);
    const std::vector<uint8_t> zeros(size);
    const auto leave_secret = [&] {
      Must(device().Write(std::as_bytes(std::span(secret)), *Must(device().Allocate(size, &first)),
                          0));
    };
    const auto found_by = [&](MemoryAccount& account, int64_t bytes) {
      const Buffer memory = Must(device().Allocate(bytes, &account));
      // A GPU's reads wait only for writes to the same Memory.
      if (const auto issued = Must(device().Record())) Must(issued->Wait());
      return Download<uint8_t>(memory);
    };
    leave_secret();
    EXPECT_TRUE(found_by(first, size) == secret) << size;
    found_by(second, size - 8);
    EXPECT_TRUE(found_by(second, size) == zeros) << size;
    leave_secret();
    device().Trim();
    EXPECT_TRUE(found_by(second, size) == zeros) << size;
  }
}

TEST_P(DeviceTest, ReportsMemoryThatTheSystemRefuses) {
  Reopen({.device_memory_bytes = int64_t{1} << 60});
  EXPECT_TRUE(absl::IsResourceExhausted(device().Allocate(int64_t{1} << 59).status()));
  EXPECT_THAT(Download<int32_t>(Upload<int32_t>({5})), ElementsAre(5));
}

// A pooled block still holds what its account wrote, and a new one holds zeros.
TEST_P(DeviceTest, KeepsOnlyTheBlocksThatAreUsedBetweenTwoTrims) {
  const std::vector<uint8_t> bytes = PatternBytes(3 << 20);
  const auto next_block = [&] {
    const Buffer memory = Must(device().Allocate(std::ssize(bytes)));
    if (const auto issued = Must(device().Record())) Must(issued->Wait());
    return Download<uint8_t>(memory);
  };
  Upload(bytes);
  for (int i = 0; i < 3; ++i) {
    device().TrimUnused();
    EXPECT_TRUE(next_block() == bytes);
  }
  device().TrimUnused();
  device().TrimUnused();
  EXPECT_TRUE(next_block() == std::vector<uint8_t>(bytes.size()));
}

TEST_P(CpuDeviceTest, BlocksAreAlignedAndComeBackInOneOrder) {
  for (const int64_t size : {1, 3000, 3 << 20}) {
    device().Trim();
    std::vector<std::vector<std::byte*>> rounds(3);
    for (std::vector<std::byte*>& addresses : rounds) {
      std::vector<Buffer> buffers;
      for (int i = 0; i < 4; ++i) {
        buffers.push_back(Must(device().Allocate(size)));
        addresses.push_back(buffers.back()->host_data());
        EXPECT_EQ(reinterpret_cast<uintptr_t>(addresses.back()) % kBufferAlignment, 0);
      }
    }
    EXPECT_THAT(rounds[1], testing::UnorderedElementsAreArray(rounds[0]));
    EXPECT_EQ(rounds[2], rounds[1]);
  }
}

}  // namespace
}  // namespace tensord::backends
