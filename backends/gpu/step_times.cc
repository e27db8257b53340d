#include "backends/gpu/step_times.h"

#include "backends/runtime/arithmetic.h"
#include "core/plan/step_slices.h"

namespace tensord::backends {
namespace {

// On one compute unit.
double ArithmeticNanoseconds(const Step& step, const UnitRates& rates) {
  if (const auto* s = std::get_if<GemmStep>(&step.action)) {
    return 2.0 * Product(s->batch) * s->m * s->n * s->k /
           rates.ProductFlops(s->input_type, s->allow_tf32);
  }
  if (const auto* s = std::get_if<ConvolutionStep>(&step.action)) {
    return 2.0 * s->batch * Product(s->output_size) * s->filter.size / ByteWidth(s->type) /
           rates.ProductFlops(s->type, s->allow_tf32);
  }
  const auto& s = std::get<AttentionStep>(step.action);
  return (s.causal ? 1.0 : 2.0) * s.batch * s.heads * s.queries * s.keys *
         (s.depth + s.value_depth) / rates.ProductFlops(s.type, false);
}

}  // namespace

double MemoryNanoseconds(const std::vector<Slice>& slices, const Target& target) {
  double bytes = 0;
  for (const Slice& slice : slices) bytes += static_cast<double>(slice.size);
  return bytes / target.rates.bytes / target.compute_units;
}

double LibraryNanoseconds(const Step& step, const Target& target) {
  return ArithmeticNanoseconds(step, target.rates) / target.compute_units +
         MemoryNanoseconds(SlicesOf(step), target);
}

}  // namespace tensord::backends
