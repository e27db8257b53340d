#include "core/array/packing.h"

namespace tensord {
namespace {

constexpr std::byte kLowHalf{0x0f};

std::byte BothHalves(std::byte low, std::byte high) { return (low & kLowHalf) | high << 4; }

}  // namespace

void PackElements(std::span<const std::byte> elements, std::byte* packed, int64_t first) {
  packed += first / 2;
  if (first % 2 == 1 && !elements.empty()) {
    *packed = BothHalves(*packed, elements[0]);
    ++packed;
    elements = elements.subspan(1);
  }
  const size_t pairs = elements.size() / 2;
  for (size_t i = 0; i < pairs; ++i) packed[i] = BothHalves(elements[2 * i], elements[2 * i + 1]);
  if (elements.size() % 2 == 1) packed[pairs] = BothHalves(elements.back(), packed[pairs] >> 4);
}

void UnpackElements(const std::byte* packed, int64_t first, std::span<std::byte> elements) {
  for (std::byte& element : elements) {
    element = packed[first / 2] >> (first % 2 * 4) & kLowHalf;
    ++first;
  }
}

}  // namespace tensord
