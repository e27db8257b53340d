// MLIR bytecode of version 6, taken apart but not interpreted. It points into the caller's bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "hlo/import/stablehlo/cursor.h"

namespace tensord::hlo::stablehlo {

// Positions in Bytecode::attributes and Bytecode::types. They are checked when they are used.
enum class AttributeId : uint64_t {};
enum class TypeId : uint64_t {};
// Values are numbered across the whole artifact, in the order in which they are defined.
using ValueId = int64_t;

struct Operation;

// One block, or none.
struct Region {
  ValueId first_argument = 0;
  std::vector<TypeId> argument_types;
  std::vector<Operation> operations;
  std::vector<ValueId> captures;  // The outer values that it uses, ascending.
};

struct OperationName {
  std::string_view dialect;
  std::string_view name;

  bool operator==(const OperationName&) const = default;
};

// How and where a program that came as text has an operation. Line 0 in an artifact.
struct WrittenAt {
  std::string_view name;
  int32_t line = 0;
  int32_t column = 0;
};

struct Operation {
  OperationName name;
  AttributeId location{};
  std::string_view properties;        // The op's own attributes, still encoded.
  std::optional<AttributeId> extras;  // A dictionary of other attributes.
  std::vector<ValueId> operands;
  ValueId first_result = 0;
  std::vector<TypeId> result_types;
  std::vector<Region> regions;
  WrittenAt written;
};

// An attribute or a type, in its dialect's own encoding.
struct TableEntry {
  std::string_view dialect;  // Empty for one that was written as text.
  std::string_view bytes;
};

struct Bytecode {
  std::vector<std::string_view> strings;
  std::vector<TableEntry> attributes;
  std::vector<TableEntry> types;
  Operation top;
};

// Fills in `captures`, which the regions inside this one must have already.
void FindCaptures(Region& region, Reading& reading);

// `sections` is all that follows the producer's name. The result is of use only if `reading` is ok.
Bytecode ParseBytecode(std::string_view sections, Reading& reading);

}  // namespace tensord::hlo::stablehlo
