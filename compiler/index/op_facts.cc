#include "compiler/index/op_facts.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "compiler/index/dims.h"
#include "core/array/float_format.h"

namespace tensord::compiler {
namespace {

using hlo::Opcode;

constexpr int64_t kMaxUnrolledReduce = 4;
constexpr int64_t kMinRowLength = 8;

uint64_t BitsOf(const hlo::Instruction& scalar) {
  const auto bytes = scalar.get<Literal>().bytes();
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), std::min(bytes.size(), sizeof(bits)));
  return bits;
}

bool IsReused(const hlo::Instruction& factor) {
  return factor.opcode == Opcode::kBroadcast && factor.operand(0)->rank() > 0 &&
         ElementCount(*factor.operand(0)) < ElementCount(factor);
}

}  // namespace

const Dims& ResultDims(const hlo::Instruction& op) {
  return op.shape.is_tuple() ? op.shape.elements()[0].dims() : op.dims();
}

int64_t ElementCount(const hlo::Instruction& op) { return Product(ResultDims(op)); }

const hlo::Instruction* SplatConstant(const hlo::Instruction& op) {
  const hlo::Instruction* source = &op;
  while (source->opcode == Opcode::kBroadcast) source = source->operand(0);
  return source->opcode == Opcode::kConstant && source->rank() == 0 ? source : nullptr;
}

std::optional<double> FloatSplat(const hlo::Instruction& op) {
  const hlo::Instruction* scalar = SplatConstant(op);
  if (scalar == nullptr || !IsFloat(scalar->type())) return std::nullopt;
  return DecodeFloat(scalar->type(), BitsOf(*scalar));
}

std::optional<int64_t> IntegerSplat(const hlo::Instruction& op) {
  const hlo::Instruction* scalar = SplatConstant(op);
  if (scalar == nullptr) return std::nullopt;
  if (scalar->type() == ElementType::kPred) return BitsOf(*scalar) != 0 ? 1 : 0;
  if (!IsInteger(scalar->type())) return std::nullopt;
  const int unused = 64 - BitWidth(scalar->type());
  const uint64_t top_aligned = BitsOf(*scalar) << unused;
  if (IsSignedInteger(scalar->type())) return static_cast<int64_t>(top_aligned) >> unused;
  return static_cast<int64_t>(
      std::min<uint64_t>(top_aligned >> unused, std::numeric_limits<int64_t>::max()));
}

bool IsSplatOf(const hlo::Instruction& op, double value) {
  if (const auto number = FloatSplat(op)) {
    return *number == value && std::signbit(*number) == std::signbit(value);
  }
  const auto number = IntegerSplat(op);
  return number && static_cast<double>(*number) == value;
}

bool IsAlias(const hlo::Instruction& op) {
  return op.opcode == Opcode::kReshape || op.opcode == Opcode::kMaterialize ||
         (op.opcode == Opcode::kBitcastConvert && op.rank() != op.operand(0)->rank());
}

Dims ReducedDims(const hlo::Instruction& reduce) {
  Dims axes = reduce.dimensions();
  std::ranges::sort(axes);
  return Pick(reduce.operand(0)->dims(), axes);
}

ReduceKind KindOfReduce(const hlo::Instruction& reduce) {
  const int64_t length = Product(ReducedDims(reduce));
  if (length <= kMaxUnrolledReduce) return ReduceKind::kUnrolled;
  const bool minor = Contains(reduce.dimensions(), RealAxes(reduce.operand(0)->dims()).back());
  const bool shared = minor && length >= kMinRowLength && Commutes(*reduce.called[0]);
  return shared ? ReduceKind::kRow : ReduceKind::kColumn;
}

bool IsLoopReduce(const hlo::Instruction& op) {
  return op.opcode == Opcode::kReduce && KindOfReduce(op) != ReduceKind::kUnrolled;
}

bool IsContraction(const hlo::Instruction& reduce) {
  const hlo::Instruction& product = *reduce.operand(0);
  const bool multiplies =
      product.opcode == Opcode::kMultiply || product.opcode == Opcode::kSummedProduct;
  return multiplies && KindOfReduce(reduce) == ReduceKind::kColumn &&
         IsReused(*product.operand(0)) && IsReused(*product.operand(1));
}

std::optional<Opcode> SimpleCombiner(const hlo::Computation& computation) {
  const hlo::Instruction& root = *computation.root;
  if (computation.parameters.size() != 2 || !Has(root.opcode, hlo::kCommutative) ||
      !std::ranges::is_permutation(root.operands, computation.parameters)) {
    return std::nullopt;
  }
  return root.opcode;
}

bool Commutes(const hlo::Computation& combiner) {
  return combiner.commutes || SimpleCombiner(combiner).has_value();
}

hlo::Op IdentityFor(hlo::Builder& b, const hlo::Computation& combiner, hlo::Op init) {
  const std::optional<Opcode> opcode = SimpleCombiner(combiner);
  if (opcode == Opcode::kAdd || opcode == Opcode::kXor) return b.Splat(init->type(), -0.0);
  return opcode == Opcode::kMultiply ? b.Splat(init->type(), 1) : init;
}

bool Overwrites(const hlo::Computation& computation) {
  return computation.parameters.size() == 2 && computation.root == computation.parameters[1];
}

bool UpdatesInPlace(const hlo::Instruction& op) {
  return op.opcode == Opcode::kScatter || (op.opcode == Opcode::kDynamicUpdateSlice &&
                                           2 * ElementCount(*op.operand(1)) <= ElementCount(op));
}

int64_t DestinationCount(const hlo::Instruction& op) {
  if (!UpdatesInPlace(op)) return 0;
  return op.opcode == Opcode::kScatter ? std::ssize(op.operands) / 2 : 1;
}

const hlo::Instruction* BehindAliases(const hlo::Instruction* op) {
  while (IsAlias(*op)) op = op->operand(0);
  return op;
}

bool IsInvariantState(const hlo::Computation& body, const hlo::Instruction& op) {
  return StateElement(&op) && body.root->operand(op.number()) == &op;
}

std::optional<int64_t> StateElement(const hlo::Instruction* op) {
  if (op->opcode != Opcode::kGetTupleElement || op->operand(0)->opcode != Opcode::kParameter) {
    return std::nullopt;
  }
  return op->number();
}

bool IsBlockScan(const hlo::Instruction& op) {
  if (op.opcode != Opcode::kReduceWindow || !op.shape.is_array() || op.rank() != 4) return false;
  const Dims& dims = op.dims();
  std::vector<hlo::WindowDimension> window(4);
  window[2] = {.size = dims[2], .padding_low = dims[2] - 1};
  return op.get<hlo::Window>().dims == window && dims[2] >= kMinScanBlock &&
         (dims[1] == 1 || dims[3] > 1 || dims[2] % kScanBlockMultiple == 0);
}

Dims SweptDims(const hlo::Instruction& sweep) {
  const Dims& dims = sweep.dims();
  if (sweep.opcode == Opcode::kSortKeys) return {ElementCount(sweep) / dims.back(), dims.back(), 1};
  return {dims[0], dims[1] * dims[2], dims[3]};
}

Dims SweptDims(const hlo::Instruction& sweep, int64_t elements) {
  Dims dims = SweptDims(sweep);
  dims[1] = std::min(dims[1], elements / dims[0] / dims[2]);
  return dims;
}

std::vector<hlo::Instruction*> ResultsOf(const hlo::Computation& computation) {
  if (computation.root->opcode == Opcode::kTuple) return computation.root->operands;
  return {computation.root};
}

}  // namespace tensord::compiler
