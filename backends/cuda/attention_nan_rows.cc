#include "backends/cuda/attention_nan_rows.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr uint32_t kBlockThreads = 256;

// A thread has one row of the output, and nearly always leaves at its first element. A row of zeros
// becomes NaN if its first and its last visible key both score minus infinity. Looking at the keys
// between them would only tell it from a row whose values sum to exactly zero, and could take
// seconds. Strides and lengths are in bytes.
constexpr char kKernel[] = R"(
.version 7.1
.target sm_80
.address_size 64
.visible .entry restore_nan_rows(.param .u64 query, .param .u64 key, .param .u64 out) {
  .reg .pred %p;
  .reg .b16 %bits;
  .reg .u32 %block, %thread;
  .reg .u64 %row, %batch, %head, %position, %out, %query, %first, %last, %i, %at;
  .reg .f32 %q, %k, %first_score, %last_score;

  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %row, %thread;
  mad.wide.u32 %row, %block, <threads>, %row;
  setp.ge.u64 %p, %row, <rows>;
  @%p ret;
  rem.u64 %position, %row, <queries>;
  div.u64 %row, %row, <queries>;
  rem.u64 %head, %row, <heads>;
  div.u64 %batch, %row, <heads>;

  ld.param.u64 %out, [out];
  cvta.to.global.u64 %out, %out;
  mad.lo.u64 %out, %batch, <out0>, %out;
  mad.lo.u64 %out, %head, <out1>, %out;
  mad.lo.u64 %out, %position, <out2>, %out;
  mov.u64 %i, 0;
look_for_a_value:
  add.u64 %at, %out, %i;
  ld.global.b16 %bits, [%at];
  and.b16 %bits, %bits, 0x7fff;
  setp.ne.b16 %p, %bits, 0;
  @%p ret;
  add.u64 %i, %i, 2;
  setp.lt.u64 %p, %i, <value_length>;
  @%p bra look_for_a_value;

  ld.param.u64 %query, [query];
  cvta.to.global.u64 %query, %query;
  mad.lo.u64 %query, %batch, <query0>, %query;
  mad.lo.u64 %query, %head, <query1>, %query;
  mad.lo.u64 %query, %position, <query2>, %query;
  ld.param.u64 %first, [key];
  cvta.to.global.u64 %first, %first;
  div.u64 %head, %head, <heads_per_key>;
  mad.lo.u64 %first, %batch, <key0>, %first;
  mad.lo.u64 %first, %head, <key1>, %first;
  add.u64 %position, %position, <keys_ahead>;
  min.u64 %position, %position, <last_key>;
  mad.lo.u64 %last, %position, <key2>, %first;
  mov.f32 %first_score, 0f00000000;
  mov.f32 %last_score, 0f00000000;
  mov.u64 %i, 0;
add_to_scores:
  add.u64 %at, %query, %i;
  ld.global.b16 %bits, [%at];
  cvt.f32.<type> %q, %bits;
  add.u64 %at, %first, %i;
  ld.global.b16 %bits, [%at];
  cvt.f32.<type> %k, %bits;
  fma.rn.f32 %first_score, %q, %k, %first_score;
  add.u64 %at, %last, %i;
  ld.global.b16 %bits, [%at];
  cvt.f32.<type> %k, %bits;
  fma.rn.f32 %last_score, %q, %k, %last_score;
  add.u64 %i, %i, 2;
  setp.lt.u64 %p, %i, <key_length>;
  @%p bra add_to_scores;
  mul.f32 %first_score, %first_score, <scale>;
  mul.f32 %last_score, %last_score, <scale>;
  setp.eq.f32 %p, %first_score, 0fFF800000;
  setp.eq.and.f32 %p, %last_score, 0fFF800000, %p;
  @!%p ret;

  mov.b16 %bits, 0x7fff;
  mov.u64 %i, 0;
write_nan:
  add.u64 %at, %out, %i;
  st.global.b16 [%at], %bits;
  add.u64 %i, %i, 2;
  setp.lt.u64 %p, %i, <value_length>;
  @%p bra write_nan;
  ret;
}
)";

int64_t RowsOf(const AttentionStep& step) { return step.batch * step.heads * step.queries; }

struct LoadedKernel {
  Driver& driver;
  std::shared_ptr<OpaqueModule> module;
  OpaqueFunction* function;
  uint32_t blocks;
};

class AttentionThenNanRows final : public LibraryPlan {
 public:
  AttentionThenNanRows(std::shared_ptr<LibraryPlan> attention, LoadedKernel kernel)
      : attention_(std::move(attention)), kernel_(std::move(kernel)) {}

  int64_t workspace_bytes() const override { return attention_->workspace_bytes(); }

  absl::Status Run(std::span<std::byte* const> arrays, std::byte* workspace,
                   Stream stream) override {
    TD_RETURN_IF_ERROR(attention_->Run(arrays, workspace, stream));
    std::byte* query = arrays[0];
    std::byte* key = arrays[1];
    std::byte* out = arrays[3];
    std::array<void*, 3> arguments = {&query, &key, &out};
    return kernel_.driver.Launch(kernel_.function, {{kernel_.blocks, 1, 1}, {kBlockThreads, 1, 1}},
                                 arguments.data(), stream);
  }

 private:
  std::shared_ptr<LibraryPlan> attention_;
  LoadedKernel kernel_;
};

absl::StatusOr<LoadedKernel> LoadKernel(const AttentionStep& step, Driver& driver) {
  TD_ASSIGN_OR_RETURN(std::shared_ptr<OpaqueModule> module, driver.LoadModule(NanRowsKernel(step)));
  TD_ASSIGN_OR_RETURN(OpaqueFunction * function,
                      driver.FindFunction(module.get(), "restore_nan_rows"));
  const auto blocks = static_cast<uint32_t>(DivideRoundingUp(RowsOf(step), kBlockThreads));
  return LoadedKernel{driver, std::move(module), function, blocks};
}

}  // namespace

std::string NanRowsKernel(const AttentionStep& step) {
  const int64_t width = ByteWidth(step.type);
  const auto scale = std::bit_cast<uint32_t>(static_cast<float>(step.scale));
  std::vector<std::pair<std::string, std::string>> values = {
      {"<type>", step.type == ElementType::kF16 ? "f16" : "bf16"},
      {"<scale>", absl::StrFormat("0f%08X", scale)}};
  const auto define = [&](const std::string& name, int64_t value) {
    values.emplace_back(absl::StrCat("<", name, ">"), absl::StrCat(value));
  };
  define("threads", kBlockThreads);
  define("rows", RowsOf(step));
  define("queries", step.queries);
  define("heads", step.heads);
  define("heads_per_key", step.heads_per_key);
  define("keys_ahead", step.causal ? 0 : step.keys);  // That a query sees beyond its own position.
  define("last_key", step.keys - 1);
  define("key_length", step.depth * width);
  define("value_length", step.value_depth * width);
  for (int axis = 0; axis < 3; ++axis) {
    define(absl::StrCat("query", axis), step.query.strides[axis] * width);
    define(absl::StrCat("key", axis), step.key.strides[axis] * width);
    define(absl::StrCat("out", axis), step.out.strides[axis] * width);
  }
  return absl::StrReplaceAll(kKernel, values);
}

LibraryPlans WithNanRowsRestored(const LibraryPlans& plans, const AttentionStep& step,
                                 Driver& driver) {
  if (plans.empty()) return {};
  const absl::StatusOr<LoadedKernel> kernel = LoadKernel(step, driver);
  if (!kernel.ok()) return {};
  LibraryPlans followed;
  for (const auto& plan : plans) {
    followed.push_back(std::make_shared<AttentionThenNanRows>(plan, *kernel));
  }
  return followed;
}

}  // namespace tensord::backends
