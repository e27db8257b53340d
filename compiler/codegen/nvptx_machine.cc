#include <absl/strings/str_cat.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <cstdlib>
#include <numbers>
#include <optional>

#include "compiler/codegen/machine.h"
#include "core/array/float_format.h"
#include "core/plan/gpu_toolkits.h"

namespace tensord::compiler {
namespace {

using hlo::Opcode;

// A PTX instruction from f32 registers to one, in each lane.
Value Ptx(Ir& ir, const std::string& instruction, const Values& arguments) {
  const bool binary = arguments.size() == 2;
  const std::vector<llvm::Type*> types(arguments.size(), ir.getFloatTy());
  auto* assembly = llvm::InlineAsm::get(llvm::FunctionType::get(types[0], types, false),
                                        instruction + (binary ? " $0, $1, $2;" : " $0, $1;"),
                                        binary ? "=f,f,f" : "=f,f", false);
  return ir.EachLane(arguments, [&](const Values& lane) {
    llvm::CallInst* call = ir.CreateCall(assembly, lane);
    call->setDoesNotAccessMemory();
    return call;
  });
}

// The bits of 16-bit floats as words of two. The last word of an odd number has one twice.
Value AsPairs(Ir& ir, Value halves) {
  const int lanes = LanesOf(halves);
  const int count = (lanes + 1) / 2;
  llvm::SmallVector<int, 16> even(2 * count);
  for (int lane = 0; lane < 2 * count; ++lane) even[lane] = std::min(lane, lanes - 1);
  halves = ir.Shuffle(halves, even);
  if (const auto* cast = llvm::dyn_cast<llvm::BitCastInst>(halves)) halves = cast->getOperand(0);
  return ir.CreateBitCast(halves, WithLanes(ir.getInt32Ty(), count));
}

Value FromPairs(Ir& ir, const Values& pairs, int lanes) {
  if (lanes == 1) return ir.CreateTrunc(pairs[0], ir.getInt16Ty());
  llvm::Type* halves = WithLanes(ir.getInt16Ty(), 2 * static_cast<int>(pairs.size()));
  return ir.Lanes(ir.CreateBitCast(ir.Pack(pairs), halves), 0, lanes);
}

// A PTX instruction on two or three pairs of 16-bit floats, for each two lanes.
Value PairedPtx(Ir& ir, const std::string& instruction, const Values& arguments) {
  const bool binary = arguments.size() == 2;
  const std::vector<llvm::Type*> types(arguments.size(), ir.getInt32Ty());
  auto* assembly =
      llvm::InlineAsm::get(llvm::FunctionType::get(types[0], types, false),
                           instruction + (binary ? " $0, $1, $2;" : " $0, $1, $2, $3;"),
                           binary ? "=r,r,r" : "=r,r,r,r", false);
  Values words;
  for (Value argument : arguments) words.push_back(AsPairs(ir, argument));
  Values results;
  for (int i = 0; i < LanesOf(words[0]); ++i) {
    Values pair;
    for (Value word : words) pair.push_back(ir.Lane(word, i));
    llvm::CallInst* call = ir.CreateCall(assembly, pair);
    call->setDoesNotAccessMemory();
    results.push_back(call);
  }
  return FromPairs(ir, results, LanesOf(arguments[0]));
}

// A minimum or maximum of two i32, written as an intrinsic or as a comparison and a select.
struct Extreme {
  llvm::Intrinsic::ID kind;
  Value a;
  Value b;
};

std::optional<Extreme> MatchExtreme(Value value) {
  const llvm::Type& type = *value->getType();
  if (!type.isIntegerTy(8) && !type.isIntegerTy(16) && !type.isIntegerTy(32)) return std::nullopt;
  if (auto* call = llvm::dyn_cast<llvm::MinMaxIntrinsic>(value)) {
    return Extreme{call->getIntrinsicID(), call->getLHS(), call->getRHS()};
  }
  Value a = nullptr;
  Value b = nullptr;
  const llvm::SelectPatternFlavor flavor = llvm::matchSelectPattern(value, a, b).Flavor;
  if (flavor == llvm::SPF_SMAX) return Extreme{llvm::Intrinsic::smax, a, b};
  if (flavor == llvm::SPF_SMIN) return Extreme{llvm::Intrinsic::smin, a, b};
  if (flavor == llvm::SPF_UMAX) return Extreme{llvm::Intrinsic::umax, a, b};
  if (flavor == llvm::SPF_UMIN) return Extreme{llvm::Intrinsic::umin, a, b};
  return std::nullopt;
}

// Where CUDA 13.0's assembler joins two integer maxima or minima into one instruction (VIMNMX3), it
// drops the negation of an operand. It cannot see one behind a permutation that changes nothing.
void HideOperandsOfExtremes(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    const std::optional<Extreme> extreme = MatchExtreme(&instruction);
    if (!extreme) continue;
    Ir ir(&instruction);
    const auto hidden = [&](Value narrow) -> Value {
      const bool is_signed = llvm::MinMaxIntrinsic::isSigned(extreme->kind);
      Value operand = ir.CreateIntCast(narrow, ir.getInt32Ty(), is_signed);
      if (llvm::isa<llvm::Constant, llvm::MinMaxIntrinsic>(operand)) return operand;
      auto* type = llvm::FunctionType::get(ir.getInt32Ty(), {ir.getInt32Ty()}, false);
      llvm::CallInst* same = ir.CreateCall(
          llvm::InlineAsm::get(type, "prmt.b32 $0, $1, 0, 0x3210;", "=r,r", false), {operand});
      same->setDoesNotAccessMemory();
      return same;
    };
    Value first = hidden(extreme->a);
    Value wide = ir.CreateBinaryIntrinsic(extreme->kind, first, hidden(extreme->b));
    instruction.replaceAllUsesWith(ir.CreateTrunc(wide, instruction.getType()));
    instruction.eraseFromParent();
  }
}

// The kernel may be launched while the one before it still runs. Before it touches memory it waits
// until that one has ended and its stores can be seen, and then lets the next one be launched.
// These end a block, ahead of which LLVM moves no load.
void WaitForPreviousKernel(llvm::Function& kernel) {
  llvm::BasicBlock& entry = kernel.getEntryBlock();
  entry.splitBasicBlock(llvm::find_if(entry, [](const llvm::Instruction& instruction) {
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    const bool is_prefetch = call != nullptr && call->onlyAccessesInaccessibleMemory();
    return instruction.isTerminator() || (instruction.mayReadOrWriteMemory() && !is_prefetch);
  }));
  Ir ir(entry.getTerminator());
  auto* type = llvm::FunctionType::get(ir.getVoidTy(), false);
  for (const char* instruction : {"griddepcontrol.wait;", "griddepcontrol.launch_dependents;"}) {
    ir.CreateCall(llvm::InlineAsm::get(type, instruction, "~{memory}", true));
  }
}

class NvptxMachine final : public GpuMachine {
 public:
  NvptxMachine(const Target& target, int optimization_level)
      : GpuMachine(target, optimization_level), has_bf16_(target.compute_capability() >= 80) {}

  llvm::Function* DeclareKernel(llvm::Module& module, const std::string& symbol, int buffers,
                                int block_threads) const override {
    llvm::Function* function = DeclareWithBuffers(module, symbol, buffers);
    llvm::IRBuilder<> values(module.getContext());
    for (const auto& [name, value] : {std::pair("kernel", 1), {"maxntidx", block_threads}}) {
      module.getOrInsertNamedMetadata("nvvm.annotations")
          ->addOperand(llvm::MDNode::get(
              module.getContext(),
              {llvm::ValueAsMetadata::get(function), llvm::MDString::get(module.getContext(), name),
               llvm::ValueAsMetadata::get(values.getInt32(value))}));
    }
    return function;
  }

  Value CallMath(Ir& ir, const std::string& name, const Values& arguments) const override {
    const bool is_f32 = arguments[0]->getType()->getScalarType()->isFloatTy();
    const std::string symbol = absl::StrCat("__nv_", name, is_f32 ? "f" : "");
    return ir.EachLane(arguments, [&](const Values& lane) { return CallPure(ir, symbol, lane); });
  }

  // f32's exp and rsqrt are within a few ulp. The other approximations are for 16-bit results.
  Value Accelerate(Ir& ir, Opcode opcode, ElementType type, const Values& x) const override {
    if (type == ElementType::kF64) return nullptr;
    // No quotient of two bf16 lies within 2 ulp of f32 of where rounding changes direction.
    if (opcode == Opcode::kDivide && type == ElementType::kBF16) {
      return DivideApproximately(ir, x[0], x[1]);
    }
    if (opcode == Opcode::kRsqrt) return Ptx(ir, "rsqrt.approx.f32", x);
    if (opcode == Opcode::kMaximum && has_bf16_) return Ptx(ir, "max.NaN.f32", x);
    if (opcode == Opcode::kMinimum && has_bf16_) return Ptx(ir, "min.NaN.f32", x);
    if (opcode == Opcode::kExp && type == ElementType::kF32 && has_bf16_) return Exp(ir, x[0]);
    if (ByteWidth(type) != 2) return nullptr;
    if (opcode == Opcode::kTanh && has_bf16_) return Ptx(ir, "tanh.approx.f32", x);
    if (opcode != Opcode::kExp) return nullptr;
    return Ptx(ir, "ex2.approx.ftz.f32",
               {ir.CreateFMul(x[0], FloatLike(x[0], std::numbers::log2e))});
  }

  // Ampere has only a multiply-add for bf16, which with 1 or -0 is an add or a multiply.
  Value AccelerateOnBits(Ir& ir, Opcode opcode, ElementType type,
                         absl::FunctionRef<Values()> arguments) const override {
    if (!has_bf16_) return nullptr;
    const std::string pair = type == ElementType::kBF16 ? "bf16x2" : "f16x2";
    if (opcode == Opcode::kMaximum) return PairedPtx(ir, "max.NaN." + pair, arguments());
    if (opcode == Opcode::kMinimum) return PairedPtx(ir, "min.NaN." + pair, arguments());
    if (opcode != Opcode::kAdd && opcode != Opcode::kSubtract && opcode != Opcode::kMultiply) {
      return nullptr;
    }
    const Values x = arguments();
    const auto number = [&](double value) {
      return IntLike(x[0], static_cast<int64_t>(EncodeFloat(type, value)));
    };
    return PairedPtx(ir, "fma.rn." + pair,
                     opcode == Opcode::kMultiply
                         ? Values{x[0], x[1], number(-0.0)}
                         : Values{x[1], number(opcode == Opcode::kAdd ? 1 : -1), x[0]});
  }

  // div.rn branches for each element, and is slow for a numerator of zero, which a mask makes
  // common. So its usual path is written out here, with one test of range for all lanes.
  Value Divide(Ir& ir, Value a, Value b) const override {
    if (!has_bf16_ || !a->getType()->getScalarType()->isFloatTy()) return ir.CreateFDiv(a, b);
    Value rough = Ptx(ir, "rcp.approx.ftz.f32", {b});
    Value minus_b = ir.CreateFNeg(b);
    Value reciprocal =
        MultiplyAdd(ir, rough, MultiplyAdd(ir, minus_b, rough, FloatLike(b, 1)), rough);
    Value estimate = ir.CreateFMul(a, reciprocal);
    Value corrected = MultiplyAdd(ir, reciprocal, MultiplyAdd(ir, minus_b, estimate, a), estimate);
    Value quotient = ir.CreateCopySign(corrected, estimate);  // For a zero.

    // Within these bounds the quotient is a normal number, and the remainder is exact.
    const auto at_most = [&](Value x, double limit) {
      return ir.CreateFCmpOLE(ir.Abs(x), FloatLike(x, limit));
    };
    const auto at_least = [&](Value x, double limit) {
      return ir.CreateFCmpOGE(ir.Abs(x), FloatLike(x, limit));
    };
    Value not_tiny = ir.CreateOr(at_least(a, 0x1p-100), ir.CreateFCmpOEQ(a, FloatLike(a, 0)));
    Value in_range =
        ir.CreateAnd({not_tiny, at_most(a, 0x1p84), at_least(b, 0x1p-40), at_most(b, 0x1p24)});
    Value all_in_range = ir.Lane(in_range, 0);
    for (int lane = 1; lane < LanesOf(a); ++lane) {
      all_in_range = ir.CreateAnd(all_in_range, ir.Lane(in_range, lane));
    }

    llvm::BasicBlock* usual = ir.GetInsertBlock();
    auto* rare = llvm::BasicBlock::Create(ir.getContext(), "", &ir.function());
    auto* done = llvm::BasicBlock::Create(ir.getContext(), "", &ir.function());
    ir.CreateCondBr(all_in_range, done, rare);
    ir.SetInsertPoint(rare);
    Value general = Ptx(ir, "div.rn.f32", {a, b});
    ir.CreateBr(done);
    ir.SetInsertPoint(done);
    llvm::PHINode* result = ir.CreatePHI(a->getType(), 2);
    result->addIncoming(quotient, usual);
    result->addIncoming(general, rare);
    return result;
  }

  Value DivideApproximately(Ir& ir, Value a, Value b) const override {
    const bool is_f32 = a->getType()->getScalarType()->isFloatTy();
    return is_f32 ? Ptx(ir, "div.full.f32", {a, b}) : ir.CreateFDiv(a, b);
  }

  Value RoundToBf16(Ir& ir, Value value) const override {
    if (!has_bf16_) return nullptr;
    auto* type =
        llvm::FunctionType::get(ir.getInt32Ty(), {ir.getFloatTy(), ir.getFloatTy()}, false);
    auto* pack = llvm::InlineAsm::get(type, "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", false);
    const int lanes = LanesOf(value);
    Values words;
    for (int lane = 0; lane < lanes; lane += 2) {
      llvm::CallInst* word = ir.CreateCall(
          pack, {ir.Lane(value, lane), ir.Lane(value, std::min(lane + 1, lanes - 1))});
      word->setDoesNotAccessMemory();
      words.push_back(word);
    }
    return FromPairs(ir, words, lanes);
  }

  Value ThreadId(Ir& ir) const override {
    return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, {}, {});
  }

  Value BlockId(Ir& ir) const override {
    return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}, {});
  }

  Value ShuffleXor(Ir& ir, Value word, int distance, int group) const override {
    Value members = ir.getInt32(~uint32_t{0} >> (32 - group));
    if (group < 32) members = ir.CreateShl(members, ir.CreateAnd(ThreadId(ir), 32 - group));
    return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_bfly_i32, {},
                              {members, word, ir.getInt32(distance), ir.getInt32(31)});
  }

  void Barrier(Ir& ir) const override {
    ir.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier0, {}, {});
  }

  Value Ballot(Ir& ir, Value predicate) const override {
    return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_vote_ballot_sync, {},
                              {ir.getInt32(~uint32_t{0}), predicate});
  }

  void WarpBarrier(Ir& ir) const override {
    ir.CreateIntrinsic(llvm::Intrinsic::nvvm_bar_warp_sync, {}, {ir.getInt32(~uint32_t{0})});
  }

  llvm::SyncScope::ID DeviceScope(Ir& /*ir*/) const override { return llvm::SyncScope::System; }

  void AtomicAdd(Ir& ir, Value address, Value value) const override {
    const int lanes = LanesOf(value);
    if (lanes == 1) return GpuMachine::AtomicAdd(ir, address, value);
    Values arguments = {address};
    std::vector<llvm::Type*> types(1 + lanes, ir.getFloatTy());
    types[0] = address->getType();
    for (int lane = 0; lane < lanes; ++lane) arguments.push_back(ir.Lane(value, lane));
    const char* text = lanes == 4 ? "red.global.add.v4.f32 [$0], {$1, $2, $3, $4};"
                                  : "red.global.add.v2.f32 [$0], {$1, $2};";
    ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(ir.getVoidTy(), types, false), text,
                                       lanes == 4 ? "l,f,f,f,f" : "l,f,f", true),
                  arguments);
  }

 private:
  // 2^(x log2(e)), corrected for what rounding that product lost. Within 3 ulp.
  Value Exp(Ir& ir, Value x) const {
    constexpr double kHigh = static_cast<float>(std::numbers::log2e);
    x = Ptx(ir, "min.NaN.f32", {Ptx(ir, "max.NaN.f32", {x, FloatLike(x, -104)}), FloatLike(x, 89)});
    Value power = ir.CreateFMul(x, FloatLike(x, kHigh));
    Value lost = MultiplyAdd(ir, x, FloatLike(x, kHigh), ir.CreateFNeg(power));
    lost = MultiplyAdd(ir, x, FloatLike(x, std::numbers::log2e - kHigh), lost);
    return ir.CreateFMul(Ptx(ir, "ex2.approx.f32", {power}),
                         MultiplyAdd(ir, lost, FloatLike(x, std::numbers::ln2), FloatLike(x, 1)));
  }

  absl::StatusOr<std::string> FindMathLibrary() const override {
    if (!target().device_library_path.empty()) return target().device_library_path;
    const std::vector<std::string> found = FindLibdevice();
    if (!found.empty()) return found.front();
    return absl::FailedPreconditionError(
        "this program needs libdevice.10.bc, which is not under CUDA_HOME, CUDA_PATH or "
        "/usr/local/cuda, nor in a Python environment on the daemon's PATH; install the CUDA "
        "toolkit or the wheel nvidia-nvvm, or start the daemon with --device-library FILE");
  }

  void AfterOptimizing(llvm::Module& module) const override {
    if (target().compute_capability() < 90) return;
    for (llvm::Function& function : module) {
      HideOperandsOfExtremes(function);
      // The math library's functions have been made internal.
      const bool is_kernel = !function.isDeclaration() && function.hasExternalLinkage();
      if (is_kernel && target().overlaps_kernels) WaitForPreviousKernel(function);
    }
  }

  bool has_bf16_;
};

}  // namespace

std::unique_ptr<Machine> NewNvptxMachine(const Target& target, int optimization_level) {
  return std::make_unique<NvptxMachine>(target, optimization_level);
}

}  // namespace tensord::compiler
