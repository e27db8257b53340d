#include "tests/hlo/one_op.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "hlo/import/text/printer.h"
#include "tests/support/programs.h"

namespace tensord::hlo {

std::string OneOpText(const std::string& instruction, const std::vector<std::string>& shapes) {
  std::string text;
  const auto define = [&](const char* name, const char* type, const char* root) {
    absl::StrAppendFormat(&text, "%s { x = %s[] parameter(0) y = %s[] parameter(1) r = %s }\n",
                          name, type, type, root);
  };
  define("add", "f32", "add(x, y)");
  define("max", "f32", "maximum(x, y)");
  define("sub", "f32", "subtract(x, y)");
  define("iadd", "s32", "add(x, y)");
  define("isub", "s32", "subtract(x, y)");
  define("lt", "s32", "compare(x, y), direction=LT");
  define("ge", "s32", "compare(x, y), direction=GE");
  text += "ENTRY main {\n";
  for (size_t i = 0; i < shapes.size(); ++i) {
    absl::StrAppendFormat(&text, "  %c = %s parameter(%d)\n", static_cast<char>('a' + i), shapes[i],
                          i);
  }
  return absl::StrCat(text, "  r = ", instruction, "\n}");
}

void ExpectResults(const std::vector<OneOpCase>& cases, Tolerance tolerance) {
  for (const OneOpCase& test : cases) {
    SCOPED_TRACE(test.instruction);
    std::vector<Literal> arguments;
    std::vector<std::string> shapes;
    for (const std::string& text : test.arguments) {
      shapes.push_back(arguments.emplace_back(ParseLiteral(text)).shape().ToString());
    }
    std::vector<Literal> expected;
    for (const std::string& text : test.expected) expected.push_back(ParseLiteral(text));
    const Module module = ParseOrFail(OneOpText(test.instruction, shapes));
    EXPECT_TRUE(LiteralsMatch(InterpretOrFail(module, arguments), expected, tolerance));
    EXPECT_TRUE(LiteralsMatch(InterpretOrFail(ParseOrFail(ToText(module)), arguments), expected,
                              tolerance));
  }
}

}  // namespace tensord::hlo
