#include "compiler/codegen/formats.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "core/array/float_format.h"

namespace tensord::compiler {
namespace {

using Specials = FloatFormat::Specials;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

int64_t SignBitOf(const FloatFormat& format) {
  return static_cast<int64_t>(uint64_t{1} << (format.exponent_bits + format.mantissa_bits));
}

int64_t LargestFinite(const FloatFormat& format) {
  const int64_t all_ones = SignBitOf(format) - 1;
  if (format.specials == Specials::kIeee) return all_ones - (int64_t{1} << format.mantissa_bits);
  return format.specials == Specials::kNanIsAllOnes ? all_ones - 1 : all_ones;
}

// Drops the low bits of an unsigned number, rounding ties to even.
Value ShiftRounding(Ir& ir, Value bits, int shift) {
  Value odd = ir.CreateAnd(ir.CreateLShr(bits, shift), 1);
  Value below_half = IntLike(bits, (int64_t{1} << (shift - 1)) - 1);
  return ir.CreateLShr(ir.CreateAdd(ir.CreateAdd(bits, below_half), odd), shift);
}

// An integer that a float with so many digits holds, and that rounds to far fewer as `value` does.
Value RoundedToOdd(Ir& ir, Value value, bool is_signed, int digits) {
  const int64_t low = (int64_t{1} << (value->getType()->getScalarSizeInBits() - digits)) - 1;
  Value carried = ir.CreateAdd(ir.CreateAnd(value, IntLike(value, low)), IntLike(value, low));
  Value odd = ir.CreateAnd(ir.CreateOr(value, carried), IntLike(value, ~low));
  const int64_t limit = int64_t{1} << digits;
  Value fits = ir.CreateICmpULT(ir.CreateAdd(value, IntLike(value, is_signed ? limit : 0)),
                                IntLike(value, is_signed ? 2 * limit : limit));
  return ir.CreateSelect(fits, value, odd);
}

}  // namespace

llvm::Type* Formats::MemoryType(ElementType type) const {
  if (type == ElementType::kF32) return ir_.getFloatTy();
  if (type == ElementType::kF64) return ir_.getDoubleTy();
  return ir_.getIntNTy(8 * ByteWidth(type));
}

Value Formats::FromMemory(ElementType type, Value value) const {
  if (type == ElementType::kPred) return ir_.CreateIsNotNull(value);
  if (!IsInteger(type)) return value;
  return ir_.CreateTrunc(value, TypeLike(value, ir_.getIntNTy(BitWidth(type))));
}

Value Formats::ToMemory(ElementType type, Value value) const {
  if (IsFloat(type)) return Round(type, value);
  return ir_.CreateZExt(value, TypeLike(value, MemoryType(type)));
}

Value Formats::Constant(const Literal& scalar) const {
  const ElementType type = scalar.shape().element_type();
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.bytes().data(), ByteWidth(type));
  return FromMemory(type,
                    ir_.CreateBitCast(ir_.getIntN(8 * ByteWidth(type), bits), MemoryType(type)));
}

Value Formats::Widen(ElementType type, Value value) const {
  if (!IsFloat(type) || value->getType()->isFPOrFPVectorTy()) return value;
  if (const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(value)) {
    return llvm::ConstantFP::get(ir_.getFloatTy(), DecodeFloat(type, constant->getZExtValue()));
  }
  return Decode(type, value);
}

Value Formats::Round(ElementType type, Value value) const {
  return IsNarrowFloat(type) && value->getType()->isFPOrFPVectorTy() ? Encode(type, value) : value;
}

Value Formats::Decode(ElementType type, Value bits) const {
  llvm::Type* f32 = TypeLike(bits, ir_.getFloatTy());
  if (type == ElementType::kF16 && machine_.ConvertsF16()) {
    return ir_.CreateFPExt(ir_.CreateBitCast(bits, TypeLike(bits, ir_.getHalfTy())), f32);
  }
  const auto* cast = llvm::dyn_cast<llvm::BitCastInst>(bits);
  if (type == ElementType::kBF16 && cast && cast->getSrcTy()->getScalarType()->isIntegerTy(32)) {
    // Pairs that were loaded as words need one instruction for each half.
    Values halves;
    for (int lane = 0; lane < LanesOf(bits) / 2; ++lane) {
      Value pair = ir_.Lane(cast->getOperand(0), lane);
      halves.append({ir_.CreateShl(pair, 16), ir_.CreateAnd(pair, 0xffff0000)});
    }
    return ir_.CreateBitCast(ir_.Pack(halves), f32);
  }
  Value word = ir_.CreateZExt(bits, TypeLike(bits, ir_.getInt32Ty()));
  if (type == ElementType::kBF16) return ir_.CreateBitCast(ir_.CreateShl(word, 16), f32);

  const FloatFormat format = FormatOf(type);
  const int mantissa = format.mantissa_bits;
  const auto number = [&](double value) { return llvm::ConstantFP::get(f32, value); };
  const auto word_of = [&](int64_t value) { return IntLike(word, value); };
  Value magnitude = ir_.CreateAnd(word, SignBitOf(format) - 1);
  Value normal = ir_.CreateBitCast(
      ir_.CreateAdd(ir_.CreateShl(magnitude, 23 - mantissa), word_of((127 - format.bias) << 23)),
      f32);
  Value tiny = mantissa == 0 ? number(std::ldexp(1.0, -format.bias))
                             : ir_.CreateFMul(ir_.CreateSIToFP(magnitude, f32),
                                              number(std::ldexp(1.0, 1 - format.bias - mantissa)));
  Value value =
      ir_.CreateSelect(ir_.CreateICmpULT(magnitude, word_of(1 << mantissa)), tiny, normal);

  const int64_t largest = LargestFinite(format);
  Value is_nan = format.specials == Specials::kNanIsSignBit
                     ? ir_.CreateICmpEQ(word, word_of(SignBitOf(format)))
                     : ir_.CreateICmpUGT(magnitude, word_of(largest));
  value = ir_.CreateSelect(is_nan, number(kNan), value);
  if (format.specials == Specials::kIeee) {
    value = ir_.CreateSelect(ir_.CreateICmpEQ(magnitude, word_of(largest + 1)), number(kInfinity),
                             value);
  }
  return ir_.CreateSelect(ir_.CreateIsNull(ir_.CreateAnd(word, SignBitOf(format))), value,
                          ir_.CreateFNeg(value));
}

Value Formats::Encode(ElementType type, Value value) const {
  if (!value->getType()->getScalarType()->isFloatTy()) return EncodeInSoftware(type, value);
  if (type == ElementType::kF16 && machine_.ConvertsF16()) {
    return ir_.Bits(ir_.CreateFPTrunc(value, TypeLike(value, ir_.getHalfTy())));
  }
  if (type != ElementType::kBF16) return EncodeInSoftware(type, value);
  if (Value bits = machine_.RoundToBf16(ir_, value)) return bits;
  Value word = ir_.Bits(value);
  Value quiet_nan = ir_.CreateOr(ir_.CreateLShr(word, 16), 0x40);
  return ir_.CreateTrunc(
      ir_.CreateSelect(ir_.IsNan(value), quiet_nan, ShiftRounding(ir_, word, 16)),
      TypeLike(value, ir_.getInt16Ty()));
}

Value Formats::EncodeInSoftware(ElementType type, Value value) const {
  const FloatFormat to = FormatOf(type);
  const bool from_f32 = value->getType()->getScalarType()->isFloatTy();
  const FloatFormat from = FormatOf(from_f32 ? ElementType::kF32 : ElementType::kF64);
  const int shift = from.mantissa_bits - to.mantissa_bits;
  Value magnitude = ir_.Abs(value);
  Value bits = ir_.Bits(magnitude);
  const auto word = [&](int64_t number) { return IntLike(bits, number); };
  const auto special = [&](double number) {
    return word(static_cast<int64_t>(EncodeFloat(type, number)));
  };
  Value rebias = word(int64_t{from.bias - to.bias} << to.mantissa_bits);
  llvm::Type* result_type = TypeLike(value, MemoryType(type));

  if (to.mantissa_bits == 0) {
    Value code = ir_.CreateLShr(ir_.CreateAdd(bits, word(int64_t{1} << (shift - 1))), shift);
    code = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::usub_sat, code, rebias);
    code = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, code, special(kNan));
    // An f32 below 2^-126 is subnormal, and has no exponent to round.
    Value lowest = ir_.Bits(FloatLike(value, std::ldexp(1.5, -to.bias)));
    code = ir_.CreateSelect(ir_.CreateICmpULT(bits, lowest), word(0), code);
    return ir_.CreateTrunc(
        ir_.CreateSelect(ir_.CreateICmpSGT(ir_.Bits(value), word(0)), code, special(kNan)),
        result_type);
  }

  // Adding a number whose last place is the smallest subnormal rounds to a multiple of that.
  Value ruler = FloatLike(value, std::ldexp(1.0, 1 - to.bias + shift));
  Value sum = ir_.CreateFAdd(magnitude, ruler);
  Value code =
      ir_.CreateSelect(ir_.CreateFCmpOLT(magnitude, FloatLike(value, std::ldexp(1.0, 1 - to.bias))),
                       ir_.CreateSub(ir_.Bits(sum), ir_.Bits(ruler)),
                       ir_.CreateSub(ShiftRounding(ir_, bits, shift), rebias));
  code =
      ir_.CreateSelect(ir_.CreateICmpUGT(code, word(LargestFinite(to))), special(kInfinity), code);

  Value negative = ir_.CreateIsNeg(ir_.Bits(value));
  Value has_sign = to.specials == Specials::kNanIsSignBit
                       ? ir_.CreateAnd(negative, ir_.CreateIsNotNull(code))
                       : negative;
  code = ir_.CreateSelect(has_sign, ir_.CreateOr(code, SignBitOf(to)), code);
  Value nan = ir_.CreateSelect(negative, special(-kNan), special(kNan));
  return ir_.CreateTrunc(ir_.CreateSelect(ir_.IsNan(value), nan, code), result_type);
}

Value Formats::Convert(ElementType from, ElementType to, Value value) const {
  if (from == to) return value;
  const bool from_signed = IsSignedInteger(from);
  if (!IsFloat(to)) {
    llvm::Type* type = TypeLike(value, ir_.getIntNTy(BitWidth(to)));
    if (!IsFloat(from)) {
      return to == ElementType::kPred ? ir_.CreateIsNotNull(value)
                                      : ir_.CreateIntCast(value, type, from_signed);
    }
    value = Widen(from, value);
    if (to == ElementType::kPred) return ir_.CreateFCmpUNE(value, FloatLike(value, 0));
    return ir_.CreateIntrinsic(
        type, IsSignedInteger(to) ? llvm::Intrinsic::fptosi_sat : llvm::Intrinsic::fptoui_sat,
        {value});
  }
  llvm::Type* type =
      TypeLike(value, to == ElementType::kF64 ? ir_.getDoubleTy() : ir_.getFloatTy());
  if (IsFloat(from)) {
    value = Widen(from, value);
  } else {
    if (BitWidth(from) < 32) {
      value = ir_.CreateIntCast(value, TypeLike(value, ir_.getInt32Ty()), from_signed);
    }
    if (to == ElementType::kBF16 && BitWidth(from) >= 32) {
      if (BitWidth(from) == 64) type = TypeLike(value, ir_.getDoubleTy());
      value = RoundedToOdd(ir_, value, from_signed, BitWidth(from) == 64 ? 53 : 24);
    }
    const bool fits_signed = from_signed || BitWidth(from) < 32;
    value = fits_signed ? ir_.CreateSIToFP(value, type) : ir_.CreateUIToFP(value, type);
  }
  return IsNarrowFloat(to) ? Encode(to, value) : ir_.CreateFPCast(value, type);
}

Value Formats::ReducePrecision(ElementType type, Value value,
                               const hlo::ReducedPrecision& spec) const {
  value = Widen(type, value);
  const FloatFormat own = FormatOf(type);
  const FloatFormat held = FormatOf(type == ElementType::kF64 ? type : ElementType::kF32);
  Value magnitude = ir_.Bits(ir_.Abs(value));
  Value sign = ir_.CreateXor(ir_.Bits(value), magnitude);
  if (spec.mantissa_bits < own.mantissa_bits) {
    const int shift = held.mantissa_bits - static_cast<int>(spec.mantissa_bits);
    magnitude = ir_.CreateShl(ShiftRounding(ir_, magnitude, shift), shift);
  }
  if (spec.exponent_bits < own.exponent_bits) {
    const int64_t bias = (int64_t{1} << (spec.exponent_bits - 1)) - 1;
    Value exponent = ir_.CreateLShr(magnitude, held.mantissa_bits);
    magnitude = ir_.CreateSelect(ir_.CreateICmpUGT(exponent, IntLike(sign, held.bias + bias)),
                                 ir_.Bits(FloatLike(value, kInfinity)), magnitude);
    magnitude = ir_.CreateSelect(ir_.CreateICmpULE(exponent, IntLike(sign, held.bias - bias)),
                                 IntLike(sign, 0), magnitude);
  }
  Value reduced = ir_.CreateBitCast(ir_.CreateOr(sign, magnitude), value->getType());
  return Round(type, ir_.CreateSelect(ir_.IsNan(value), value, reduced));
}

}  // namespace tensord::compiler
