#include "client/host/npy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/base/status_macros.h"

namespace tensord::host {
namespace {

using enum ElementType;
using namespace std::string_literals;
using testing::HasSubstr;

std::string NpyFile(const std::string& header, const std::string& elements, char version = 1) {
  const std::string length = {static_cast<char>(header.size()), 0, 0, 0};
  return "\x93NUMPY"s + version + '\0' + length.substr(0, version == 1 ? 2 : 4) + header + elements;
}

std::string Described(const std::string& descr, const std::string& shape,
                      const std::string& fortran_order = "False") {
  return "{'descr': " + descr + ", 'fortran_order': " + fortran_order + ", 'shape': " + shape + "}";
}

absl::StatusOr<Literal> ReadNpy(const std::string& file, std::optional<ElementType> untyped) {
  ByteStream stream(std::ssize(file), [&](int64_t offset, std::span<std::byte> out) {
    EXPECT_EQ(file.copy(reinterpret_cast<char*>(out.data()), out.size(), offset), out.size());
    return absl::OkStatus();
  });
  TD_ASSIGN_OR_RETURN(const StoredArray contents, ReadNpyHeader(stream, untyped));
  return ReadElements(stream, contents);
}

// The shape and the bytes, or else the error.
std::string Parsed(const std::string& file, std::optional<ElementType> untyped = std::nullopt) {
  const absl::StatusOr<Literal> array = ReadNpy(file, untyped);
  if (!array.ok()) return array.status().ToString();
  return array->shape().ToString() + " " + std::string(AsText(array->bytes()));
}

TEST(Npy, WritesWhatNumPyWrites) {
  const std::string text = "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }";
  EXPECT_EQ(NpyHeader(Shape(kF32, {3})), NpyFile(text + std::string(60, ' ') + "\n", ""));
  EXPECT_THAT(NpyHeader(Shape(kBF16, {})), HasSubstr("'<V2', 'fortran_order': False, 'shape': ()"));
  EXPECT_THAT(NpyHeader(Shape(kS4, {0, 2})), HasSubstr("'|V1'"));
}

TEST(Npy, ReadsBackEveryType) {
  for (const ElementType type : AllElementTypes()) {
    for (const Dims& dims : {Dims{}, Dims{0, 3}, Dims{2, 3}}) {
      const Shape shape(type, dims);
      const std::string elements(shape.byte_size(), 'x');
      EXPECT_EQ(Parsed(NpyHeader(shape) + elements, type), shape.ToString() + " " + elements);
    }
  }
}

TEST(Npy, ReadsEveryVersionAndSpelling) {
  for (const char version : {1, 2, 3}) {
    EXPECT_EQ(Parsed(NpyFile(Described("'|u1'", "(2,)"), "ab", version)), "u8[2] ab");
  }
  EXPECT_EQ(Parsed(NpyFile(R"({"shape":(1L,2L),"fortran_order":False,"descr":"i1",} )", "ab")),
            "s8[1,2] ab");
  EXPECT_EQ(Parsed(NpyFile(Described("'<f1'", "()"), "a"), kF8E4M3FN), "f8e5m2[] a");
}

TEST(Npy, FortranOrderBecomesRowMajor) {
  EXPECT_EQ(Parsed(NpyFile(Described("'|u1'", "(1, 2, 2)", "True"), "abcd")), "u8[1,2,2] acbd");
}

TEST(Npy, SwapsBigEndianElementsPartByPart) {
  EXPECT_EQ(Parsed(NpyFile(Described("'>i2'", "(2,)"), "abcd")), "s16[2] badc");
  EXPECT_EQ(Parsed(NpyFile(Described("'>c8'", "()"), "abcdefgh")), "c64[] dcbahgfe");
}

TEST(Npy, AFileKeepsItsOwnTypeUnlessItHasNone) {
  EXPECT_EQ(Parsed(NpyFile(Described("'<f2'", "()"), "ab"), kBF16), "f16[] ab");
  EXPECT_EQ(Parsed(NpyFile(Described("'|V2'", "()"), "ab")), "bf16[] ab");
  const std::string void_byte = NpyFile(Described("'|V1'", "()"), "a");
  EXPECT_EQ(Parsed(void_byte, kF8E4M3FN), "f8e4m3fn[] a");
  EXPECT_THAT(Parsed(void_byte, kF32), HasSubstr("cannot be read as f32"));
  EXPECT_THAT(Parsed(void_byte), HasSubstr("does not say of which type"));
}

TEST(Npy, RefusesByName) {
  const std::pair<std::string, const char*> cases[] = {
      {"1,2,3,4,5\n", "not a .npy file"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "declares a header of 4294967295 bytes"},
      {NpyFile(Described("'|u1'", "()"), "a", 4), "version 4"},
      {NpyFile(Described("'|O'", "()"), "a"), "pickled"},
      {NpyFile(Described("[('x', '<f4')]", "()"), "abcd"), "records"},
      {NpyFile(Described("'<U1'", "()"), "abcd"), "'U1' is text"},
      {NpyFile(Described("'<M8[s]'", "()"), "abcdefgh"), "'M8[s]' is not supported"},
      {NpyFile(Described("'|u1'", "(-1,)"), ""), "'shape'"},
      {NpyFile(Described("'|u1'", "(99999999999999999999,)"), ""), "'shape'"},
      {NpyFile(Described("'<f4'", "(4294967296, 4294967296)"), ""), "f32[4294967296,4294967296]"},
      {NpyFile(Described("'<f4'", "(1000000000000,)"), "abcd"), "4000000000000 bytes, but 4"},
      {NpyFile(Described("'|u1'", "(1,)"), "ab"), "too long"}};
  for (const auto& [file, message] : cases) EXPECT_THAT(Parsed(file), HasSubstr(message));
}

TEST(Npy, RefusesEveryTruncationOfTheFileOrItsHeader) {
  const std::string header = Described("'<i2'", "(1, 2)");
  const std::string file = NpyFile(header, "abcd");
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_THAT(Parsed(file.substr(0, size)), HasSubstr("INVALID_ARGUMENT"));
    if (size >= header.size()) continue;
    EXPECT_THAT(Parsed(NpyFile(header.substr(0, size), "abcd")), HasSubstr("its header is not"));
  }
}

}  // namespace
}  // namespace tensord::host
