// Runs computations, one instruction after another.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <random>
#include <vector>

#include "hlo/interpreter/array.h"
#include "hlo/ir/module.h"

namespace tensord::hlo::interpreter {

// The instructions that a computation's root needs, in order, so that the root is the last.
struct Schedule {
  struct Entry {
    const Instruction* op = nullptr;
    Dims operands;  // Positions in the schedule.
    int64_t last_use = 0;
    int64_t first_leaf = 0;  // Of a parameter among all arguments, or of a tuple's element.
  };
  std::vector<Entry> entries;
};

class Evaluator {
 public:
  absl::StatusOr<Arrays> Run(const Computation& computation, const Arrays& arguments);
  absl::StatusOr<Arrays> Run(const Instruction& op, Arrays operands);

  const Schedule& ScheduleOf(const Computation& computation);
  // What `rng` draws from. Each evaluator starts it in the same state.
  std::mt19937_64& random() { return random_; }

 private:
  absl::StatusOr<Arrays> RunWhile(const Instruction& op, Arrays state);
  absl::StatusOr<Arrays> RunConditional(const Instruction& op, const Arrays& operands);
  absl::StatusOr<Arrays> RunKernel(const Instruction& op, const Arrays& operands);

  std::map<const Computation*, Schedule> schedules_;
  std::mt19937_64 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): results must repeat.
};

// A computation from scalars to scalars, which an op calls for many elements.
class ScalarFunction {
 public:
  ScalarFunction(Evaluator& evaluator, const Computation& computation);

  // The results last until the next call. After an error they mean nothing.
  const std::vector<Scalar>& operator()(const std::vector<Scalar>& arguments);
  const absl::Status& status() const { return status_; }

 private:
  absl::Status RunOnArrays(const std::vector<Scalar>& arguments);

  Evaluator& evaluator_;
  const Computation& computation_;
  const Schedule& schedule_;
  bool needs_arrays_ = false;
  std::vector<Scalar> values_;
  std::vector<Scalar> results_;
  absl::Status status_;
};

}  // namespace tensord::hlo::interpreter
