#include <absl/strings/str_cat.h>

#include <algorithm>

#include "compiler/pass.h"
#include "hlo/ir/errors.h"

namespace tensord::compiler {

void NoteNearMiss(hlo::Module& module, const hlo::Instruction& op, const std::string& what,
                  const std::string& reason) {
  constexpr size_t kMaxNearMisses = 16;
  const std::string finding = absl::StrCat(" looks like ", what, ", but ", reason);
  const auto is_same = [&](const std::string& earlier) { return earlier.ends_with(finding); };
  std::vector<std::string>& misses = module.near_misses;
  if (misses.size() == kMaxNearMisses || std::ranges::any_of(misses, is_same)) return;
  const std::string line = op.origin.line > 0 ? absl::StrCat("line ", op.origin.line, ": ") : "";
  const std::string& name = op.origin.op_name.empty() ? op.name : op.origin.op_name;
  misses.push_back(absl::StrCat(line, "'", hlo::Excerpt(name), "'", finding));
}

}  // namespace tensord::compiler
