#include "compiler/tiles/unpacking.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <vector>

#include "compiler/index/op_facts.h"
#include "compiler/tiles/tensor_cores.h"
#include "core/array/float_format.h"

namespace tensord::compiler {
namespace {

using hlo::Instruction;
using hlo::Opcode;

// The value of an integer of this type that has these low bits.
int64_t Wrapped(ElementType type, int64_t bits) {
  const int width = BitWidth(type);
  return IsSignedInteger(type)
             ? llvm::SignExtend64(bits, width)
             : static_cast<int64_t>(bits & llvm::maskTrailingOnes<uint64_t>(width));
}

bool IsSmallInteger(ElementType type) {
  return !IsFloat(type) && !IsComplex(type) && type != ElementType::kPred && BitWidth(type) <= 32;
}

// For an op on small integers whose other operand, if it has one, is a constant.
std::optional<int64_t> Evaluate(const Instruction& op, int64_t x) {
  if (op.operands.empty() || !IsSmallInteger(op.type()) || !IsSmallInteger(op.operand(0)->type()))
    return std::nullopt;
  if (op.opcode == Opcode::kConvert) return Wrapped(op.type(), x);
  const std::optional<int64_t> y =
      op.operands.size() == 2 ? IntegerSplat(*op.operand(1)) : std::nullopt;
  if (!y) return std::nullopt;
  const int width = BitWidth(op.type());
  if (op.opcode == Opcode::kAnd) return x & *y;
  if (op.opcode == Opcode::kXor) return x ^ *y;
  if (op.opcode == Opcode::kAdd) return Wrapped(op.type(), x + *y);
  if (op.opcode == Opcode::kSubtract) return Wrapped(op.type(), x - *y);
  if (*y < 0 || *y >= width) return std::nullopt;
  if (op.opcode == Opcode::kShiftLeft) return Wrapped(op.type(), x << *y);
  if (op.opcode == Opcode::kShiftRightArithmetic)
    return Wrapped(op.type(), llvm::SignExtend64(x, width) >> *y);
  if (op.opcode == Opcode::kShiftRightLogical)
    return Wrapped(op.type(), (x & ((int64_t{1} << width) - 1)) >> *y);
  return std::nullopt;
}

// An integer as a function of an element of an array.
struct Chain {
  const Instruction* source;
  Index index;
  std::vector<const Instruction*> ops;  // The last comes first.
};

Chain ChainTo(ExprPool& pool, const Instruction& op, const Index& index) {
  Chain chain = {&op, index, {}};
  for (const Instruction* last = nullptr; last != chain.source;) {
    last = chain.source;
    if (Has(last->opcode, hlo::kReindexes)) {
      chain.index = ReindexedOperand(pool, *last, chain.index);
      chain.source = last->operand(0);
    } else if (last->opcode == Opcode::kConcatenate) {
      for (int64_t i = 0; i < std::ssize(last->operands) && chain.source == last; ++i) {
        const GuardedIndex part = ConcatenatedOperand(pool, *last, i, chain.index);
        if (part.never || !part.bounds.empty()) continue;
        chain.source = last->operand(i);
        chain.index = part.index;
      }
    } else if (Evaluate(*last, 0)) {
      chain.ops.push_back(last);
      chain.source = last->operand(0);
    }
  }
  return chain;
}

// ((byte >> shift) & mask ^ flip) + offset. Flipping the top bit makes a signed field unsigned.
struct Field {
  int shift;
  int mask;
  int flip;
  int offset = 0;

  int Of(int byte) const { return ((byte >> shift & mask) ^ flip) + offset; }
};

// Tries all 256 bytes, so it does not matter how the program spells it.
std::optional<Field> FieldOf(const Chain& chain) {
  if (!IsSmallInteger(chain.source->type()) || BitWidth(chain.source->type()) > 8) {
    return std::nullopt;
  }
  std::array<int64_t, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    table[byte] = Wrapped(chain.source->type(), byte);
    for (const Instruction* op : chain.ops | std::views::reverse)
      table[byte] = Evaluate(*op, table[byte]).value_or(0);
  }
  if (std::ranges::min(table) < -128 || std::ranges::min(table) > 0) return std::nullopt;
  for (const int width : {8, 4, 2}) {
    for (int shift = 0; shift < 8; shift += width) {
      for (const int flip : {0, 1 << (width - 1)}) {
        const Field field = {shift, (1 << width) - 1, flip,
                             static_cast<int>(std::ranges::min(table))};
        if (std::ranges::all_of(std::views::iota(0, 256),
                                [&](int byte) { return field.Of(byte) == table[byte]; })) {
          return field;
        }
      }
    }
  }
  return std::nullopt;
}

// (word & mask) ^ flip. The assembler would make two instructions of that.
Value MaskAndFlip(Ir& ir, Value word, uint32_t mask, uint32_t flip) {
  llvm::Type* type = ir.getInt32Ty();
  llvm::CallInst* call =
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(type, {type, type, type}, false),
                                         "lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,r,r", false),
                    {word, ir.getInt32(mask), ir.getInt32(flip)});
  call->setDoesNotAccessMemory();
  return call;
}

}  // namespace

// A field that is put in the mantissa of a power of two is added to it. Every step is exact.
Value UnpackIntegers(Nest& nest, const Machine& machine, ValueEmitter& values,
                     const Instruction& op, const Index& index) {
  const ElementType type = op.type();
  const int lanes = CombinedFacts(index).lanes;
  if (op.opcode != Opcode::kConvert || !IsFloat(type) || ByteWidth(type) != 2 ||
      (lanes != 2 && lanes % 4 != 0))
    return nullptr;
  const Chain chain = ChainTo(nest.pool(), *op.operand(0), index);
  const std::optional<Field> field = FieldOf(chain);
  if (!field) return nullptr;

  Ir& ir = nest.ir();
  Value bytes = ir.Spread(values.Emit(*chain.source, chain.index), lanes);
  bytes = ir.CreateZExt(bytes, WithLanes(ir.getInt8Ty(), lanes));
  const auto byte = [&](int lane) { return ir.CreateZExt(ir.Lane(bytes, lane), ir.getInt32Ty()); };
  const Values words =
      lanes == 2 ? Values{Permuted(ir, byte(0), byte(1), 0x1140)} : WordsOf(ir, bytes);
  const int power = 1 << FormatOf(type).mantissa_bits;
  const auto with_power = [&](int mask, int flip) {
    Values pairs;
    for (Value word : words) {
      for (const int selector : {0x1100, 0x3322}) {
        Value pair = Permuted(ir, ir.CreateLShr(word, field->shift), word, selector);
        pairs.push_back(
            MaskAndFlip(ir, pair, 0x10001U * mask, 0x10001U * (EncodeFloat(type, power) | flip)));
      }
    }
    pairs.resize(lanes / 2);
    return ir.CreateBitCast(ir.Pack(pairs), WithLanes(ir.getInt16Ty(), lanes));
  };
  const auto number = [&](int value) {
    return llvm::ConstantInt::get(WithLanes(ir.getInt16Ty(), lanes), EncodeFloat(type, value));
  };
  const auto subtract = [&](Value a, Value b) {
    return machine.AccelerateOnBits(ir, Opcode::kSubtract, type, [&] { return Values{a, b}; });
  };
  if (field->mask < power)
    return subtract(with_power(field->mask, field->flip), number(power - field->offset));
  // bf16 has room for seven bits. The eighth goes to the exponent, where it doubles 128.
  Value centred = subtract(with_power(0x7f, 0), with_power(0x80, field->flip ^ 0x80));
  return field->offset == -128 ? centred : subtract(centred, number(-128 - field->offset));
}

Value LookUpIntegers(Nest& nest, const Target& target, ValueEmitter& values, const Instruction& op,
                     const Index& index) {
  constexpr int kEntries = 16;
  const int lanes = CombinedFacts(index).lanes;
  if (target.vector_bytes != 4 * kEntries || op.opcode != Opcode::kConvert ||
      lanes % kEntries != 0 ||
      (op.type() != ElementType::kF32 && op.type() != ElementType::kBF16)) {
    return nullptr;
  }
  const Chain chain = ChainTo(nest.pool(), *op.operand(0), index);
  const std::optional<Field> field = FieldOf(chain);
  if (!field || field->mask >= kEntries) return nullptr;

  Ir& ir = nest.ir();
  Values table;
  for (int i = 0; i < kEntries; ++i) {
    table.push_back(llvm::ConstantFP::get(ir.getFloatTy(), field->Of(i << field->shift)));
  }
  Value bytes = ir.Spread(values.Emit(*chain.source, chain.index), lanes);
  Value fields =
      ir.CreateLShr(ir.CreateZExt(bytes, WithLanes(ir.getInt32Ty(), lanes)), field->shift);
  Values parts;
  for (int first = 0; first < lanes; first += kEntries) {
    parts.push_back(ir.CreateIntrinsic(llvm::Intrinsic::x86_avx512_permvar_sf_512, {},
                                       {ir.Pack(table), ir.Lanes(fields, first, kEntries)}));
  }
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(ir, parts);
}

}  // namespace tensord::compiler
