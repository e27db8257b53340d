// Every complex array, wherever it is in a shape, becomes a tuple of its real and imaginary parts.
// So an operand that is a tuple, of an op that takes only arrays, was complex.
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "compiler/expanders/apply.h"
#include "compiler/expanders/arrays.h"
#include "compiler/expanders/complex_math.h"
#include "compiler/expanders/expanders.h"
#include "core/array/float_format.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace expanders {
namespace {

bool HoldsComplex(const Shape& shape) {
  return shape.is_array() ? IsComplex(shape.element_type())
                          : std::ranges::any_of(shape.elements(), HoldsComplex);
}

Shape PartShape(const Shape& array) { return {RealPartType(array.element_type()), array.dims()}; }

Shape SplitShape(const Shape& shape) {
  if (!HoldsComplex(shape)) return shape;
  if (shape.is_array()) return Shape::Tuple({PartShape(shape), PartShape(shape)});
  std::vector<Shape> elements;
  for (const Shape& element : shape.elements()) elements.push_back(SplitShape(element));
  return Shape::Tuple(std::move(elements));
}

bool WasComplex(Op operand) { return operand->shape.is_tuple(); }
Op Pair(Complex z) { return z.re.b->Tuple({z.re.op, z.im.op}); }
Op PairFromLastAxis(Expr x) { return Pair({Unstack(x, -1, 0), Unstack(x, -1, 1)}); }

// The array [..., 2] of which `part` is every other element from `first` on, or null.
Op PairsBehind(Op part, int64_t first) {
  while (part->opcode == Opcode::kReshape ||
         (part->opcode == Opcode::kGetTupleElement && part->operand(0)->opcode == Opcode::kTuple)) {
    part = part->opcode == Opcode::kReshape ? part->operand(0)
                                            : part->operand(0)->operand(part->number());
  }
  if (part->opcode != Opcode::kSlice || part->rank() == 0) return nullptr;
  Op pairs = part->operand(0);
  const bool is_half = pairs->dims().back() == 2 && part->dims() == WithDim(pairs->dims(), -1, 1) &&
                       part->get<hlo::SliceBounds>().starts.back() == first;
  return is_half ? pairs : nullptr;
}

// Stacks the two parts along a last axis. If they were only just split, that costs no pass.
Expr AsPairs(const Exprs& parts) {
  Op pairs = PairsBehind(parts[0].op, 0);
  if (pairs == nullptr || pairs != PairsBehind(parts[1].op, 1)) return Stack(parts, -1);
  Dims dims = parts[0].dims();
  dims.push_back(2);
  return Reshape({parts[0].b, pairs}, dims);
}

// Of a real operand too.
Complex PartsOf(Builder& b, Op operand) {
  const Exprs parts = Untuple({&b, operand});
  return {parts[0], parts.size() > 1 ? parts[1] : FullLike(parts[0], 0)};
}

// From a value that holds complex arrays to its split form.
Op Split(Builder& b, Op value) {
  if (!HoldsComplex(value->shape)) return value;
  if (value->shape.is_array()) {
    return PairFromLastAxis(BitcastConvert({&b, value}, RealPartType(value->type())));
  }
  std::vector<Op> elements = Unwrap(Untuple({&b, value}));
  for (Op& element : elements) element = Split(b, element);
  return b.Tuple(std::move(elements));
}

// The reverse, to `shape`.
Op Unsplit(Builder& b, Op value, const Shape& shape) {
  if (!HoldsComplex(shape) || !b.status().ok()) return value;
  Exprs elements = Untuple({&b, value});
  if (shape.is_array()) return BitcastConvert(AsPairs(elements), shape.element_type()).op;
  for (size_t i = 0; i < elements.size(); ++i) {
    elements[i].op = Unsplit(b, elements[i].op, shape.elements()[i]);
  }
  return b.Tuple(Unwrap(elements));
}

Op SplitConstant(Builder& b, Op constant) {
  const Shape shape = PartShape(constant->shape);
  const size_t width = ByteWidth(shape.element_type());
  const std::span<const std::byte> pairs = constant->get<Literal>().bytes();
  std::vector<Op> parts;
  for (const size_t offset : {size_t{0}, width}) {
    Result<Literal> part = Literal::Uninitialized(shape);
    b.Update(ToAbsl(part.status()));
    if (!part.ok()) return nullptr;
    const std::span<std::byte> bytes = part->mutable_bytes();
    for (size_t i = 0; i < bytes.size(); i += width) {
      std::memcpy(&bytes[i], &pairs[2 * i + offset], width);
    }
    parts.push_back(b.Constant(*std::move(part)));
  }
  return b.Tuple(std::move(parts));
}

// For ops that only move or add elements.
Op OnEachPart(Builder& b, Op op, const std::vector<hlo::Computation*>& called = {}) {
  std::vector<Op> parts;
  for (const int part : {0, 1}) {
    std::vector<Op> operands = op->operands;
    for (Op& operand : operands) {
      if (WasComplex(operand)) operand = b.Element(operand, part);
    }
    parts.push_back(
        b.MakeWithShape(op->opcode, PartShape(op->shape), operands, op->attributes, called));
  }
  return b.Tuple(std::move(parts));
}

Op SplitConvert(Builder& b, Op convert) {
  const Complex z = PartsOf(b, convert->operand(0));
  const ElementType type = RealPartType(convert->type());
  if (IsComplex(convert->type())) return Pair({Convert(z.re, type), Convert(z.im, type)});
  return type == ElementType::kPred ? (Convert(z.re, type) | Convert(z.im, type)).op
                                    : Convert(z.re, type).op;
}

Op SplitBitcast(Builder& b, Op bitcast) {
  if (bitcast->operand(0)->shape == SplitShape(bitcast->shape)) return bitcast->operand(0);
  const Exprs parts = Untuple({&b, bitcast->operand(0)});
  Expr x = parts.size() > 1 ? AsPairs(parts) : parts[0];
  const ElementType type = RealPartType(bitcast->type());
  if (const int ratio = BitWidth(type) / BitWidth(x.type()); ratio > 1) x = Reshape(x, {-1, ratio});
  x = BitcastConvert(x, type);
  Dims dims = bitcast->dims();
  if (!IsComplex(bitcast->type())) return Reshape(x, dims).op;
  dims.push_back(2);
  return PairFromLastAxis(Reshape(x, dims));
}

// For dot and convolution, which are linear in each operand.
Op SplitProduct(Builder& b, Op op) {
  const Shape shape = PartShape(op->shape);
  const auto product = [&](Expr x, Expr y) {
    const ElementType type = shape.element_type();
    return Expr{&b, b.MakeWithShape(op->opcode, shape, {Convert(x, type).op, Convert(y, type).op},
                                    op->attributes)};
  };
  const Complex z = PartsOf(b, op->operand(0));
  const Complex w = PartsOf(b, op->operand(1));
  return Pair(
      {product(z.re, w.re) - product(z.im, w.im), product(z.re, w.im) + product(z.im, w.re)});
}

// The arrays of values that are each an array or a pair.
Exprs FlattenPairs(const Exprs& values) {
  Exprs arrays;
  for (const Expr& value : values) arrays = Joined(std::move(arrays), Untuple(value));
  return arrays;
}

// A combiner that takes and gives the parts as separate scalars.
hlo::Computation* FlatCombiner(Builder& outer, const hlo::Computation& combiner) {
  Builder b(outer.module(), combiner.name);
  std::vector<Op> arguments;
  for (const hlo::Instruction* parameter : combiner.parameters) {
    std::vector<Op> parts;
    for (const Shape& leaf : parameter->shape.Leaves()) parts.push_back(b.Parameter(leaf));
    arguments.push_back(parts.size() > 1 ? b.Tuple(parts) : parts[0]);
  }
  const Op root = b.Tuple(Unwrap(FlattenPairs(Untuple({&b, b.Inline(combiner, arguments)}))));
  outer.Update(b.status());
  return b.Finish(root);
}

bool IsAdder(const hlo::Computation& computation) {
  return computation.root->opcode == Opcode::kAdd &&
         std::ranges::is_permutation(computation.root->operands, computation.parameters);
}

// For reduce, reduce-window and scatter. A sum becomes two, and any other a variadic op.
Op SplitCombining(Builder& b, Op op, bool sums) {
  if (sums) return OnEachPart(b, op, {b.Combiner(Opcode::kAdd, RealPartType(op->type()))});
  const Op flat = b.Make(op->opcode, Unwrap(FlattenPairs(Wrap(b, op->operands))), op->attributes,
                         {FlatCombiner(b, *op->called[0])});
  Exprs results;
  int64_t next = 0;
  for (const Shape& leaf : op->shape.Leaves()) {
    const Op first = b.Element(flat, next++);
    results.push_back({&b, HoldsComplex(leaf) ? b.Tuple({first, b.Element(flat, next++)}) : first});
  }
  return ShapedLike(op, results);
}

Op SplitElementwise(Builder& b, Op op) {
  std::vector<Complex> operands;
  for (Op operand : op->operands) operands.push_back(PartsOf(b, operand));
  switch (op->opcode) {
    case Opcode::kAbs:
      return Magnitude(operands[0]).op;
    case Opcode::kCompare:
      return CompareComplex(op->get<hlo::Comparison>().direction, operands[0], operands[1]).op;
    case Opcode::kComplex:
      return b.Tuple(op->operands);
    case Opcode::kImag:
      return operands[0].im.op;
    case Opcode::kReal:
      return operands[0].re.op;
    default:
      if (const std::optional<Complex> z = ComplexFunction(op->opcode, operands)) return Pair(*z);
      b.Update(absl::UnimplementedError(absl::StrFormat(
          "%s '%s' is not defined for complex numbers", AbslView(Name(op->opcode)), op->name)));
      return nullptr;
  }
}

Op SplitArrayOp(Builder& b, Op op) {
  switch (op->opcode) {
    case Opcode::kBitcastConvert:
      return SplitBitcast(b, op);
    case Opcode::kConstant:
      return SplitConstant(b, op);
    case Opcode::kConvert:
      return SplitConvert(b, op);
    case Opcode::kConvolution:
    case Opcode::kDot:
      return SplitProduct(b, op);
    case Opcode::kIota:
      return Pair(PartsOf(b, b.Iota(RealPartType(op->type()), op->dims(), op->number())));
    case Opcode::kSelect:
      return OnEachPart(b, op);
    default:
      return Has(op->opcode, hlo::kElementwise) ? SplitElementwise(b, op) : OnEachPart(b, op);
  }
}

// Splits a module, having first noted what splitting hides.
class ComplexSplitter {
 public:
  explicit ComplexSplitter(hlo::Module& module) : module_(&module) {}

  absl::StatusOr<bool> Run() {
    bool any = false;
    for (const hlo::Computation* computation : module_->CalleesFirst()) {
      for (const auto& op : computation->instructions) any |= Note(op.get());
      if (IsAdder(*computation)) adders_.insert(computation);
    }
    if (!any) return false;
    const Shape result = module_->entry->root->shape;
    const absl::StatusOr<bool> changed =
        Rewrite(*module_, [this](Builder& b, Op op) { return SplitInstruction(b, op); });
    TD_RETURN_IF_ERROR(changed.status());
    Builder b(*module_, *module_->entry);
    b.Finish(Unsplit(b, module_->entry->root, result));
    TD_RETURN_IF_ERROR(b.status());
    return true;
  }

 private:
  // Records the instruction if it has to change. Operands come first.
  bool Note(Op op) {
    if (HoldsComplex(op->shape)) complex_.insert(op);
    const auto is_complex = [&](Op value) { return complex_.contains(value); };
    if (!is_complex(op) && std::ranges::none_of(op->operands, is_complex)) return false;
    std::vector<Shape>& shapes = operand_shapes_[op];
    if (op->opcode == Opcode::kGetTupleElement) return true;  // Its tuple may be very long.
    for (Op operand : op->operands) shapes.push_back(operand->shape);
    return true;
  }

  Op SplitInstruction(Builder& b, Op op) {
    const auto noted = operand_shapes_.extract(op);
    if (noted.empty()) return nullptr;
    switch (op->opcode) {
      case Opcode::kCustomCall:
      case Opcode::kTransfer:
        return SplitCustomCall(b, op, noted.mapped());
      case Opcode::kGetTupleElement:
        return b.Element(op->operand(0), op->number());
      case Opcode::kParameter:
        if (&b.computation() == module_->entry) return SplitEntryParameter(b, op);
        [[fallthrough]];
      case Opcode::kConditional:
      case Opcode::kOptimizationBarrier:
      case Opcode::kTuple:
      case Opcode::kWhile:
        op->shape = SplitShape(op->shape);
        return nullptr;
      case Opcode::kReduce:
      case Opcode::kReduceWindow:
      case Opcode::kScatter:
        return SplitCombining(b, op, adders_.contains(op->called[0]));
      default:
        return SplitArrayOp(b, op);
    }
  }

  static Op SplitCustomCall(Builder& b, Op call, const std::vector<Shape>& shapes) {
    std::vector<Op> operands = call->operands;
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = Unsplit(b, operands[i], shapes[i]);
    return Split(b, b.MakeWithShape(call->opcode, call->shape, operands, call->attributes));
  }

  // The parameter has to stay while its users move, so a twin takes its place.
  static Op SplitEntryParameter(Builder& b, Op parameter) {
    hlo::Computation& entry = b.computation();
    const Op twin =
        entry.instructions.emplace_back(std::make_unique<hlo::Instruction>(*parameter)).get();
    entry.parameters[parameter->number()] = twin;
    return Split(b, twin);
  }

  hlo::Module* module_;
  absl::flat_hash_set<Op> complex_;  // Those whose shape holds a complex array.
  absl::flat_hash_map<Op, std::vector<Shape>> operand_shapes_;
  absl::flat_hash_set<const hlo::Computation*> adders_;
};

}  // namespace
}  // namespace expanders

absl::StatusOr<bool> ExpandComplex(hlo::Module& module, const Job& /*job*/) {
  return expanders::ComplexSplitter(module).Run();
}

}  // namespace tensord::compiler
