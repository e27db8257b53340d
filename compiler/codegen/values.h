// Each op as a function from an index to a value, so that fusion is composition.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/codegen/arrays.h"
#include "compiler/codegen/elementwise.h"
#include "compiler/codegen/nest.h"
#include "compiler/codegen/rows.h"
#include "compiler/schedule/schedule.h"

namespace tensord::compiler {

class ValueEmitter {
 public:
  // `buffers` are the addresses of the parameters, then of the outputs.
  ValueEmitter(Nest& nest, const Machine& machine, const hlo::Computation& fused,
               const KernelAnalysis& kernel, const Schedule& schedule, const Values& buffers);

  const Elementwise& elementwise() const { return elementwise_; }
  ArrayAccess& arrays() { return arrays_; }
  const Array& output(size_t number) const { return outputs_[number]; }

  // It is asked first for each value, and gives null where it knows no faster way.
  using Shortcut = std::function<Value(const hlo::Instruction&, const Index&)>;
  void set_shortcut(Shortcut shortcut) { shortcut_ = std::move(shortcut); }

  Value Emit(const hlo::Instruction& op, const Index& index);
  // The address of an element of a parameter, or of a view of one.
  Value Locate(const hlo::Instruction& view, const Index& index);
  // Computes and stores the outputs that have this place, at an index into `dims`.
  void StoreOutputs(KernelOutput::Place place, const hlo::Instruction* reduce, const Index& index,
                    const Dims& dims);
  // Computes a column reduction at several indices in one loop, for Emit to find.
  void EmitJammed(const hlo::Instruction& reduce, std::span<const Index> indices);

  // Stores the outputs at an index into `dims`, at which the kernel's sweep has this value.
  void StoreSwept(Value value, const Index& index, const Dims& dims);

  // Of a reduce or a scan, in the form that arithmetic takes.
  Values Initial(const hlo::Instruction& reduce);
  Values Combine(const hlo::Instruction& reduce, const Values& a, const Values& b, int lanes);

  // Must come before any row reduction, in the scope of the row.
  void EnterRow(Expr row, RowTeam& team);

  // An element of an integer array as an index in [0, max]. Clears `*valid` if it was clamped.
  Expr ReadStart(const hlo::Instruction& array, const Index& at, int64_t max,
                 Value* valid = nullptr);

 private:
  using Accumulators = llvm::SmallVector<llvm::AllocaInst*, 2>;

  Values EmitAll(const hlo::Instruction& op, const Index& index);
  Value Compute(const hlo::Instruction& op, const Index& index);
  Value Iota(const hlo::Instruction& op, const Index& index);
  Value Concatenate(const hlo::Instruction& op, const Index& index);
  Value Overlay(const hlo::Instruction& operand, const GuardedIndex& guarded, Value background);
  std::optional<Index> Clamped(Index index, const Dims& dims);
  Value SelectWords(ElementType type, Value predicate, Value a, Value b);
  Value LoadKept(const hlo::Instruction& op, const Index& index);

  // In reductions.cc.
  Values Rounded(const hlo::Instruction& reduce, Values totals);
  Value AddProduct(const hlo::Instruction& term, const Index& index, Value sum);
  Accumulators NewAccumulators(const Values& initial, int lanes);
  void Accumulate(const hlo::Instruction& reduce, const Accumulators& sums, const Index& index,
                  const Index& position);
  Values Read(const Accumulators& sums);
  std::vector<Values> ReduceInOrder(const hlo::Instruction& reduce, std::span<const Index> indices);
  Values ReduceRow(const hlo::Instruction& reduce, const Index& index);

  Nest& nest_;
  Ir& ir_;
  bool on_gpu_;
  const KernelAnalysis& kernel_;
  const Schedule& schedule_;
  Elementwise elementwise_;
  const Formats& formats_;
  ArrayAccess arrays_;
  std::vector<Array> parameters_;
  std::vector<Array> outputs_;

  Shortcut shortcut_;
  Value swept_ = nullptr;
  Expr row_;
  int row_level_ = 0;
  RowTeam* team_ = nullptr;
  const hlo::Instruction* being_kept_ = nullptr;
};

}  // namespace tensord::compiler
