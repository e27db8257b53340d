#include "backends/cuda/solver_kernels.h"

#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr uint32_t kSolverThreads = 64;

// Swaps depend on each other, so in place of making them, each thread follows one row back through
// all of them.
constexpr char kSolverKernels[] = R"(
.version 7.1
.target sm_70
.address_size 64
.visible .entry list_addresses(.param .u64 first, .param .u64 stride, .param .u64 count,
                               .param .u64 list) {
  .reg .pred %p;
  .reg .u32 %block, %size, %thread;
  .reg .u64 %i, %first, %stride, %count, %list;

  mov.u32 %block, %ctaid.x;
  mov.u32 %size, %ntid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %i, %thread;
  mad.wide.u32 %i, %block, %size, %i;
  ld.param.u64 %count, [count];
  setp.ge.u64 %p, %i, %count;
  @%p ret;
  ld.param.u64 %first, [first];
  ld.param.u64 %stride, [stride];
  ld.param.u64 %list, [list];
  mad.lo.u64 %first, %i, %stride, %first;
  mad.lo.u64 %list, %i, 8, %list;
  st.global.u64 [%list], %first;
  ret;
}

.visible .entry permutations_from_pivots(.param .u64 pivots, .param .u64 swaps, .param .u64 count,
                                         .param .u64 rows, .param .u64 out) {
  .reg .pred %p, %is_diagonal, %is_pivot;
  .reg .u32 %block, %size, %thread, %row, %swap, %pivot;
  .reg .u64 %i, %item, %at, %swaps, %count, %rows, %out;

  mov.u32 %block, %ctaid.x;
  mov.u32 %size, %ntid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %i, %thread;
  mad.wide.u32 %i, %block, %size, %i;
  ld.param.u64 %count, [count];
  ld.param.u64 %rows, [rows];
  div.u64 %item, %i, %rows;
  setp.ge.u64 %p, %item, %count;
  @%p ret;
  rem.u64 %at, %i, %rows;
  cvt.u32.u64 %row, %at;
  add.u32 %row, %row, 1;
  ld.param.u64 %swaps, [swaps];
  cvt.u32.u64 %swap, %swaps;
  mad.lo.u64 %swaps, %item, %swaps, %swaps;
  ld.param.u64 %at, [pivots];
  mad.lo.u64 %at, %swaps, 4, %at;
earlier_swap:
  sub.u64 %at, %at, 4;
  ld.global.nc.u32 %pivot, [%at];
  setp.eq.u32 %is_diagonal, %row, %swap;
  setp.eq.u32 %is_pivot, %row, %pivot;
  selp.u32 %row, %pivot, %row, %is_diagonal;
  selp.u32 %row, %swap, %row, %is_pivot;
  sub.u32 %swap, %swap, 1;
  setp.ne.u32 %p, %swap, 0;
  @%p bra earlier_swap;
  sub.u32 %row, %row, 1;
  ld.param.u64 %out, [out];
  mad.lo.u64 %out, %i, 4, %out;
  st.global.u32 [%out], %row;
  ret;
}
)";

}  // namespace

absl::StatusOr<SolverKernels> SolverKernels::Load(Driver& driver) {
  SolverKernels kernels;
  kernels.driver_ = &driver;
  TD_ASSIGN_OR_RETURN(kernels.module_, driver.LoadModule(kSolverKernels));
  TD_ASSIGN_OR_RETURN(kernels.list_addresses_,
                      driver.FindFunction(kernels.module_.get(), "list_addresses"));
  TD_ASSIGN_OR_RETURN(kernels.permutations_from_pivots_,
                      driver.FindFunction(kernels.module_.get(), "permutations_from_pivots"));
  return kernels;
}

absl::Status SolverKernels::ListAddresses(std::byte* first, int64_t stride, int64_t count,
                                          std::byte* list, Stream stream) const {
  void* arguments[] = {static_cast<void*>(&first), &stride, &count, static_cast<void*>(&list)};
  return Launch(list_addresses_, count, arguments, stream);
}

absl::Status SolverKernels::PermutationsFromPivots(std::byte* pivots, int64_t swaps, int64_t count,
                                                   int64_t rows, std::byte* permutations,
                                                   Stream stream) const {
  void* arguments[] = {static_cast<void*>(&pivots), &swaps, &count, &rows,
                       static_cast<void*>(&permutations)};
  return Launch(permutations_from_pivots_, count * rows, arguments, stream);
}

absl::Status SolverKernels::Launch(OpaqueFunction* function, int64_t threads, void** arguments,
                                   Stream stream) const {
  const auto blocks = static_cast<uint32_t>(DivideRoundingUp(threads, kSolverThreads));
  return driver_->Launch(function, {.grid = {blocks, 1, 1}, .block = {kSolverThreads, 1, 1}},
                         arguments, stream);
}

}  // namespace tensord::backends
