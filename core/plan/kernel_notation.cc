#include "core/plan/kernel_notation.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "core/base/status_macros.h"
#include "core/plan/kernel_expression.h"

namespace tensord {
namespace {

// Keeps error messages, which quote names and numbers, short.
constexpr size_t kMaxKernelConfigBytes = 4096;

absl::StatusOr<TensorPattern> ParseTensorPattern(KernelScanner& scanner) {
  KernelScanner start = scanner;
  const std::optional<ElementType> type = ParseElementType(scanner.TakeWord());
  if (!type || !scanner.Take("[")) return start.Expected("a tensor such as f32[m,n]");
  TensorPattern pattern{.type = *type, .batchable = scanner.Take("*")};
  while (!scanner.Take("]")) {
    const bool is_first = !pattern.batchable && pattern.sizes.empty();
    if (!is_first && !scanner.Take(",")) return scanner.Expected("',' or ']'");
    pattern.sizes.emplace_back(scanner.TakeWord());
    if (pattern.sizes.back().empty()) return scanner.Expected("a size");
  }
  pattern.text = start.rest().substr(0, start.rest().find(']') + 1);
  return pattern;
}

absl::StatusOr<std::vector<TensorPattern>> ParseTensorPatterns(KernelScanner& scanner) {
  std::vector<TensorPattern> patterns;
  do {
    TD_ASSIGN_OR_RETURN(patterns.emplace_back(), ParseTensorPattern(scanner));
  } while (scanner.Take(","));
  return patterns;
}

absl::Status ParseConfigEntry(KernelScanner& scanner, std::map<std::string, std::string>& config) {
  const bool quoted = scanner.Take("\"");
  const std::string name(scanner.TakeWord());
  if (name.empty() || (quoted && !scanner.Take("\""))) return scanner.Expected("a name");
  if (!scanner.Take(":") && !scanner.Take("=")) return scanner.Expected("':' or '='");
  const std::string_view number = scanner.TakeWord("+-.");
  if (number.empty()) return scanner.Expected("a number");
  if (scanner.Take(":") && scanner.TakeWord().empty()) return scanner.Expected("a type");
  if (!config.emplace(name, number).second) {
    return absl::InvalidArgumentError(absl::StrCat("'", name, "' is given twice"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<KernelSignature> ParseKernelSignature(std::string_view text) {
  KernelScanner scanner(text);
  KernelSignature signature;
  if (!scanner.Take("->")) {
    TD_ASSIGN_OR_RETURN(signature.operands, ParseTensorPatterns(scanner));
    if (!scanner.Take("->")) return scanner.Expected("',' or '->'");
  }
  TD_ASSIGN_OR_RETURN(signature.results, ParseTensorPatterns(scanner));
  if (!scanner.rest().empty()) return scanner.Expected("','");
  return signature;
}

absl::StatusOr<std::vector<KernelScalar>> ParseKernelScalars(std::string_view text) {
  KernelScanner scanner(text);
  std::vector<KernelScalar> scalars;
  while (!scanner.rest().empty()) {
    if (!scalars.empty() && !scanner.Take(",")) return scanner.Expected("','");
    KernelScanner start = scanner;
    const std::string type(scanner.TakeWord());
    if (type != "f32" && type != "f64" && type != "i32" && type != "u32") {
      return start.Expected("f32, f64, i32 or u32");
    }
    const std::string name(scanner.TakeWord());
    if (name.empty() || absl::ascii_isdigit(name.front()))
      return start.Expected("a type and a name");
    scalars.push_back({type, name});
  }
  return scalars;
}

absl::StatusOr<std::map<std::string, std::string>> ParseKernelConfig(std::string_view text) {
  if (text.size() > kMaxKernelConfigBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected at most ", kMaxKernelConfigBytes, " bytes, got ", text.size()));
  }
  KernelScanner scanner(text);
  std::map<std::string, std::string> config;
  if (scanner.rest().empty()) return config;
  if (!scanner.Take("{")) return scanner.Expected("'{'");
  while (!scanner.Take("}")) {
    if (!config.empty() && !scanner.Take(",")) return scanner.Expected("',' or '}'");
    TD_RETURN_IF_ERROR(ParseConfigEntry(scanner, config));
  }
  if (!scanner.rest().empty()) return scanner.Expected("nothing more");
  return config;
}

}  // namespace tensord
