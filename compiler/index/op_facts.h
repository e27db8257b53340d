// Questions about instructions that passes, fusion and the emitter must all answer alike.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hlo/builder/builder.h"

namespace tensord::compiler {

// The sizes of an array, or those that all elements of a reduce's or scatter's tuple share.
const Dims& ResultDims(const hlo::Instruction& op);
int64_t ElementCount(const hlo::Instruction& op);

// The constant scalar behind broadcasts, or null.
const hlo::Instruction* SplatConstant(const hlo::Instruction& op);
// Its value, if it is a float, or an integer or pred. Integers past int64_t saturate.
std::optional<double> FloatSplat(const hlo::Instruction& op);
std::optional<int64_t> IntegerSplat(const hlo::Instruction& op);
bool IsSplatOf(const hlo::Instruction& op, double value);

// Its result is its operand's memory, read in another way.
bool IsAlias(const hlo::Instruction& op);
const hlo::Instruction* BehindAliases(const hlo::Instruction* op);

enum class ReduceKind : uint8_t {
  kUnrolled,  // Of so few elements that it is like an elementwise op.
  kRow,       // Along the minor axis: lanes and threads share the work of one result.
  kColumn,    // Each lane has a result of its own, and takes its elements in order.
};

// The sizes of the reduced axes, in the operand's order.
Dims ReducedDims(const hlo::Instruction& reduce);
ReduceKind KindOfReduce(const hlo::Instruction& reduce);
bool IsLoopReduce(const hlo::Instruction& op);
// A sum of products in which both factors are used many times: a matrix product or convolution.
bool IsContraction(const hlo::Instruction& reduce);

// Narrower floats round after every op.
inline bool MayFuseProducts(ElementType type) {
  return type == ElementType::kF32 || type == ElementType::kF64;
}

// The opcode, if all that the computation does is apply it to its two parameters.
std::optional<hlo::Opcode> SimpleCombiner(const hlo::Computation& computation);
// If not, a reduction must combine its elements in row-major order, though in any grouping.
bool Commutes(const hlo::Computation& combiner);
// A value that a reduction may combine in any number of times. Like XLA, this takes the initial
// value of an unknown computation to be such.
hlo::Op IdentityFor(hlo::Builder& b, const hlo::Computation& combiner, hlo::Op init);
// True if it just gives its second parameter, as a scatter that assigns does.
bool Overwrites(const hlo::Computation& computation);

// A scatter, or a dynamic-update-slice of a small part: it writes into its operands' memory.
bool UpdatesInPlace(const hlo::Instruction& op);
// How many leading operands such an op writes into.
int64_t DestinationCount(const hlo::Instruction& op);

// True if `op` reads an element of a loop's state that the body passes on unchanged.
bool IsInvariantState(const hlo::Computation& body, const hlo::Instruction& op);

// The number of the element of a loop's state that `op` reads, if it reads one.
std::optional<int64_t> StateElement(const hlo::Instruction* op);

// A cumulative reduction along axis 2 of [outer, blocks, block, inner], as ExpandScans leaves it.
bool IsBlockScan(const hlo::Instruction& op);
// Shorter axes are left to the ordinary reduce-window.
inline constexpr int64_t kMinScanBlock = 33;
// Where a scan has several blocks and no inner axis, they are multiples of this.
inline constexpr int64_t kScanBlockMultiple = 2048;

// A sweep is a scan or sort that sets its kernel's loops, and hands its users one element after
// another. This is its operand as [outer, length, inner], to be swept along the length.
Dims SweptDims(const hlo::Instruction& sweep);
// The same for the loops of its kernel, which has this many elements and may stop short.
Dims SweptDims(const hlo::Instruction& sweep, int64_t elements);
// A GPU sorts rows up to this long inside one block.
inline constexpr int kSortTileBits = 12;

// The arrays that a computation gives.
std::vector<hlo::Instruction*> ResultsOf(const hlo::Computation& computation);

// Each of these is a step by itself, with a kernel from compiler/tiles.
inline bool IsTileKernel(hlo::Opcode opcode) {
  return opcode == hlo::Opcode::kAttention || opcode == hlo::Opcode::kWeightsProduct ||
         opcode == hlo::Opcode::kInt8Product || opcode == hlo::Opcode::kReducedProduct;
}

}  // namespace tensord::compiler
