#include "backends/cuda/cublas_lt.h"

#ifdef TENSORD_WITH_CUBLASLT

#include <absl/strings/str_cat.h>
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/batch_loops.h"
#include "backends/cuda/nvidia_library.h"
#include "backends/gpu/library_steps.h"
#include "backends/runtime/arithmetic.h"
#include "backends/runtime/shared_library.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr size_t kMostGemmWorkspaceBytes = size_t{32} << 20;  // What NVIDIA advises for Hopper.
constexpr int64_t kMostGemmCalls = 256;                       // For one step.

struct CublasLtApi {
  absl::Status Check(const char* call, cublasStatus_t result) const {
    if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(call, " failed: ", cublasLtGetStatusString(result)));
  }

  SharedLibrary library;
  TD_LIBRARY_FUNCTION(cublasLtCreate);
  TD_LIBRARY_FUNCTION(cublasLtDestroy);
  TD_LIBRARY_FUNCTION(cublasLtGetStatusString);
  TD_LIBRARY_FUNCTION(cublasLtGetVersion);
  TD_LIBRARY_FUNCTION(cublasLtMatmul);
  TD_LIBRARY_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  TD_LIBRARY_FUNCTION(cublasLtMatmulDescCreate);
  TD_LIBRARY_FUNCTION(cublasLtMatmulDescDestroy);
  TD_LIBRARY_FUNCTION(cublasLtMatmulDescSetAttribute);
  TD_LIBRARY_FUNCTION(cublasLtMatmulPreferenceCreate);
  TD_LIBRARY_FUNCTION(cublasLtMatmulPreferenceDestroy);
  TD_LIBRARY_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  TD_LIBRARY_FUNCTION(cublasLtMatrixLayoutCreate);
  TD_LIBRARY_FUNCTION(cublasLtMatrixLayoutDestroy);
  TD_LIBRARY_FUNCTION(cublasLtMatrixLayoutSetAttribute);
};

#define TD_CUBLAS(function, ...) api_.Check(#function, api_.function(__VA_ARGS__))

std::optional<cudaDataType_t> CublasType(ElementType type) {
  if (type == ElementType::kF16) return CUDA_R_16F;
  if (type == ElementType::kBF16) return CUDA_R_16BF;
  if (type == ElementType::kF32) return CUDA_R_32F;
  if (type == ElementType::kF64) return CUDA_R_64F;
  if (type == ElementType::kS8) return CUDA_R_8I;
  if (type == ElementType::kS32) return CUDA_R_32I;
  if (type == ElementType::kF8E4M3FN) return CUDA_R_8F_E4M3;
  if (type == ElementType::kF8E5M2) return CUDA_R_8F_E5M2;
  return std::nullopt;
}

cublasLtEpilogue_t CublasEpilogue(const GemmStep& step) {
  if (step.activation == Activation::kGeluTanh) {
    return step.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  }
  return step.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// cuBLAS is column-major, so it computes the transpose: out^T = b^T a^T.
class CublasGemm final : public LibraryPlan {
 public:
  CublasGemm(const CublasLtApi& api, cublasLtHandle_t handle, CudaDriver& driver,
             const GemmStep& step)
      : api_(api), handle_(handle), driver_(driver), step_(step), batch_(PlanBatchLoops(step)) {}

  // Copies of this, each with an algorithm.
  absl::StatusOr<LibraryPlans> FindAlgorithms(const PlanRequest& request) {
    if (Product(batch_.loop_sizes) > kMostGemmCalls) return absl::UnimplementedError("many calls");
    TD_RETURN_IF_ERROR(Describe());
    TD_ASSIGN_OR_RETURN(const auto preference, MakePreference(request.deterministic));
    int count = request.most_plans;
    std::vector<cublasLtMatmulHeuristicResult_t> found(count);
    TD_RETURN_IF_ERROR(TD_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle_, operation_.get(),
                                 b_.get(), a_.get(), out_.get(), out_.get(), preference.get(),
                                 count, found.data(), &count));
    LibraryPlans plans;
    for (int i = 0; i < count; ++i) {
      algorithm_ = found[i];
      plans.push_back(std::make_shared<CublasGemm>(*this));
    }
    return plans;
  }

  int64_t workspace_bytes() const override {
    return static_cast<int64_t>(algorithm_.workspaceSize);
  }

  absl::Status Run(std::span<std::byte* const> arrays, std::byte* workspace,
                   Stream stream) override {
    driver_.MakeCurrent();
    if (step_.bias) TD_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arrays[3]));
    if (step_.a_scale) TD_RETURN_IF_ERROR(SetScales(arrays[3], arrays[4]));
    const std::array<int32_t, 2> whole = {1, 0};
    const std::array<double, 2> wide = {step_.alpha, step_.addend ? 1.0 : 0.0};
    const std::array<float, 2> narrow = {static_cast<float>(wide[0]), static_cast<float>(wide[1])};
    const auto factor = [&](int i) -> const void* {
      if (is_integer()) return &whole[i];
      return is_f64() ? static_cast<const void*>(&wide[i]) : &narrow[i];
    };
    const std::byte* addend = step_.addend ? arrays.back() : arrays[2];
    for (int64_t call = 0; call < Product(batch_.loop_sizes); ++call) {
      const auto offset = [&](GemmArray array) {
        return OffsetOf(call, batch_.loop_sizes, batch_.loop_strides[array]) * WidthOf(array);
      };
      TD_RETURN_IF_ERROR(TD_CUBLAS(
          cublasLtMatmul, handle_, operation_.get(), factor(0), arrays[1] + offset(kGemmB),
          b_.get(), arrays[0] + offset(kGemmA), a_.get(), factor(1), addend + offset(kGemmOut),
          out_.get(), arrays[2] + offset(kGemmOut), out_.get(), &algorithm_.algo, workspace,
          algorithm_.workspaceSize, reinterpret_cast<cudaStream_t>(stream)));
    }
    return absl::OkStatus();
  }

 private:
  using Matrix = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

  bool is_f64() const { return step_.input_type == ElementType::kF64; }
  bool is_integer() const { return step_.input_type == ElementType::kS8; }
  bool is_f8() const { return ByteWidth(step_.input_type) == 1 && !is_integer(); }
  ElementType TypeOf(GemmArray array) const {
    if (array == kGemmB && step_.b_type) return *step_.b_type;
    return array == kGemmOut ? step_.output_type : step_.input_type;
  }
  int64_t WidthOf(GemmArray array) const { return ByteWidth(TypeOf(array)); }

  absl::Status Set(cublasLtMatmulDescAttributes_t attribute, auto value) {
    return TD_CUBLAS(cublasLtMatmulDescSetAttribute, operation_.get(), attribute,
                     static_cast<const void*>(&value), sizeof value);
  }

  // The type of the arithmetic, and that of alpha and beta.
  std::pair<cublasComputeType_t, cudaDataType_t> ComputeTypes() const {
    if (is_integer()) return {CUBLAS_COMPUTE_32I, CUDA_R_32I};
    if (is_f64()) return {CUBLAS_COMPUTE_64F, CUDA_R_64F};
    const bool uses_tf32 = step_.input_type == ElementType::kF32 && step_.allow_tf32;
    return {uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F};
  }

  // Our `a` is cuBLAS's B.
  absl::Status SetScales(auto a_address, auto b_address) {
    TD_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a_address));
    return Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b_address);
  }

  absl::Status DescribeScales() {
    // The heuristic looks only at the addresses' alignment.
    TD_RETURN_IF_ERROR(SetScales(kBufferAlignment + step_.a_scale->offset,
                                 kBufferAlignment + step_.b_scale->offset));
    if (!step_.scales_are_vectors) return absl::OkStatus();
#if CUBLAS_VERSION >= 120900
    const int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    TD_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode));
    return Set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
#else
    return absl::UnimplementedError("scales by row and column need the header of cuBLAS 12.9");
#endif
  }

  absl::Status Describe() {
    const auto [arithmetic, factors] = ComputeTypes();
    cublasLtMatmulDesc_t operation = nullptr;
    TD_RETURN_IF_ERROR(TD_CUBLAS(cublasLtMatmulDescCreate, &operation, arithmetic, factors));
    operation_.reset(operation, api_.cublasLtMatmulDescDestroy);
    TD_ASSIGN_OR_RETURN(const auto b_use, DescribeMatrix(kGemmB, step_.b, step_.k, step_.n, b_));
    TD_ASSIGN_OR_RETURN(const auto a_use, DescribeMatrix(kGemmA, step_.a, step_.m, step_.k, a_));
    TD_RETURN_IF_ERROR(DescribeMatrix(kGemmOut, step_.out, step_.m, step_.n, out_).status());
    TD_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, b_use));
    TD_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSB, a_use));
    TD_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CublasEpilogue(step_)));
    if (is_f8() && step_.allow_tf32) {
      TD_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1}));
    }
    if (step_.a_scale) TD_RETURN_IF_ERROR(DescribeScales());
    if (!step_.bias) return absl::OkStatus();
    // The heuristic looks only at this address's alignment.
    return Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, kBufferAlignment + step_.bias->offset);
  }

  // Says whether cuBLAS must transpose what is stored to get the transpose of [rows, columns].
  absl::StatusOr<cublasOperation_t> DescribeMatrix(GemmArray array, const StridedSlice& slice,
                                                   int64_t rows, int64_t columns,
                                                   Matrix& matrix) const {
    const int64_t row_stride = slice.strides[step_.batch.size()];
    const int64_t column_stride = slice.strides.back();
    const bool by_rows = column_stride == 1 && (row_stride >= columns || rows == 1);
    cublasLtMatrixLayout_t layout = nullptr;
    TD_RETURN_IF_ERROR(TD_CUBLAS(cublasLtMatrixLayoutCreate, &layout, *CublasType(TypeOf(array)),
                                 by_rows ? columns : rows, by_rows ? rows : columns,
                                 by_rows ? std::max(row_stride, columns) : column_stride));
    matrix.reset(layout, api_.cublasLtMatrixLayoutDestroy);
    if (batch_.size > 1) {
      const auto count = static_cast<int32_t>(batch_.size);
      TD_RETURN_IF_ERROR(TD_CUBLAS(cublasLtMatrixLayoutSetAttribute, layout,
                                   CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
      TD_RETURN_IF_ERROR(TD_CUBLAS(cublasLtMatrixLayoutSetAttribute, layout,
                                   CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                   &batch_.strides[array], sizeof(int64_t)));
    }
    return by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
  }

  // What holds for every call of the loops, and every item of a call.
  uint32_t LeastAlignment(GemmArray array, const Slice& slice) const {
    int64_t bytes = std::gcd(slice.offset, batch_.strides[array] * WidthOf(array));
    for (const int64_t stride : batch_.loop_strides[array]) {
      bytes = std::gcd(bytes, stride * WidthOf(array));
    }
    return AlignmentOf(bytes);
  }

  absl::StatusOr<Owned<cublasLtMatmulPreferenceOpaque_t>> MakePreference(bool deterministic) const {
    cublasLtMatmulPreference_t created = nullptr;
    TD_RETURN_IF_ERROR(TD_CUBLAS(cublasLtMatmulPreferenceCreate, &created));
    Owned<cublasLtMatmulPreferenceOpaque_t> preference(created,
                                                       api_.cublasLtMatmulPreferenceDestroy);
    absl::Status status;
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      status.Update(TD_CUBLAS(cublasLtMatmulPreferenceSetAttribute, created, attribute, &value,
                              sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostGemmWorkspaceBytes);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, LeastAlignment(kGemmB, step_.b.slice));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, LeastAlignment(kGemmA, step_.a.slice));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        LeastAlignment(kGemmOut, step_.addend.value_or(step_.out.slice)));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, LeastAlignment(kGemmOut, step_.out.slice));
    // Partial sums then stay in f32 in the workspace, and a second kernel adds them in one order.
    if (WidthOf(kGemmOut) < 4 || deterministic) {
      set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    }
    TD_RETURN_IF_ERROR(status);
    return preference;
  }

  const CublasLtApi& api_;
  cublasLtHandle_t handle_;
  CudaDriver& driver_;
  GemmStep step_;
  BatchLoops batch_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  Matrix a_;
  Matrix b_;
  Matrix out_;
  cublasLtMatmulHeuristicResult_t algorithm_{};
};

class OpenedCublasLt final : public CublasLt {
 public:
  OpenedCublasLt(const SharedLibrary& library, CudaDriver& driver)
      : api_{library}, driver_(driver) {}

  ~OpenedCublasLt() override {
    driver_.MakeCurrent();
    if (handle_ != nullptr) api_.cublasLtDestroy(handle_);
  }

  absl::Status CreateHandle() {
    TD_RETURN_IF_ERROR(api_.library.status());
    driver_.MakeCurrent();
    return TD_CUBLAS(cublasLtCreate, &handle_);
  }

  std::string version() const override { return absl::StrCat(api_.cublasLtGetVersion()); }

  LibraryPlans Propose(const GemmStep& step, const PlanRequest& request) override {
    if (step.activation == Activation::kRelu) return {};  // Its epilogue turns NaN into 0.
    const bool fits = std::max({step.m, step.n, step.k, Product(step.batch)}) <= INT32_MAX;
    if (!fits || !CublasType(step.input_type) || !CublasType(step.output_type)) return {};
    driver_.MakeCurrent();
    return CublasGemm(api_, handle_, driver_, step)
        .FindAlgorithms(request)
        .value_or(LibraryPlans{});
  }

 private:
  CublasLtApi api_;
  CudaDriver& driver_;
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CublasLt>> CublasLt::Open(CudaDriver& driver,
                                                         const CudaProperties& gpu) {
  const absl::StatusOr<SharedLibrary> library =
      OpenForDriver(gpu.driver_version, "libcublasLt.so.13", "libcublasLt.so.12");
  TD_RETURN_IF_ERROR(library.status());
  auto opened = std::make_unique<OpenedCublasLt>(*library, driver);
  TD_RETURN_IF_ERROR(opened->CreateHandle());
  return opened;
}

}  // namespace tensord::backends

#else

absl::StatusOr<std::unique_ptr<tensord::backends::CublasLt>> tensord::backends::CublasLt::Open(
    CudaDriver& /*driver*/, const CudaProperties& /*gpu*/) {
  return absl::FailedPreconditionError("this daemon was built without its header");
}

#endif
