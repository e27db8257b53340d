#include "core/plan/target.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <array>

namespace tensord {
namespace {

// The driver that is assumed for a GPU that is not present.
constexpr int32_t kAssumedCudaVersion = 13000;

// The numbers are those of a common part. Its rates are the nominal bandwidth, and about two thirds
// of the nominal arithmetic, shared among its multiprocessors.
struct KnownGpu {
  const char* architecture;
  int32_t compute_units;
  int32_t warp_size = 32;
  int32_t shared_kibibytes = 64;
  UnitRates rates = {.bytes = 15, .operations = 100};
};

// Those that LLVM 19 generates code for.
constexpr std::array kKnownGpus = std::to_array<KnownGpu>({
    {"sm_70", 80, 32, 96, {11, 100, 65, 130, 130, 1000}},      // V100.
    {"sm_75", 40, 32, 64, {8, 100, 4, 130, 130, 1000}},        // T4.
    {"sm_80", 108, 32, 163, {19, 100, 120, 120, 1000, 2000}},  // A100.
    {"sm_86", 82, 32, 99, {11, 100, 5, 290, 290, 600}},        // RTX 3090.
    {"sm_87", 16, 32, 163, {13, 100, 3, 220, 900, 1800}},      // Orin.
    {"sm_89", 128, 32, 99, {8, 100, 7, 430, 430, 860}},        // RTX 4090.
    {"sm_90", 132, 32, 227, {25, 100, 300, 350, 2400, 4800}},  // H100.
    {"gfx900", 64, 64},
    {"gfx906", 60, 64},
    {"gfx908", 120, 64},
    {"gfx90a", 104, 64},
    {"gfx940", 228, 64},
    {"gfx941", 304, 64},
    {"gfx942", 304, 64},
    {"gfx1030", 80},
    {"gfx1031", 40},
    {"gfx1032", 32},
    {"gfx1100", 96},
    {"gfx1101", 60},
    {"gfx1102", 32},
    {"gfx1103", 12},
    {"gfx1150", 16},
    {"gfx1151", 40},
    {"gfx1200", 32},
    {"gfx1201", 64},
});

void AddNvidiaLibraries(Target& target) {
  using enum ElementType;
  target.routines = RoutineKinds(Routine::Kind::kCholesky, Routine::Kind::kPivotedQr);
  target.gemm_types = {kF16, kF32, kF64};
  target.convolution_types = {kF16, kF32, kF64};
  if (target.compute_capability() < 80) return;
  target.gemm_types.insert(target.gemm_types.end(), {kBF16, kS8});
  target.convolution_types.push_back(kBF16);
  target.attention_types = {kF16, kBF16};
  if (target.compute_capability() < 89) return;
  target.gemm_types.insert(target.gemm_types.end(), {kF8E4M3FN, kF8E5M2});
}

}  // namespace

double UnitRates::ProductFlops(ElementType type, bool allow_tf32) const {
  if (ByteWidth(type) <= 2) return f16_flops * 2 / ByteWidth(type);
  if (type == ElementType::kF32) return allow_tf32 ? tf32_flops : f32_flops;
  return f64_flops;
}

int32_t Target::compute_capability() const {
  int32_t capability = 0;
  const bool is_nvidia = kind == TargetKind::kCuda &&
                         absl::SimpleAtoi(absl::StripPrefix(architecture, "sm_"), &capability);
  return is_nvidia ? capability : 0;
}

// A driver refuses PTX that is newer than its CUDA version: 12.0 reads up to PTX 8.0, which knows
// every GPU up to sm_90. The only later instruction that we use is sm_90's atomic add of a vector,
// which came with PTX 8.1 in CUDA 12.1.
int32_t PtxVersionFor(int32_t compute_capability, int32_t cuda_version) {
  if (compute_capability < 87) return 71;
  return compute_capability >= 90 && cuda_version >= 12010 ? 81 : 80;
}

absl::StatusOr<Target> TargetNamed(const std::string& architecture) {
  for (const KnownGpu& gpu : kKnownGpus) {
    if (architecture != gpu.architecture) continue;
    Target target{.kind = architecture.starts_with("sm_") ? TargetKind::kCuda : TargetKind::kRocm,
                  .architecture = architecture,
                  .compute_units = gpu.compute_units,
                  .warp_size = gpu.warp_size,
                  .shared_bytes = gpu.shared_kibibytes << 10,
                  .rates = gpu.rates,
                  .routines = RoutineKinds(Routine::Kind::kEig, Routine::Kind::kPivotedQr)};
    if (target.kind == TargetKind::kCuda) {
      target.ptx_version = PtxVersionFor(target.compute_capability(), kAssumedCudaVersion);
      target.overlaps_kernels = target.compute_capability() >= 90;
      AddNvidiaLibraries(target);
    }
    return target;
  }
  const auto name = [](std::string* out, const KnownGpu& gpu) { out->append(gpu.architecture); };
  return absl::InvalidArgumentError(absl::StrCat("unknown target '", absl::CHexEscape(architecture),
                                                 "': expected one of ",
                                                 absl::StrJoin(kKnownGpus, ", ", name)));
}

}  // namespace tensord
