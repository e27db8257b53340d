#include "tests/support/programs.h"

#include <utility>

#include "hlo/import/text/parser.h"
#include "hlo/interpreter/interpreter.h"
#include "hlo/verify/verifier.h"

namespace tensord {

hlo::Module ParseOrFail(std::string_view text) {
  absl::StatusOr<hlo::Module> module = hlo::ParseText(text);
  const absl::Status status = module.ok() ? hlo::Verify(*module) : module.status();
  if (status.ok()) return *std::move(module);
  ADD_FAILURE() << status << " in:\n" << text;
  return *hlo::ParseText("failed { nothing = () tuple() }");
}

std::vector<Literal> InterpretOrFail(const hlo::Module& module,
                                     const std::vector<Literal>& arguments) {
  absl::StatusOr<std::vector<Literal>> results = hlo::Interpret(*module.entry, arguments);
  if (results.ok()) return *std::move(results);
  ADD_FAILURE() << results.status();
  return {};
}

std::vector<Literal> RandomArguments(const hlo::Module& module, uint64_t seed, Values values) {
  std::mt19937_64 random(seed);
  std::vector<Literal> arguments;
  for (const hlo::Instruction* parameter : module.entry->parameters) {
    for (const Shape& leaf : parameter->shape.Leaves())
      arguments.push_back(RandomLiteral(leaf, random, values));
  }
  return arguments;
}

}  // namespace tensord
