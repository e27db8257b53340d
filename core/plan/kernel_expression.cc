#include "core/plan/kernel_expression.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "core/base/status_macros.h"

namespace tensord {
namespace {

using CheckedInteger = std::optional<int64_t>;
__extension__ using WideInteger = __int128;

struct KernelOperator {
  std::string_view token;
  int level;  // Higher binds tighter.
  bool divides;
  WideInteger (*apply)(WideInteger, WideInteger);
};

constexpr int kFunctionLevel = 3;
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TD_OPERATOR(token, level, divides, value)                                            \
  KernelOperator {                                                                           \
    token, level, divides, [](WideInteger a, WideInteger b) -> WideInteger { return value; } \
  }
// NOLINTEND(bugprone-macro-parentheses)
constexpr std::array kKernelOperators = {
    TD_OPERATOR("==", 0, false, a == b),
    TD_OPERATOR("!=", 0, false, a != b),
    TD_OPERATOR("<=", 0, false, a <= b),
    TD_OPERATOR(">=", 0, false, a >= b),
    TD_OPERATOR("<", 0, false, a < b),
    TD_OPERATOR(">", 0, false, a > b),
    TD_OPERATOR("+", 1, false, a + b),
    TD_OPERATOR("-", 1, false, a - b),
    TD_OPERATOR("*", 2, false, (a * b)),
    TD_OPERATOR("/", 2, true, a / b),
    TD_OPERATOR("%", 2, true, a % b),
    TD_OPERATOR("ceil_div", kFunctionLevel, true, (a + b - 1) / b),
    TD_OPERATOR("min", kFunctionLevel, false, std::min(a, b)),
    TD_OPERATOR("max", kFunctionLevel, false, std::max(a, b)),
};
#undef TD_OPERATOR

CheckedInteger ApplyChecked(const KernelOperator& op, CheckedInteger a, CheckedInteger b) {
  if (!a || !b || (op.divides && *b == 0)) return std::nullopt;
  const WideInteger result = op.apply(*a, *b);
  if (result < INT64_MIN || result > INT64_MAX) return std::nullopt;
  return static_cast<int64_t>(result);
}

class KernelEvaluator {
 public:
  KernelEvaluator(KernelScanner& scanner, const KernelVariables& variables)
      : scanner_(scanner), variables_(variables) {}

  absl::StatusOr<CheckedInteger> Expression(int level = 0) {
    if (level == kFunctionLevel) return Primary();
    TD_ASSIGN_OR_RETURN(CheckedInteger left, Expression(level + 1));
    while (const KernelOperator* op = TakeOperator(level)) {
      TD_ASSIGN_OR_RETURN(const CheckedInteger right, Expression(level + 1));
      left = ApplyChecked(*op, left, right);
    }
    return left;
  }

 private:
  const KernelOperator* TakeOperator(int level) {
    for (const KernelOperator& op : kKernelOperators) {
      if (op.level == level && scanner_.Take(op.token)) return &op;
    }
    return nullptr;
  }

  absl::StatusOr<CheckedInteger> ExpressionBefore(std::string_view token) {
    TD_ASSIGN_OR_RETURN(const CheckedInteger value, Expression());
    if (!scanner_.Take(token)) return scanner_.Expected(absl::StrCat("'", AbslView(token), "'"));
    return value;
  }

  absl::StatusOr<CheckedInteger> Primary() {
    if (scanner_.Take("(")) return ExpressionBefore(")");
    const std::string_view word = scanner_.TakeWord();
    if (word.empty()) return scanner_.Expected("a number or a name");
    if (int64_t number = 0; absl::SimpleAtoi(AbslView(word), &number)) return number;
    const auto* function = std::ranges::find(kKernelOperators, word, &KernelOperator::token);
    if (function != kKernelOperators.end() && scanner_.Take("(")) {
      TD_ASSIGN_OR_RETURN(const CheckedInteger first, ExpressionBefore(","));
      TD_ASSIGN_OR_RETURN(const CheckedInteger second, ExpressionBefore(")"));
      return ApplyChecked(*function, first, second);
    }
    if (const auto found = variables_.find(word); found != variables_.end()) return found->second;
    return absl::InvalidArgumentError(absl::StrCat("unknown name '", AbslView(word), "'"));
  }

  KernelScanner& scanner_;
  const KernelVariables& variables_;
};

}  // namespace

absl::StatusOr<std::vector<KernelValue>> EvaluateKernelExpressions(
    std::string_view text, const KernelVariables& variables) {
  KernelScanner scanner(text);
  std::vector<KernelValue> values;
  while (!scanner.rest().empty()) {
    if (!values.empty() && !scanner.Take(",")) return scanner.Expected("','");
    const std::string_view start = scanner.rest();
    TD_ASSIGN_OR_RETURN(const CheckedInteger value,
                        KernelEvaluator(scanner, variables).Expression());
    values.push_back({std::string(start.substr(0, start.size() - scanner.rest().size())), value});
  }
  return values;
}

std::string_view KernelScanner::rest() {
  while (!text_.empty() && absl::ascii_isspace(text_.front())) text_.remove_prefix(1);
  return text_;
}

bool KernelScanner::Take(std::string_view token) {
  if (!rest().starts_with(token)) return false;
  text_.remove_prefix(token.size());
  return true;
}

std::string_view KernelScanner::TakeWord(std::string_view extra) {
  const std::string_view text = rest();
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, [&](char c) {
                                return absl::ascii_isalnum(c) || c == '_' ||
                                       extra.find(c) != std::string_view::npos;
                              }));
  text_.remove_prefix(word.size());
  return word;
}

absl::Status KernelScanner::Expected(std::string_view what) {
  constexpr size_t kShownCharacters = 24;
  const std::string place =
      rest().empty()
          ? "the end"
          : absl::StrCat("'", absl::CHexEscape(AbslView(rest().substr(0, kShownCharacters))), "'");
  return absl::InvalidArgumentError(absl::StrCat("expected ", AbslView(what), " at ", place));
}

}  // namespace tensord
