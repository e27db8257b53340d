#include "hlo/import/stablehlo_text/reader.h"

#include "core/base/status_macros.h"
#include "hlo/import/stablehlo/reader.h"
#include "hlo/import/stablehlo_text/parser.h"

namespace tensord::hlo {

bool IsMlirText(std::string_view bytes) {
  Scanner in(bytes);
  // An alias such as "#loc = ...", or an op in the generic form.
  if (in.Consume('#') || in.Consume('!')) return !in.Word().empty() && in.Peek() == '=';
  if (in.Consume('"')) return !in.Word().empty() && in.Consume('"') && in.Peek() == '(';

  // HLO text may begin with a computation of any name, followed by '{' or '('.
  const std::string_view first = in.Word();
  if (first == "func.func" || first == "sdy.mesh") return in.Peek() != '{' && in.Peek() != '(';
  if (first != "module" && first != "builtin.module") return false;
  if (!in.Consume('{')) return in.Peek() != '(';
  if (in.Peek() == '"' || in.Peek() == '}') return true;
  return in.Word().find('.') != std::string_view::npos && in.Peek() != '=';
}

absl::StatusOr<Module> ReadStableHloText(std::string_view text, const ProgramLimits& limits,
                                         const Specialization& choice) {
  stablehlo::MlirParser parser(text, limits);
  TD_ASSIGN_OR_RETURN(const stablehlo::Bytecode* bytecode, parser.Parse());
  stablehlo::Reading reading(limits, "text");
  return TranslateModule(*bytecode, choice, reading);
}

}  // namespace tensord::hlo
