// The opcodes and their traits, from opcodes.def.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tensord::hlo {

enum class Opcode : uint8_t {
#define OP(opcode, ...) opcode,
#include "hlo/ir/opcodes.def"
#undef OP
};

enum Trait : uint8_t {
  kPlain = 0,
  // Each result element depends on the operands' elements at the same index. Only clamp's bounds
  // and select's predicate may be scalars instead.
  kElementwise = 1 << 0,
  kCommutative = 1 << 1,
  kCostly = 1 << 2,     // Worth storing rather than computing twice.
  kReindexes = 1 << 3,  // Each result element is one of the operand's, chosen by index alone.
  kCollective = 1 << 4,
  kHasEffect = 1 << 5,  // Never folded or merged with its like.
  kInternal = 1 << 6,   // Refused in a client's program.
  kLibrary = 1 << 7,    // Runs as one step of a device's library.
};

std::span<const Opcode> AllOpcodes();
std::string_view Name(Opcode opcode);
std::optional<Opcode> ParseOpcode(std::string_view name);
bool Has(Opcode opcode, Trait trait);

}  // namespace tensord::hlo
