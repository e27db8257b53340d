#include "hlo/verify/shape_inference.h"

#include <string>
#include <utility>
#include <variant>

#include "hlo/verify/shape_rules.h"

namespace tensord::hlo {
namespace {

using None = std::monostate;
constexpr int kAny = -1;

struct TypeClass {
  bool pred;
  bool integers;
  bool floats;
  bool complex;
  bool tuples;
  const char* description;
};

// clang-format off
constexpr TypeClass kAnyValue{true,  true,  true,  true,  true,  "any value"};
constexpr TypeClass kAnyType {true,  true,  true,  true,  false, "an array"};
constexpr TypeClass kOrdered {true,  true,  true,  false, false, "pred, integers or floats"};
constexpr TypeClass kNumbers {false, true,  true,  true,  false, "numbers"};
constexpr TypeClass kReals   {false, true,  true,  false, false, "integers or floats"};
constexpr TypeClass kInexact {false, false, true,  true,  false, "floats or complex numbers"};
constexpr TypeClass kFloats  {false, false, true,  false, false, "floats"};
constexpr TypeClass kBits    {true,  true,  false, false, false, "pred or integers"};
constexpr TypeClass kIntegers{false, true,  false, false, false, "integers"};
// clang-format on

struct Signature {
  int arity;
  int calls;
  TypeClass types;
  const char* attributes_name;
  bool (*holds_attributes)(const Attributes&);
  Attributes (*default_attributes)();
  rules::Rule* rule;
};

template <typename T>
bool Holds(const Attributes& attributes) {
  return std::holds_alternative<T>(attributes);
}

template <typename T>
Attributes Default() {
  return T{};
}

constexpr Signature kSignatures[] = {
#define OP(opcode, name, arity, calls, traits, types, attributes, rule) \
  {arity, calls, types, #attributes, Holds<attributes>, Default<attributes>, rules::rule},
#include "hlo/ir/opcodes.def"
#undef OP
};

const Signature& SignatureOf(Opcode opcode) { return kSignatures[static_cast<int>(opcode)]; }

absl::Status CheckAgainstTable(const Instruction& op) {
  const Signature& signature = SignatureOf(op.opcode);
  if (signature.arity != kAny) {
    TD_RETURN_IF_ERROR(rules::CheckCount("operands", op.operands.size(), signature.arity));
  }
  if (signature.calls != kAny) {
    TD_RETURN_IF_ERROR(rules::CheckCount("called computations", op.called.size(), signature.calls));
  }
  TD_REQUIRE(signature.holds_attributes(op.attributes), "expected attributes of the kind %s",
             signature.attributes_name);
  if (signature.types.tuples || signature.arity == 0) return absl::OkStatus();
  TD_REQUIRE(!op.operands.empty(), "expected at least one operand, got none");
  for (size_t i = 0; i < op.operands.size(); ++i) {
    TD_REQUIRE(op.operands[i]->shape.is_array(), "operand %d: expected an array, got %s", i,
               Excerpt(op.operands[i]->shape));
  }
  TD_REQUIRE(AcceptsType(op.opcode, op.operand(0)->type()), "operand 0: expected %s, got %s",
             signature.types.description, Excerpt(op.operand(0)->shape));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Shape> InferShape(const Instruction& instruction) {
  TD_RETURN_IF_ERROR(CheckAgainstTable(instruction));
  TD_RETURN_IF_ERROR(instruction.shape.Validate());
  absl::StatusOr<Shape> shape = SignatureOf(instruction.opcode).rule(instruction);
  if (shape.ok()) TD_RETURN_IF_ERROR(shape->Validate());
  return shape;
}

absl::Status CheckShape(const Instruction& instruction) {
  TD_ASSIGN_OR_RETURN(const Shape inferred, InferShape(instruction));
  TD_REQUIRE(EqualIgnoringLayout(inferred, instruction.shape),
             "the result is %s, but its stated shape is %s", Excerpt(inferred),
             Excerpt(instruction.shape));
  return absl::OkStatus();
}

bool AcceptsType(Opcode opcode, ElementType type) {
  const TypeClass& types = SignatureOf(opcode).types;
  if (IsFloat(type)) return types.floats;
  if (IsInteger(type)) return types.integers;
  return IsComplex(type) ? types.complex : types.pred;
}

Attributes DefaultAttributes(Opcode opcode) { return SignatureOf(opcode).default_attributes(); }

int64_t WindowCount(int64_t size, const WindowDimension& window) {
  const int64_t dilated = size == 0 ? 0 : (size - 1) * window.base_dilation + 1;
  const int64_t padded = window.padding_low + dilated + window.padding_high;
  const int64_t extent = (window.size - 1) * window.window_dilation + 1;
  return extent > padded ? 0 : (padded - extent) / window.stride + 1;
}

Dims OtherDimensions(int64_t rank, const Dims& taken, const Dims& also_taken) {
  std::vector<bool> is_taken(rank);
  for (const int64_t axis : taken) is_taken[axis] = true;
  for (const int64_t axis : also_taken) is_taken[axis] = true;
  Dims others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!is_taken[axis]) others.push_back(axis);
  }
  return others;
}

Dims Pick(const Dims& values, const Dims& axes) {
  Dims picked(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) picked[i] = values[axes[i]];
  return picked;
}

}  // namespace tensord::hlo
