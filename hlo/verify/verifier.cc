#include "hlo/verify/verifier.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <vector>

#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo {
namespace {

// A name is short but its tuple can be long, so a small program could ask for endless comparisons
// of shapes. This bounds their sum, in tuple elements.
constexpr int64_t kMaxShapeWork = int64_t{1} << 26;
// Shape rules take memory for each operand.
constexpr int64_t kMaxOperands = int64_t{1} << 20;

// What its callers need to know of a verified computation.
struct Summary {
  int64_t depth = 1;
  int64_t inlined_instructions = 0;
  int64_t signature_weight = 0;
};

class Verifier {
 public:
  explicit Verifier(const ProgramLimits& limits) : limits_(limits) {}

  // Callees must come first.
  absl::Status Check(const Computation& computation) {
    weights_.clear();
    weights_.reserve(computation.instructions.size());
    Summary summary;
    size_t parameters = 0;
    for (const auto& instruction : computation.instructions) {
      TD_RETURN_IF_ERROR(Located(*instruction, CheckInstruction(*instruction, summary)));
      if (instruction->opcode != Opcode::kParameter) continue;
      TD_RETURN_IF_ERROR(Located(*instruction, CheckParameter(*instruction, computation)));
      summary.signature_weight += weights_[instruction.get()];
      ++parameters;
    }
    TD_REQUIRE(parameters == computation.parameters.size(),
               "computation '%s' lists %d parameters, but has %d", Excerpt(computation.name),
               computation.parameters.size(), parameters);
    TD_REQUIRE(weights_.contains(computation.root), "computation '%s' has no root",
               Excerpt(computation.name));
    summary.signature_weight += weights_[computation.root];
    summaries_[&computation] = summary;
    return absl::OkStatus();
  }

 private:
  static absl::Status CheckParameter(const Instruction& parameter, const Computation& computation) {
    const int64_t number = parameter.number();
    TD_REQUIRE(number >= 0 && number < std::ssize(computation.parameters) &&
                   computation.parameters[number] == &parameter,
               "the number %d is repeated or out of range for %d parameters", number,
               computation.parameters.size());
    return absl::OkStatus();
  }

  absl::Status CheckInstruction(const Instruction& instruction, Summary& summary) {
    TD_ASSIGN_OR_RETURN(const int64_t weight, Weigh(instruction.shape, 0));
    if (std::ssize(instruction.operands) > kMaxOperands) {
      return LimitError("the number of operands", "for one instruction", kMaxOperands);
    }
    int64_t operands_weight = 0;
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const auto found = weights_.find(instruction.operands[i]);
      TD_REQUIRE(found != weights_.end(), "operand %d is not defined earlier in its computation",
                 i);
      operands_weight += found->second;
    }
    TD_REQUIRE(instruction.opcode != Opcode::kTuple || operands_weight < weight,
               "the operands do not fit the stated shape %s", Excerpt(instruction.shape));
    if (instruction.opcode != Opcode::kGetTupleElement) shape_work_ += operands_weight;
    TD_RETURN_IF_ERROR(CheckCalls(instruction, summary));
    if (shape_work_ > kMaxShapeWork) {
      return LimitError("the total size of the operands' shapes", "on tuple elements",
                        kMaxShapeWork);
    }
    weights_[&instruction] = weight;
    return CheckShape(instruction);
  }

  absl::Status CheckCalls(const Instruction& instruction, Summary& summary) {
    TD_RETURN_IF_ERROR(Count(1, summary));
    for (const Computation* callee : instruction.called) {
      TD_REQUIRE(callee != nullptr, "a called computation is missing");
      const auto found = summaries_.find(callee);
      TD_REQUIRE(found != summaries_.end(), "the call of computation '%s' is recursive",
                 Excerpt(callee->name));
      summary.depth = std::max(summary.depth, found->second.depth + 1);
      TD_RETURN_IF_ERROR(Count(found->second.inlined_instructions, summary));
      shape_work_ += found->second.signature_weight;
    }
    if (summary.depth > limits_.max_nesting) {
      return LimitError("the depth of calls", "max-nesting", limits_.max_nesting);
    }
    return absl::OkStatus();
  }

  absl::Status Count(int64_t instructions, Summary& summary) const {
    if (instructions > limits_.max_instructions - summary.inlined_instructions) {
      return LimitError("the number of instructions, with calls inlined,", "max-instructions",
                        limits_.max_instructions);
    }
    summary.inlined_instructions += instructions;
    return absl::OkStatus();
  }

  // The number of arrays, tokens and tuples in a shape. The limit bounds the recursion.
  absl::StatusOr<int64_t> Weigh(const Shape& shape, int64_t depth) const {
    if (shape.rank() > limits_.max_rank) {
      return LimitError(absl::StrFormat("rank %d", shape.rank()), "max-rank", limits_.max_rank);
    }
    if (shape.is_tuple() && depth >= limits_.max_nesting) {
      return LimitError("the depth of a tuple", "max-nesting", limits_.max_nesting);
    }
    int64_t weight = 1;
    for (const Shape& element : shape.elements()) {
      TD_ASSIGN_OR_RETURN(const int64_t element_weight, Weigh(element, depth + 1));
      weight += element_weight;
    }
    return weight;
  }

  ProgramLimits limits_;
  absl::flat_hash_map<const Computation*, Summary> summaries_;
  absl::flat_hash_map<const Instruction*, int64_t> weights_;  // Of the computation, so far.
  int64_t shape_work_ = 0;
};

absl::Status CheckDonations(const Module& module) {
  if (module.donations.empty()) return absl::OkStatus();
  std::vector<Shape> parameter_shapes;
  for (const Instruction* parameter : module.entry->parameters) {
    parameter_shapes.push_back(parameter->shape);
  }
  const std::vector<Shape> parameters = Shape::Tuple(std::move(parameter_shapes)).Leaves();
  const std::vector<Shape> results = module.entry->root->shape.Leaves();
  absl::flat_hash_set<int64_t> donors;
  absl::flat_hash_set<int64_t> receivers;
  for (const auto& [parameter, result] : module.donations) {
    TD_REQUIRE(parameter >= 0 && parameter < std::ssize(parameters),
               "donated argument %d is out of range for %d arguments", parameter,
               parameters.size());
    TD_REQUIRE(donors.insert(parameter).second, "argument %d is donated twice", parameter);
    if (!result.has_value()) continue;
    TD_REQUIRE(*result >= 0 && *result < std::ssize(results),
               "aliased result %d is out of range for %d results", *result, results.size());
    TD_REQUIRE(receivers.insert(*result).second, "result %d is aliased twice", *result);
    TD_REQUIRE(parameters[parameter].byte_size() == results[*result].byte_size(),
               "argument %d, %s, is aliased to result %d, %s, which differs in size", parameter,
               Excerpt(parameters[parameter]), *result, Excerpt(results[*result]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Verify(const Module& module, const ProgramLimits& limits) {
  TD_REQUIRE(module.entry != nullptr, "the module has no entry computation");
  Verifier verifier(limits);
  for (const Computation* computation : module.CalleesFirst()) {
    TD_RETURN_IF_ERROR(verifier.Check(*computation));
  }
  return CheckDonations(module);
}

}  // namespace tensord::hlo
