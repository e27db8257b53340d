// An IR builder whose helpers work alike on scalars and vectors.
#pragma once

#include <llvm/ADT/SmallVector.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <cstdint>

namespace tensord::compiler {

using Value = llvm::Value*;
using Values = llvm::SmallVector<Value, 2>;

inline int LanesOf(Value value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector == nullptr ? 1 : static_cast<int>(vector->getNumElements());
}

inline llvm::Type* WithLanes(llvm::Type* scalar, int lanes) {
  return lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, lanes);
}

// `scalar`, with as many lanes as `like` has.
inline llvm::Type* TypeLike(Value like, llvm::Type* scalar) {
  return WithLanes(scalar, LanesOf(like));
}

inline Value IntLike(Value like, int64_t value) {
  const unsigned bits = like->getType()->getScalarSizeInBits();
  return llvm::ConstantInt::get(like->getType(), llvm::APInt(64, value).sextOrTrunc(bits));
}

inline Value FloatLike(Value like, double value) {
  return llvm::ConstantFP::get(like->getType(), value);
}

class Ir : public llvm::IRBuilder<> {
 public:
  using llvm::IRBuilder<>::IRBuilder;

  llvm::Function& function() const { return *GetInsertBlock()->getParent(); }
  llvm::Module& module() const { return *function().getParent(); }

  // Repeats a scalar; a vector must have that many lanes already.
  Value Spread(Value value, int lanes) {
    return LanesOf(value) == lanes ? value : CreateVectorSplat(lanes, value);
  }
  // Spreads the scalars among `values` to the width of the vectors.
  void Align(Values& values);
  Value Lane(Value value, int lane) {
    return LanesOf(value) == 1 ? value : CreateExtractElement(value, lane);
  }
  // Picks lanes, or a single one as a scalar. -1 picks anything.
  Value Shuffle(Value value, llvm::ArrayRef<int> lanes);
  Value Lanes(Value value, int first, int count);
  Value Pack(llvm::ArrayRef<Value> scalars);
  // Applies a scalar operation to each lane of the aligned `arguments`.
  Value EachLane(const Values& arguments, llvm::function_ref<Value(const Values&)> apply);

  // A float's bits as an integer, or an integer itself.
  Value Bits(Value value) {
    return CreateBitCast(value,
                         TypeLike(value, getIntNTy(value->getType()->getScalarSizeInBits())));
  }
  Value IsNan(Value value) { return CreateFCmpUNO(value, value); }
  Value Abs(Value value) { return CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value); }

  // A stack slot, which becomes a register unless it is indexed.
  llvm::AllocaInst* NewSlot(llvm::Type* type);
  Value Get(llvm::AllocaInst* slot) { return CreateLoad(slot->getAllocatedType(), slot); }
  // An array that the threads of a GPU's block share.
  Value NewSharedArray(llvm::Type* element, int64_t count);
};

}  // namespace tensord::compiler
