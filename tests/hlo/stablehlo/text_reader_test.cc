#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "core/base/file.h"
#include "hlo/import/read.h"
#include "hlo/import/text/printer.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::hlo {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

std::string PrintedText(const std::string& name) {
  return ReadWholeFile(ARTIFACTS "../texts/" + name + ".mlir").value();
}

std::vector<std::string> PrintedTextNames() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(ARTIFACTS "../texts")) {
    names.push_back(file.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

// A program whose second line is `line`.
std::string WithLine(const std::string& line) {
  return absl::StrCat("func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n  ", line,
                      "\n  return %x : tensor<2xf32>\n}");
}

void ExpectLinesRefused(StatusCode code,
                        std::initializer_list<std::pair<const char*, const char*>> cases) {
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(ReadProgram(WithLine(line)).status(), StatusIs(code, HasSubstr(message))) << line;
  }
}

std::string Repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

class PrintedByJax : public testing::TestWithParam<std::string> {};

TEST_P(PrintedByJax, ComputesTheValuesThatItCarries) {
  ASSERT_OK_AND_ASSIGN(const Module module, ReadProgram(PrintedText(GetParam())));
  const std::vector<Literal> pairs = InterpretOrFail(module);
  ASSERT_FALSE(pairs.empty());
  for (size_t i = 0; i < pairs.size(); i += 2) {
    EXPECT_TRUE(LiteralsMatch(pairs[i], pairs.at(i + 1), Tolerance::kSum)) << "pair " << i / 2;
  }
}

TEST_P(PrintedByJax, IsTheSameAsAnEditorSavesIt) {
  const std::string text = PrintedText(GetParam());
  const std::string saved = absl::StrCat(
      "\xEF\xBB\xBF", "// Saved.\r\n", absl::StrReplaceAll(text, {{"\n", "\r\n"}}), "\r\n \t\r\n");
  ASSERT_OK_AND_ASSIGN(const Module module, ReadProgram(saved));
  EXPECT_EQ(ToText(module), ToText(ReadProgram(text).value()));
}

TEST_P(PrintedByJax, BlamesDamageOnTheText) {
  const std::string original = PrintedText(GetParam());
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::string text = original;
    text[random() % text.size()] = original[random() % text.size()];
    if (round % 4 == 0) text.resize(random() % text.size());
    using enum StatusCode;
    EXPECT_THAT(ReadProgram(text).status().code(),
                testing::AnyOf(kOk, kInvalidArgument, kUnimplemented, kResourceExhausted));
  }
}

INSTANTIATE_TEST_SUITE_P(StableHloText, PrintedByJax, testing::ValuesIn(PrintedTextNames()),
                         [](const auto& test) { return test.param; });

TEST(StableHloText, GivesWhatItsArtifactGives) {
  const std::string programs = ReadWholeFile(ARTIFACTS "../programs.mlir").value();
  const std::vector<std::string> parts = absl::StrSplit(programs, "// ==== ");
  ASSERT_GT(parts.size(), 10);
  for (const std::string& part : std::span(parts).subspan(1)) {
    const std::string name = part.substr(0, part.find('\n'));
    const absl::StatusOr<Module> text = ReadProgram(part.substr(name.size()));
    const absl::StatusOr<Module> artifact =
        ReadProgram(ReadWholeFile(ARTIFACTS + name + ".mlirbc").value());
    ASSERT_EQ(text.status().code(), artifact.status().code()) << name << ": " << text.status();
    if (text.ok()) {
      EXPECT_EQ(ToText(*text), ToText(*artifact)) << name;
    }
  }
}

TEST(StableHloText, KeepsTheNamesInLocations) {
  ASSERT_OK_AND_ASSIGN(const Module module, ReadProgram(R"mlir(
    #loc1 = loc("x")
    module @"a \22name\22" {
      func.func @main(%x: tensor<f32> loc(#loc1)) -> tensor<f32> {
        %0 = stablehlo.sine %x : tensor<f32> loc(#loc4)
        return %0 : tensor<f32> loc(fused<"why">["f.py":1:2, unknown])
      } loc(callsite("f"("f.py":3:4 to :9) at #loc2))
    }
    #loc2 = loc("a (copy).py":1:2 to 3:4)
    #loc3 = loc("jit(f)/sin"(#loc2))
    #loc4 = loc("sin:"(#loc3)))mlir"));
  EXPECT_EQ(module.name, "a \"name\"");
  EXPECT_EQ(module.entry->root->origin.op_name, "jit(f)/sin");
  EXPECT_EQ(module.entry->root->origin.line, 5);
}

TEST(StableHloText, ReadsEveryFormOfAConstant) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"true", "3xi1", "\1\1\1"},
      {"[true, false, true]", "3xi1", "\1 \1"},
      {"\"0x05\"", "3xi1", "\1 \1"},
      {"[-128, 255, 0x7F]", "3xi8", "\x80\xff\x7f"},
      {"-9223372036854775808", "i64", "       \x80"},
      {"[0x7FC1, -0.0]", "2xbf16", "\xc1\x7f \x80"},
      {"(1.0,-2.000000e+00)", "complex<f32>", "  \x80\x3f   \xc0"},
      {"\"0x0102\"", "2xui16", "\1\2\1\2"},
      {"", "0x3xf32", ""}};
  for (const auto& [elements, type, bytes_with_space_for_zero] : cases) {
    const std::string text = absl::StrCat(
        "!t = tensor<", type, ">\nfunc.func @main() -> !t { %c = stablehlo.constant dense<",
        elements, "> : !t  return %c : !t }");
    ASSERT_OK_AND_ASSIGN(const Module module, ReadProgram(text));
    const Literal value = InterpretOrFail(module).at(0);
    std::string bytes;
    for (const std::byte b : value.bytes()) bytes += b == std::byte{0} ? ' ' : static_cast<char>(b);
    EXPECT_EQ(bytes, bytes_with_space_for_zero) << text;
  }
}

// clang-format off
TEST(StableHloText, RefusesAConstantThatWasLeftOut) {
  ExpectLinesRefused(StatusCode::kInvalidArgument, {
      {"%c = stablehlo.constant dense_resource<__elided__> : tensor<9xf32>", "line 2, column 27: this constant was elided"},
      {R"(%c = "stablehlo.constant"() <{value = dense_resource<__elided__> : tensor<9xf32>}> : () -> tensor<9xf32>)", "was elided"},
      {R"(%c = stablehlo.constant opaque<"elided_large_const", "0xDEADBEEF"> : tensor<9xf32>)", "was elided"},
      {"%c = stablehlo.constant dense<...> : tensor<9xf32>", "was elided"},
      {"%c = stablehlo.constant dense<[1.0, ..., 2.0]> : tensor<3xf32>", "was elided"},
      {"%c = stablehlo.constant dense<> : tensor<9xf32>", "expected a value that fits f32"},
  });
}

TEST(StableHloText, ErrorsGiveTheLineAndTheCause) {
  ExpectLinesRefused(StatusCode::kInvalidArgument, {
      {"%0 = stablehlo.add %x, %y : tensor<2xf32>", "line 2, column 26: '%y' is not defined"},
      {"%0 = stablehlo.abs %x#1 : tensor<2xf32>", "'%x' has no result 1"},
      {"%x = stablehlo.abs %x : tensor<2xf32>", "line 2, column 3: '%x' is defined twice"},
      {"%0:2 = stablehlo.abs %x : tensor<2xf32>", "2 are named, but its type has 1"},
      {"%0 = stablehlo.abs %x : tensor<3xf32>", "operand 0 is f32[2], but its stated type is f32[3]"},
      {"%0 = stablehlo.abs %x : tensor<2xfloat>", "expected a type, got 'float'"},
      {"%0 = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<3xf32>", "line 2, column 3: stablehlo.reshape in 'main'"},
      {"%0 = stablehlo.reverse %x : tensor<2xf32>", "lacks the attribute 'dimensions'"},
      {"%0 = stablehlo.reverse %x, dim = [0] : tensor<2xf32>", "got 'dim'"},
      {"%0 = stablehlo.reverse %x, dims = [0], dims = [0] : tensor<2xf32>", "'dimensions' is given twice"},
      {"%0 = stablehlo.abs %x {fast = true} : tensor<2xf32>", "has no attribute 'fast'"},
      {"%0 = stablehlo.compare LESS, %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>", "one of EQ, NE"},
      {"%c = stablehlo.constant dense<[1, 2]> : tensor<3xi32>", "expected 3, got 2"},
      {"%c = stablehlo.constant dense<256> : tensor<ui8>", "a value that fits u8"},
      {"%c = stablehlo.constant dense<1.0e39> : tensor<f32>", "a value that fits f32"},
      {R"(%c = stablehlo.constant dense<"0x010203"> : tensor<2xi16>)", "expected 4, got 3"},
      {"return } func.func @f(%x: tensor<2xf32>) {", "line 1, column 1: the function takes or returns other types"},
  });
}

TEST(StableHloText, NamesWhatIsLacking) {
  ExpectLinesRefused(StatusCode::kUnimplemented, {
      {"%0 = arith.negf %x : tensor<2xf32>", "line 2, column 3: arith.negf: an op from outside StableHLO"},
      {"%0 = chlo.broadcast_zeta %x, %x : tensor<2xf32>, tensor<2xf32> -> tensor<2xf32>", "jax.export"},
      {"%0 = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<?xf32>", "a dynamic shape"},
      {"%0 = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32, 0.5>>", "quant.uniform"},
      {"%c = stablehlo.constant dense_resource<weights> : tensor<9xf32>", "an MLIR resource"},
  });
}
// clang-format on

TEST(StableHloText, NamesTheLimitThatIsPassed) {
  const auto expect_over = [](const std::string& text, ProgramLimits limits, const char* name) {
    EXPECT_THAT(ReadProgram(text, limits).status(),
                StatusIs(StatusCode::kResourceExhausted, HasSubstr(name)));
  };
  const std::string text = PrintedText("control_flow_pretty");
  expect_over(text, {.max_program_bytes = 100}, "max-program-bytes of 100");
  expect_over(text, {.max_instructions = 10}, "max-instructions of 10");
  expect_over(text, {.max_nesting = 1}, "max-nesting of 1");
  expect_over(text, {.max_rank = 1}, "max-rank of 1");
  constexpr int kMany = 100'000;
  expect_over("!t = " + Repeated("tuple<", kMany), {}, "max-nesting");
  expect_over("#a = " + Repeated("[{a = ", kMany), {}, "max-nesting");
  expect_over(Repeated("\"stablehlo.case\"() ({", kMany), {}, "max-nesting");
  expect_over("#a = [" + Repeated("1, ", kMany), {.max_instructions = 10}, "max-instructions");
}

TEST(StableHloText, AnHloComputationMayBeCalledModule) {
  EXPECT_OK(ReadProgram("module { x.1 = f32[] parameter(0) }"));
  EXPECT_OK(ReadProgram("module (x: f32[]) -> f32[] { ROOT x = f32[] parameter(0) }"));
}

}  // namespace
}  // namespace tensord::hlo
