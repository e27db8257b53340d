#pragma once

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <llvm/IR/InlineAsm.h>

#include <string>
#include <vector>

#include "compiler/codegen/ir.h"

namespace tensord::compiler {

// Inline PTX, with its operands numbered as they are added. Results must be added first.
class Assembly {
 public:
  explicit Assembly(Ir& ir) : ir_(ir) {}

  // "{$0, $1, ...}", for new results.
  std::string Results(llvm::Type* type, int64_t count) {
    std::vector<std::string> names;
    for (int64_t i = 0; i < count; ++i) {
      names.push_back(Add(absl::StrCat("=", KindOf(type))));
      results_.push_back(type);
    }
    return Braced(names);
  }

  // The results from number `first` on start out as these values.
  void Initial(int64_t first, llvm::ArrayRef<Value> values) {
    for (Value value : values) {
      Add(absl::StrCat(first++));
      arguments_.push_back(value);
    }
  }

  std::string Operand(Value value) {
    arguments_.push_back(value);
    return Add(KindOf(value->getType()));
  }

  std::string Operands(llvm::ArrayRef<Value> values) {
    std::vector<std::string> names;
    for (Value value : values) names.push_back(Operand(value));
    return Braced(names);
  }

  // It is neither moved past an access to memory nor run by only some threads.
  Values Emit(const std::string& text) {
    std::vector<llvm::Type*> types;
    for (Value argument : arguments_) types.push_back(argument->getType());
    llvm::Type* result = results_.empty()       ? ir_.getVoidTy()
                         : results_.size() == 1 ? results_[0]
                                                : llvm::StructType::get(ir_.getContext(), results_);
    constraints_.emplace_back("~{memory}");
    llvm::CallInst* call =
        ir_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                            absl::StrJoin(constraints_, ","), true),
                       arguments_);
    call->setConvergent();
    if (results_.size() == 1) return {call};
    Values values;
    for (unsigned i = 0; i < results_.size(); ++i)
      values.push_back(ir_.CreateExtractValue(call, i));
    return values;
  }

 private:
  static const char* KindOf(llvm::Type* type) {
    return type->isFloatTy() ? "f" : type->isIntegerTy(32) ? "r" : "l";
  }
  static std::string Braced(const std::vector<std::string>& names) {
    return absl::StrCat("{", absl::StrJoin(names, ", "), "}");
  }
  std::string Add(std::string constraint) {
    constraints_.push_back(std::move(constraint));
    return absl::StrCat("$", constraints_.size() - 1);
  }

  Ir& ir_;
  std::vector<llvm::Type*> results_;
  std::vector<std::string> constraints_;
  Values arguments_;
};

}  // namespace tensord::compiler
