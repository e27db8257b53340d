#include "backends/cuda/copy_kernel.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>

#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr uint32_t kCopyThreads = 256;
constexpr int64_t kBytesOfThread = 16;

// The grid's second axis counts the copies.
constexpr char kCopyKernel[] = R"(
<target>
.address_size 64
.visible .entry copy_all(.param .align 8 .b8 copies[<bytes>]) {
  .reg .pred %p;
  .reg .u32 %block, %size, %thread, %which, %a, %b, %c, %d;
  .reg .u64 %entry, %source, %destination, %left, %offset, %both;

  mov.u32 %which, %ctaid.y;
  mov.u64 %entry, copies;
  mad.wide.u32 %entry, %which, 24, %entry;
  ld.param.u64 %source, [%entry];
  ld.param.u64 %destination, [%entry+8];
  ld.param.u64 %left, [%entry+16];
  mov.u32 %block, %ctaid.x;
  mov.u32 %size, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %thread, %block, %size, %thread;
  mul.wide.u32 %offset, %thread, 16;
  add.u64 %source, %source, %offset;
  add.u64 %destination, %destination, %offset;
  sub.s64 %left, %left, %offset;
  min.s64 %left, %left, 16;
  <wait>
  or.b64 %both, %source, %destination;
  and.b64 %both, %both, 15;
  setp.eq.u64 %p, %both, 0;
  setp.eq.and.s64 %p, %left, 16, %p;
  @!%p bra next_byte;
  ld.global.v4.u32 {%a, %b, %c, %d}, [%source];
  st.global.v4.u32 [%destination], {%a, %b, %c, %d};
  ret;
next_byte:
  setp.le.s64 %p, %left, 0;
  @%p ret;
  or.b64 %both, %both, %left;
  and.b64 %offset, %both, 3;
  setp.eq.u64 %p, %offset, 0;
  selp.u64 %offset, 4, 1, %p;
  @%p ld.global.u32 %a, [%source];
  @%p st.global.u32 [%destination], %a;
  @!%p ld.global.u8 %a, [%source];
  @!%p st.global.u8 [%destination], %a;
  add.u64 %source, %source, %offset;
  add.u64 %destination, %destination, %offset;
  sub.s64 %left, %left, %offset;
  bra next_byte;
}
)";

using CopyList = std::array<SmallCopy, SmallCopy::kMostAtOnce>;
static_assert(sizeof(SmallCopy) == 24);

}  // namespace

absl::StatusOr<CopyKernel> CopyKernel::Load(Driver& driver, bool overlaps) {
  const std::string text = absl::StrReplaceAll(
      kCopyKernel,
      {{"<target>", overlaps ? ".version 7.8\n.target sm_90" : ".version 7.1\n.target sm_70"},
       {"<wait>", overlaps ? "griddepcontrol.wait; griddepcontrol.launch_dependents;" : ""},
       {"<bytes>", absl::StrCat(sizeof(CopyList))}});
  CopyKernel kernel;
  kernel.overlaps_ = overlaps;
  TD_ASSIGN_OR_RETURN(kernel.module_, driver.LoadModule(text));
  TD_ASSIGN_OR_RETURN(kernel.function_, driver.FindFunction(kernel.module_.get(), "copy_all"));
  return kernel;
}

absl::Status CopyKernel::Run(Driver& driver, std::span<const SmallCopy> copies,
                             Stream stream) const {
  CopyList list = {};
  std::ranges::copy(copies, list.begin());
  const int64_t longest = std::ranges::max(copies, {}, &SmallCopy::bytes).bytes;
  const auto blocks =
      static_cast<uint32_t>(DivideRoundingUp(longest, kCopyThreads * kBytesOfThread));
  void* arguments[] = {list.data()};
  return driver.Launch(function_,
                       {.grid = {blocks, static_cast<uint32_t>(copies.size()), 1},
                        .block = {kCopyThreads, 1, 1},
                        .may_start_early = overlaps_},
                       arguments, stream);
}

}  // namespace tensord::backends
