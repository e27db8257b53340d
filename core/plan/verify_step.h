// The part of VerifyPlan that compares one step's sizes with its own slices.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_format.h>

#include <string>

#include "core/plan/plan.h"

namespace tensord {

// Checks that the slices hold all that the step reads and writes, that it may write where it does,
// and that its output overlaps no input. The slices must be known to lie within their buffers, and
// the signature's shapes to be valid. Steps inside this one are not checked.
absl::Status VerifyStepExtents(const Step& step, const Signature& signature);

// Checks that `out` may be written, and overlaps none of `inputs`.
absl::Status VerifyWritten(const Slice& out, const std::vector<Slice>& inputs = {});

// "64 bytes at offset 256 of result 1".
std::string DescribeSlice(const Slice& slice);

template <typename... Values>
absl::Status PlanFault(const absl::FormatSpec<Values...>& format, const Values&... values) {
  return absl::InternalError(absl::StrFormat(format, values...));
}

}  // namespace tensord
