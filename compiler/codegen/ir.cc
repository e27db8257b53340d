#include "compiler/codegen/ir.h"

#include <algorithm>
#include <numeric>

namespace tensord::compiler {

void Ir::Align(Values& values) {
  int lanes = 1;
  for (Value value : values) lanes = std::max(lanes, LanesOf(value));
  for (Value& value : values) value = Spread(value, lanes);
}

Value Ir::Shuffle(Value value, llvm::ArrayRef<int> lanes) {
  if (lanes.size() == 1) return Lane(value, lanes[0]);
  if (LanesOf(value) == 1) return Spread(value, static_cast<int>(lanes.size()));
  if (llvm::ShuffleVectorInst::isIdentityMask(lanes, LanesOf(value))) return value;
  return CreateShuffleVector(value, lanes);
}

Value Ir::Lanes(Value value, int first, int count) {
  llvm::SmallVector<int, 32> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return Shuffle(value, lanes);
}

Value Ir::Pack(llvm::ArrayRef<Value> scalars) {
  const int lanes = static_cast<int>(scalars.size());
  if (lanes == 1) return scalars[0];
  Value vector = llvm::PoisonValue::get(WithLanes(scalars[0]->getType(), lanes));
  for (int lane = 0; lane < lanes; ++lane)
    vector = CreateInsertElement(vector, scalars[lane], lane);
  return vector;
}

Value Ir::EachLane(const Values& arguments, llvm::function_ref<Value(const Values&)> apply) {
  Values results;
  for (int lane = 0; lane < LanesOf(arguments[0]); ++lane) {
    Values scalars;
    for (Value argument : arguments) scalars.push_back(Lane(argument, lane));
    results.push_back(apply(scalars));
  }
  return Pack(results);
}

llvm::AllocaInst* Ir::NewSlot(llvm::Type* type) {
  llvm::BasicBlock& entry = function().getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

Value Ir::NewSharedArray(llvm::Type* element, int64_t count) {
  constexpr unsigned kSharedAddressSpace = 3;  // On both NVPTX and AMDGPU.
  auto* type = llvm::ArrayType::get(element, count);
  auto* array = new llvm::GlobalVariable(module(), type, false, llvm::GlobalValue::InternalLinkage,
                                         llvm::UndefValue::get(type), "shared", nullptr,
                                         llvm::GlobalValue::NotThreadLocal, kSharedAddressSpace);
  array->setAlignment(llvm::Align(16));
  return array;
}

}  // namespace tensord::compiler
