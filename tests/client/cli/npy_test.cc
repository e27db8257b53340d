#include "core/npy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tensord {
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

// The shape and the bytes, or else the error.
std::string Parsed(std::string file, std::optional<ElementType> expected = std::nullopt) {
  const absl::StatusOr<NpyArray> array =
      ParseNpy(std::as_writable_bytes(std::span(file)), expected);
  if (!array.ok()) return array.status().ToString();
  return array->shape.ToString() + " " +
         std::string(reinterpret_cast<const char*>(array->bytes.data()), array->bytes.size());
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
  EXPECT_EQ(Parsed(NpyFile(Described("'<f1'", "()"), "a"), kF8E5M2), "f8e5m2[] a");
}

TEST(Npy, FortranOrderIsALayout) {
  EXPECT_EQ(Parsed(NpyFile(Described("'|u1'", "(1, 2, 2)", "True"), "abcd")),
            "u8[1,2,2]{0,1,2} abcd");
}

TEST(Npy, SwapsBigEndianElementsPartByPart) {
  EXPECT_EQ(Parsed(NpyFile(Described("'>i2'", "(2,)"), "abcd")), "s16[2] badc");
  EXPECT_EQ(Parsed(NpyFile(Described("'>c8'", "()"), "abcdefgh")), "c64[] dcbahgfe");
}

TEST(Npy, AFileKeepsItsOwnTypeUnlessItHasNone) {
  EXPECT_EQ(Parsed(NpyFile(Described("'<f2'", "()"), "ab"), kBF16), "f16[] ab");
  EXPECT_EQ(Parsed(NpyFile(Described("'|V2'", "()"), "ab"), kBF16), "bf16[] ab");
  EXPECT_THAT(Parsed(NpyFile(Described("'|V2'", "()"), "ab"), kF32),
              HasSubstr("'V2' cannot be read as f32"));
}

TEST(Npy, RefusesByName) {
  const std::pair<std::string, const char*> cases[] = {
      {"1,2,3\n", "not a .npy file"},
      {"PK\3\4", "zip archive"},
      {NpyFile(Described("'|u1'", "()"), "a", 4), "version 4"},
      {NpyFile(Described("'|O'", "()"), "a"), "pickled"},
      {NpyFile(Described("[('x', '<f4')]", "()"), "abcd"), "records"},
      {NpyFile(Described("'<U1'", "()"), "abcd"), "'U1' is unknown"},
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
}  // namespace tensord
