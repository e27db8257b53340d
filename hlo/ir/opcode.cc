#include "hlo/ir/opcode.h"

#include <absl/container/flat_hash_map.h>

namespace tensord::hlo {
namespace {

constexpr Opcode kOpcodes[] = {
#define OP(opcode, ...) Opcode::opcode,
#include "hlo/ir/opcodes.def"
#undef OP
};

struct OpcodeRow {
  std::string_view name;
  int traits;
};

constexpr OpcodeRow kOpcodeRows[] = {
#define OP(opcode, name, arity, calls, traits, ...) {name, traits},
#include "hlo/ir/opcodes.def"
#undef OP
};

}  // namespace

std::span<const Opcode> AllOpcodes() { return kOpcodes; }

std::string_view Name(Opcode opcode) { return kOpcodeRows[static_cast<int>(opcode)].name; }

std::optional<Opcode> ParseOpcode(std::string_view name) {
  static const auto* const by_name = [] {
    auto* map = new absl::flat_hash_map<std::string_view, Opcode>;
    for (const Opcode opcode : kOpcodes) map->emplace(Name(opcode), opcode);
    return map;
  }();
  const auto found = by_name->find(name);
  if (found == by_name->end()) return std::nullopt;
  return found->second;
}

bool Has(Opcode opcode, Trait trait) {
  return (kOpcodeRows[static_cast<int>(opcode)].traits & trait) != 0;
}

}  // namespace tensord::hlo
