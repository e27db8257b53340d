// Reads the primitives of MLIR bytecode, never past the end.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string_view>

#include "core/plan/limits.h"

namespace tensord::hlo::stablehlo {

// The state of one artifact's reading. It keeps the first error; after that every read gives zero
// or nothing, so callers check only where they would otherwise loop or recurse.
class Reading {
 public:
  // `form` is what messages call the program.
  explicit Reading(const ProgramLimits& limits, const char* form = "artifact");

  const ProgramLimits& limits() const { return limits_; }
  const absl::Status& status() const { return status_; }
  bool ok() const { return status_.ok(); }

  void Update(const absl::Status& status) { status_.Update(status); }
  // INVALID_ARGUMENT, for bytes that no writer would produce. These give `condition`.
  bool Require(bool condition, std::string_view otherwise);
  bool RequireDepth(int64_t depth, std::string_view of_what);
  // UNIMPLEMENTED: "<what> is not supported".
  void Refuse(std::string_view what);
  // Says where the error arose. `position` goes first, and is not repeated if the error has it.
  void AddContext(std::string_view position, std::string_view context);

  // An artifact can name one large type or attribute many times. This bounds their total.
  void Spend(int64_t elements);

 private:
  ProgramLimits limits_;
  const char* form_;
  absl::Status status_;
  int64_t budget_;
  int64_t spent_ = 0;
};

class Cursor {
 public:
  // A number whose lowest bit is a flag.
  struct Flagged {
    uint64_t value;
    bool flag;
  };

  Cursor(std::string_view bytes, Reading& reading) : rest_(bytes), reading_(&reading) {}

  std::string_view rest() const { return rest_; }
  bool more() const { return reading_->ok() && !rest_.empty(); }

  std::string_view Bytes(uint64_t size);
  uint8_t Byte();
  uint64_t Unsigned();
  int64_t Signed();
  Flagged WithFlag();
  // A size, and that many bytes.
  std::string_view Blob() { return Bytes(Unsigned()); }
  // How many items follow, each of which takes at least a byte.
  uint64_t Count() { return AsCount(Unsigned()); }
  uint64_t AsCount(uint64_t count);

 private:
  std::string_view rest_;
  Reading* reading_;
};

}  // namespace tensord::hlo::stablehlo
