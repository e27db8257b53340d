#include "tests/backends/host_array.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "core/array/float_format.h"

namespace tensord::backends {

Values RandomValues(int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Values values(count);
  for (double& value : values) value = static_cast<double>(random() % 129) / 64 - 1;
  return values;
}

std::vector<uint8_t> EncodeValues(ElementType type, const Values& values) {
  const size_t width = ByteWidth(type);
  std::vector<uint8_t> bytes(values.size() * width);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = EncodeFloat(type, values[i]);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

Values DecodeValues(ElementType type, const std::vector<uint8_t>& bytes) {
  const size_t width = ByteWidth(type);
  Values values(bytes.size() / width);
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    values[i] = DecodeFloat(type, bits);
  }
  return values;
}

double RelativeError(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double scale = 1;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) != std::isnan(expected[i])) return INFINITY;
    if (std::isnan(expected[i]) || (std::isinf(expected[i]) && actual[i] == expected[i])) continue;
    if (std::isinf(expected[i])) return INFINITY;
    error = std::max(error, std::abs(actual[i] - expected[i]));
    scale = std::max(scale, std::abs(expected[i]));
  }
  return error / scale;
}

std::string DescribeWorst(const Values& actual, const Values& expected) {
  const auto error = [&](size_t i) { return RelativeError({actual[i]}, {expected[i]}); };
  size_t worst = 0;
  for (size_t i = 1; i < actual.size(); ++i) {
    if (error(i) > error(worst)) worst = i;
  }
  return absl::StrCat("element ", worst, " is ", actual[worst], ", not ", expected[worst]);
}

int64_t CountZerosOfWrongSign(const Values& actual, const Values& expected) {
  int64_t count = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const bool are_zeros = actual[i] == 0 && expected[i] == 0;
    if (are_zeros && std::signbit(actual[i]) != std::signbit(expected[i])) ++count;
  }
  return count;
}

}  // namespace tensord::backends
