// Encodes attributes and types as an artifact has them, so that Tables can decode them.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hlo/import/stablehlo/bytecode.h"
#include "hlo/import/stablehlo_text/lexer.h"
#include "tensord/element_type.h"

namespace tensord::hlo::stablehlo {

struct NamedAttribute {
  std::string name;
  AttributeId value;
};
using NamedAttributes = std::vector<NamedAttribute>;

// Appends a number as Cursor::Unsigned reads it.
void AppendUnsigned(uint64_t value, std::string& bytes);

// Owns the bytes that its Bytecode points to. Equal attributes or types get the same id.
class TableWriter {
 public:
  // Charges `in` for each new entry.
  explicit TableWriter(Lexer& in) : in_(in) {}
  TableWriter(const TableWriter&) = delete;
  TableWriter& operator=(const TableWriter&) = delete;

  Bytecode& bytecode() { return bytecode_; }
  // A copy that lives as long as this writer.
  std::string_view Keep(std::string bytes) { return storage_.emplace_back(std::move(bytes)); }

  TypeId ScalarType(ElementType type);
  // A type that is only its code, such as a token.
  TypeId PlainType(uint64_t code);
  TypeId TensorType(const Dims& dims, TypeId element);
  TypeId TupleType(std::span<const TypeId> elements);
  TypeId FunctionType(std::span<const TypeId> inputs, std::span<const TypeId> results);
  // One that Tables refuses by this name, if it is ever asked for it.
  TypeId LackingType(std::string_view name);

  // Also a truth value.
  AttributeId Enumeration(uint64_t value);
  AttributeId Number(ElementType type, uint64_t bits);
  AttributeId Integer(int64_t value) { return Number(ElementType::kS64, value); }
  AttributeId String(std::string_view text);
  AttributeId Array(std::span<const AttributeId> elements);
  AttributeId Dictionary(const NamedAttributes& entries);
  AttributeId Tensor(TypeId type, std::string elements);
  AttributeId Integers(const Dims& values);
  AttributeId Type(TypeId type);
  AttributeId NamedLocation(std::string_view name, AttributeId inner);
  // Stands for any attribute that the translation has no use for.
  AttributeId Opaque() { return AddAttribute("", ""); }

  // For an attribute that is used before it is defined. It is opaque until then.
  AttributeId Reserve();
  void Define(AttributeId reserved, AttributeId value);

 private:
  using Index = absl::flat_hash_map<std::pair<std::string_view, std::string_view>, uint64_t>;

  uint64_t Add(std::string_view dialect, std::string bytes, std::vector<TableEntry>& table,
               Index& index);
  AttributeId AddAttribute(std::string_view dialect, std::string bytes);
  TypeId AddType(std::string_view dialect, std::string bytes);

  Lexer& in_;
  Bytecode bytecode_;
  std::deque<std::string> storage_;
  Index attribute_index_;
  Index type_index_;
  absl::flat_hash_map<std::string_view, AttributeId> string_index_;
};

}  // namespace tensord::hlo::stablehlo
