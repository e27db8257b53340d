#include "hlo/import/stablehlo_text/table_writer.h"

#include <algorithm>
#include <bit>

#include "core/array/float_format.h"
#include "hlo/import/stablehlo/type_codes.h"

namespace tensord::hlo::stablehlo {
namespace {

// The codes of attributes, as Tables::KindOf knows them.
constexpr uint64_t kArrayCode = 1;
constexpr uint64_t kEnumerationCode = 2;
constexpr uint64_t kDictionaryCode = 6;
constexpr uint64_t kRealCode = 8;
constexpr uint64_t kIntegerCode = 9;
constexpr uint64_t kStringCode = 14;
constexpr uint64_t kTensorCode = 15;
constexpr uint64_t kTypeCode = 17;
constexpr uint64_t kBuiltinNamedLocationCode = 14;

// Takes numbers and ids.
template <typename... Numbers>
std::string Encoded(Numbers... numbers) {
  std::string bytes;
  (AppendUnsigned(static_cast<uint64_t>(numbers), bytes), ...);
  return bytes;
}

template <typename Id>
std::string EncodedList(std::span<const Id> ids) {
  std::string bytes = Encoded(ids.size());
  for (const Id id : ids) AppendUnsigned(static_cast<uint64_t>(id), bytes);
  return bytes;
}

// As Cursor::Signed reads it: the lowest bit is the sign.
std::string EncodedSigned(int64_t value) {
  return Encoded(static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63));
}

}  // namespace

void AppendUnsigned(uint64_t value, std::string& bytes) {
  int size = std::max(1, (static_cast<int>(std::bit_width(value)) + 6) / 7);
  if (size > 8) {
    bytes += '\0';
    size = 8;
  } else {
    value = (value << 1 | 1) << (size - 1);
  }
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> 8 * i);
}

uint64_t TableWriter::Add(std::string_view dialect, std::string bytes,
                          std::vector<TableEntry>& table, Index& index) {
  const auto found = index.find(Index::key_type(dialect, bytes));
  if (found != index.end()) return found->second;
  in_.Spend(1);
  table.push_back({dialect, Keep(std::move(bytes))});
  return index[{dialect, table.back().bytes}] = table.size() - 1;
}

AttributeId TableWriter::AddAttribute(std::string_view dialect, std::string bytes) {
  return AttributeId{Add(dialect, std::move(bytes), bytecode_.attributes, attribute_index_)};
}

TypeId TableWriter::AddType(std::string_view dialect, std::string bytes) {
  return TypeId{Add(dialect, std::move(bytes), bytecode_.types, type_index_)};
}

TypeId TableWriter::ScalarType(ElementType type) {
  if (IsComplex(type))
    return AddType("vhlo", Encoded(kVhloComplex, ScalarType(RealPartType(type))));
  return PlainType(std::ranges::find(kVhloElementTypes, type, &CodedType::type)->code);
}

TypeId TableWriter::PlainType(uint64_t code) { return AddType("vhlo", Encoded(code)); }

TypeId TableWriter::TensorType(const Dims& dims, TypeId element) {
  std::string bytes = Encoded(kVhloTensor, dims.size());
  for (const int64_t size : dims) bytes += EncodedSigned(size);
  return AddType("vhlo", bytes + Encoded(element));
}

TypeId TableWriter::TupleType(std::span<const TypeId> elements) {
  return AddType("vhlo", Encoded(kVhloTuple) + EncodedList(elements));
}

TypeId TableWriter::FunctionType(std::span<const TypeId> inputs, std::span<const TypeId> results) {
  return AddType("vhlo", Encoded(kVhloFunction) + EncodedList(inputs) + EncodedList(results));
}

TypeId TableWriter::LackingType(std::string_view name) { return AddType("", std::string(name)); }

AttributeId TableWriter::Enumeration(uint64_t value) {
  return AddAttribute("vhlo", Encoded(kEnumerationCode, value));
}

AttributeId TableWriter::Number(ElementType type, uint64_t bits) {
  std::string bytes = Encoded(IsFloat(type) ? kRealCode : kIntegerCode, ScalarType(type));
  bytes += BitWidth(type) <= 8 ? std::string(1, static_cast<char>(bits)) : EncodedSigned(bits);
  return AddAttribute("vhlo", std::move(bytes));
}

AttributeId TableWriter::String(std::string_view text) {
  if (const auto found = string_index_.find(text); found != string_index_.end()) {
    return found->second;
  }
  const std::string_view kept = bytecode_.strings.emplace_back(Keep(std::string(text)));
  return string_index_[kept] =
             AddAttribute("vhlo", Encoded(kStringCode, bytecode_.strings.size() - 1));
}

AttributeId TableWriter::Array(std::span<const AttributeId> elements) {
  return AddAttribute("vhlo", Encoded(kArrayCode) + EncodedList(elements));
}

AttributeId TableWriter::Dictionary(const NamedAttributes& entries) {
  std::string bytes = Encoded(kDictionaryCode, entries.size());
  for (const auto& [name, value] : entries) bytes += Encoded(String(name), value);
  return AddAttribute("vhlo", std::move(bytes));
}

AttributeId TableWriter::Tensor(TypeId type, std::string elements) {
  elements.insert(0, Encoded(kTensorCode, type, elements.size()));
  return AddAttribute("vhlo", std::move(elements));
}

AttributeId TableWriter::Integers(const Dims& values) {
  std::string elements;
  for (const int64_t& value : values) {
    elements.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  return Tensor(TensorType({std::ssize(values)}, ScalarType(ElementType::kS64)),
                std::move(elements));
}

AttributeId TableWriter::Type(TypeId type) {
  return AddAttribute("vhlo", Encoded(kTypeCode, type));
}

AttributeId TableWriter::NamedLocation(std::string_view name, AttributeId inner) {
  return AddAttribute("builtin", Encoded(kBuiltinNamedLocationCode, String(name), inner));
}

AttributeId TableWriter::Reserve() {
  in_.Spend(1);
  bytecode_.attributes.emplace_back();
  return AttributeId{bytecode_.attributes.size() - 1};
}

void TableWriter::Define(AttributeId reserved, AttributeId value) {
  bytecode_.attributes[static_cast<size_t>(reserved)] =
      bytecode_.attributes[static_cast<size_t>(value)];
}

}  // namespace tensord::hlo::stablehlo
