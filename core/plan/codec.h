// Writes plain data as bytes, and reads it back safely from any bytes. Both ends must be the same
// build: the format has no names or versions, and uses the host's byte order.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "tensord/shape.h"

// Makes a struct encodable; use it in the struct's namespace. A list that lacks a field does not
// compile.
#define TD_CODEC_FIELDS(Type, ...)                        \
  template <typename Visitor>                             \
  void VisitFields(Type& whole, Visitor& visitor) {       \
    auto& [__VA_ARGS__] = whole;                          \
    visitor.Each(__VA_ARGS__);                            \
  }                                                       \
  template <typename Visitor>                             \
  void VisitFields(const Type& whole, Visitor& visitor) { \
    const auto& [__VA_ARGS__] = whole;                    \
    visitor.Each(__VA_ARGS__);                            \
  }

namespace tensord {

class Encoder {
 public:
  template <typename... T>
  void Each(const T&... values) {
    (Write(values), ...);
  }
  std::string Finish() && { return std::move(bytes_); }

 private:
  template <typename T>
  void Write(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
    } else if constexpr (requires { value.begin(); }) {
      Write(uint64_t{value.size()});
      for (const auto& element : value) Write(element);
    } else {
      VisitFields(value, *this);
    }
  }
  template <typename A, typename B>
  void Write(const std::pair<A, B>& pair) {
    Each(pair.first, pair.second);
  }
  template <typename T>
  void Write(const std::optional<T>& value) {
    Write(value.has_value());
    if (value) Write(*value);
  }
  template <typename... T>
  void Write(const std::variant<T...>& value) {
    Write(uint64_t{value.index()});
    std::visit([&](const auto& alternative) { Write(alternative); }, value);
  }
  void Write(const std::string& text);
  void Write(const Shape& shape);

  std::string bytes_;
};

// After the first fault it reads nothing more, and leaves values as they are.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <typename... T>
  void Each(T&... values) {
    (Read(values), ...);
  }
  // DATA_LOSS after a fault, or if bytes are left over.
  absl::Status Finish() const;

 private:
  // Only sequences can nest without end.
  static constexpr int kMaxDepth = 2048;

  template <typename T>
  void Read(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      const std::string_view bytes = Take(sizeof(value));
      if (ok_) std::memcpy(&value, bytes.data(), sizeof(value));
    } else {
      VisitFields(value, *this);
    }
  }
  template <typename T>
  void Read(std::vector<T>& values) {
    Require(++depth_ <= kMaxDepth);
    for (uint64_t count = Next<uint64_t>(); ok_ && count > 0; --count) Read(values.emplace_back());
    --depth_;
  }
  template <typename T, size_t N>
  void Read(std::array<T, N>& values) {
    Require(Next<uint64_t>() == N);
    for (T& value : values) Read(value);
  }
  template <typename Key, typename Value>
  void Read(std::map<Key, Value>& entries) {
    for (uint64_t count = Next<uint64_t>(); ok_ && count > 0; --count) Read(entries[Next<Key>()]);
  }
  template <typename T>
  void Read(std::optional<T>& value) {
    if (Next<bool>()) Read(value.emplace());
  }
  template <typename... T>
  void Read(std::variant<T...>& value) {
    const auto index = Next<uint64_t>();
    Require(index < sizeof...(T));
    uint64_t candidate = 0;
    ((candidate++ == index ? Read(value.template emplace<T>()) : void()), ...);
  }
  void Read(bool& value);
  void Read(std::string& text);
  void Read(Shape& shape);

  template <typename T>
  T Next() {
    T value{};
    Read(value);
    return value;
  }
  std::string_view Take(uint64_t size);
  void Require(bool condition) { ok_ = ok_ && condition; }

  std::string_view rest_;
  bool ok_ = true;
  int depth_ = 0;
};

template <typename T>
std::string Encode(const T& value) {
  Encoder encoder;
  encoder.Each(value);
  return std::move(encoder).Finish();
}

template <typename T>
absl::StatusOr<T> Decode(std::string_view bytes) {
  T value{};
  Decoder decoder(bytes);
  decoder.Each(value);
  if (absl::Status status = decoder.Finish(); !status.ok()) return status;
  return value;
}

}  // namespace tensord
