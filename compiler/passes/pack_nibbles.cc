// Arrays of 4-bit elements are bytes wherever they enter or leave the program, a loop or a branch.
// The ops between unpack what they read, which fuses into their kernels.
#include <absl/container/flat_hash_map.h>

#include <utility>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/passes/passes.h"
#include "core/array/packing.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;
using Shapes = absl::flat_hash_map<Op, Shape>;

bool HasWholeBytesInRows(const Shape& array) { return array.dims().back() % 2 == 0; }

Shape PackedShape(const Shape& shape) {
  if (shape.is_tuple()) {
    std::vector<Shape> elements;
    for (const Shape& element : shape.elements()) elements.push_back(PackedShape(element));
    return Shape::Tuple(std::move(elements));
  }
  if (!IsPacked(shape)) return shape;
  Dims dims = shape.dims();
  dims.back() /= 2;
  return {ElementType::kU8, HasWholeBytesInRows(shape) ? dims : Dims{DeviceBytes(shape)}};
}

Op WithNumber(Builder& b, Opcode opcode, Op x, int64_t number) {
  return b.Make(opcode, {x, b.IntegerSplat(x->type(), number, x->dims())});
}

Op UnpackedNibbles(Builder& b, Op bytes, const Shape& array) {
  Op column = b.Reshape(bytes, Join(bytes->dims(), Dims{1}));
  Op both = b.Concatenate({WithNumber(b, Opcode::kAnd, column, 15),
                           WithNumber(b, Opcode::kShiftRightLogical, column, 4)},
                          bytes->rank());
  if (!HasWholeBytesInRows(array)) {
    both = b.SliceInDim(b.Reshape(both, {ElementCount(*both)}), 0, 0, array.element_count());
  }
  const ElementType type = array.element_type();
  return b.BitcastConvert(
      b.Convert(b.Reshape(both, array.dims()), IsInteger(type) ? type : ElementType::kU4), type);
}

Op PackedNibbles(Builder& b, Op array) {
  const Dims dims = PackedShape(array->shape).dims();
  const int64_t count = ElementCount(*array);
  Op wide = b.Convert(b.BitcastConvert(array, ElementType::kU4), ElementType::kU8);
  if (count % 2 == 1) {
    wide = b.Pad(b.Reshape(wide, {count}), b.IntegerSplat(ElementType::kU8, 0), {{0}, {1}, {0}});
  }
  Op pairs = b.Reshape(wide, Join(dims, Dims{2}));
  const auto half = [&](int64_t i) {
    return b.Reshape(b.SliceInDim(pairs, std::ssize(dims), i, i + 1), dims);
  };
  return b.Make(Opcode::kOr, {half(0), WithNumber(b, Opcode::kShiftLeft, half(1), 4)});
}

// Which operand has the new values, if `op` replaces whole rows of its first operand. It can then
// do that to the bytes, and so stays in place.
std::optional<int64_t> UpdateOfWholeRows(const hlo::Instruction& op, const Shapes& unpacked) {
  const bool is_scatter =
      op.opcode == Opcode::kScatter && op.shape.is_array() && Overwrites(*op.called[0]);
  if (!is_scatter && op.opcode != Opcode::kDynamicUpdateSlice) return std::nullopt;
  const int64_t number = is_scatter ? 2 : 1;
  const auto known = unpacked.find(op.operand(number));
  const Shape& update = known != unpacked.end() ? known->second : op.operand(number)->shape;
  if (!unpacked.contains(op.operand(0)) || !IsPacked(update) || !HasWholeBytesInRows(update) ||
      update.dims().back() != op.dims().back()) {
    return std::nullopt;
  }
  if (!is_scatter) return number;
  const auto& spec = op.get<hlo::Indexing>();
  const Dims others = Join(spec.collapsed_dims, spec.operand_batching_dims, spec.index_map);
  const bool is_window =
      Contains(spec.window_dims, update.rank() - 1) && !Contains(others, op.rank() - 1);
  return is_window ? std::optional(number) : std::nullopt;
}

// If `op` reads whole rows of bytes as well as it would of elements, this makes it do so.
bool ReadWholeRows(hlo::Instruction& op, const Shapes& unpacked) {
  if (op.opcode != Opcode::kDynamicSlice && op.opcode != Opcode::kGather) return false;
  const auto source = unpacked.find(op.operand(0));
  if (source == unpacked.end() || !IsPacked(op.shape) || !HasWholeBytesInRows(op.shape))
    return false;
  auto* gather = std::get_if<hlo::Indexing>(&op.attributes);
  Dims& sizes = gather ? gather->slice_sizes : std::get<hlo::SliceSizes>(op.attributes).sizes;
  if (sizes.back() != source->second.dims().back() || sizes.back() != op.dims().back() ||
      (gather && !Contains(gather->window_dims, op.rank() - 1))) {
    return false;
  }
  sizes.back() /= 2;
  return true;
}

// A program's own way to unpack, which later passes should see in the same form.
bool SplitsBytes(const hlo::Instruction& op) {
  return op.opcode == Opcode::kBitcastConvert && IsPacked(op.shape) &&
         BitWidth(op.operand(0)->type()) == 8;
}

// Changes instructions where they stand.
class NibblePacker {
 public:
  void Visit(Builder& b, Op op) {
    if (op->opcode == Opcode::kGetTupleElement) {
      if (op->operand(0)->shape.elements()[op->number()] != op->shape) MakePacked(op);
    } else if (op->opcode == Opcode::kParameter || op->opcode == Opcode::kTuple ||
               op->opcode == Opcode::kWhile || op->opcode == Opcode::kConditional ||
               op->opcode == Opcode::kOptimizationBarrier) {
      for (Op& operand : op->operands) Pack(b, operand);
      MakePacked(op);
    } else if (ReadWholeRows(*op, unpacked_shapes_)) {
      for (size_t i = 1; i < op->operands.size(); ++i) Unpack(b, op->operands[i]);
      MakePacked(op);
    } else if (const auto update = UpdateOfWholeRows(*op, unpacked_shapes_)) {
      Pack(b, op->operands[*update]);
      for (size_t i = 1; i < op->operands.size(); ++i) {
        if (std::cmp_not_equal(i, *update)) Unpack(b, op->operands[i]);
      }
      if (!op->called.empty()) op->called = {SecondByte(b.module())};
      MakePacked(op);
    } else {
      for (Op& operand : op->operands) Unpack(b, operand);
    }
  }

  bool changed() const { return changed_; }

 private:
  static hlo::Computation* SecondByte(hlo::Module& module) {
    Builder b(module, "overwrite");
    b.Parameter({ElementType::kU8, {}});
    return b.Finish(b.Parameter({ElementType::kU8, {}}));
  }

  void MakePacked(Op op) {
    Shape packed = PackedShape(op->shape);
    if (packed == op->shape) return;
    changed_ = true;
    if (packed.is_array()) unpacked_shapes_.emplace(op, op->shape);
    op->shape = std::move(packed);
  }

  static void Pack(Builder& b, Op& value) {
    if (value->shape.is_array() && IsPacked(value->shape)) value = PackedNibbles(b, value);
  }

  void Unpack(Builder& b, Op& value) {
    const auto shape = unpacked_shapes_.find(value);
    if (shape != unpacked_shapes_.end()) value = UnpackedNibbles(b, value, shape->second);
  }

  Shapes unpacked_shapes_;  // Of the arrays that have become bytes.
  bool changed_ = false;
};

}  // namespace

absl::StatusOr<bool> PackNibbles(hlo::Module& module, const Job& /*job*/) {
  NibblePacker packer;
  const auto visit = [&](Builder& b, Op op) -> Op {
    packer.Visit(b, op);
    if (!SplitsBytes(*op)) return nullptr;
    Op bytes = b.BitcastConvert(op->operand(0), ElementType::kU8);
    return UnpackedNibbles(b, bytes, op->shape);
  };
  TD_ASSIGN_OR_RETURN(const bool replaced, RewriteSteps(module, visit));
  return replaced || packer.changed();
}

}  // namespace tensord::compiler
