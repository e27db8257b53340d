#include "backends/cpu/onednn_convolution.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <omp.h>

#include <atomic>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "backends/cpu/compute_pool.h"
#include "backends/cpu/vector_kernels.h"
#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"
#include "core/plan/target.h"

namespace tensord::backends {
namespace {

using Format = dnnl::memory::format_tag;

// oneDNN cannot stop within an image, or while it reorders the filter.
constexpr double kMostImageNanoseconds = 4 * kPartNanoseconds;
constexpr int64_t kMostFilterBytes = int64_t{4} << 20;

double ImageNanoseconds(const ConvolutionStep& step) {
  constexpr double kMultiplyAddsPerNanosecond = 8;
  // The input is read, and the output is written and then passed over by the epilogue.
  constexpr double kPassesOverMemory = 5;
  const double multiply_adds = static_cast<double>(Product(step.output_size)) *
                               static_cast<double>(step.filter.size) / sizeof(float);
  const double bytes = static_cast<double>(step.out.size) / static_cast<double>(step.batch);
  return multiply_adds / kMultiplyAddsPerNanosecond + kPassesOverMemory * bytes / UnitRates().bytes;
}

const dnnl::engine& CpuEngine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

// oneDNN lists the spatial sizes last, whatever the layout.
dnnl::memory::desc Describe(Dims sizes, const Dims& spatial, Format format) {
  sizes.insert(sizes.end(), spatial.begin(), spatial.end());
  return {sizes, dnnl::memory::data_type::f32, format};
}

dnnl::memory::desc DescribeImage(int64_t features, const Dims& size) {
  return Describe({1, features}, size, size.size() == 2 ? Format::nhwc : Format::ndhwc);
}

dnnl::memory::desc DescribeFilter(const ConvolutionStep& step, Format format) {
  return Describe(
      {step.groups, step.output_features / step.groups, step.input_features / step.groups},
      step.filter_size, format);
}

dnnl::convolution_forward::primitive_desc ChooseImplementation(const ConvolutionStep& step) {
  Dims gaps = step.dilations;
  for (int64_t& gap : gaps) --gap;
  const dnnl::convolution_forward::desc convolution(
      dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
      DescribeImage(step.input_features, step.input_size), DescribeFilter(step, Format::any),
      step.bias ? Describe({step.output_features}, {}, Format::x) : dnnl::memory::desc(),
      DescribeImage(step.output_features, step.output_size), step.strides, gaps, step.padding_low,
      step.padding_high);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return {convolution, attributes, CpuEngine()};
}

// oneDNN's threads are OpenMP's, which would compete with the compute pool, so it gets none.
void KeepOneDnnOnThisThread() { omp_set_num_threads(1); }

// An item is one image. The workspace holds the filter in oneDNN's layout, made anew in every run,
// then a scratchpad for each image.
class OneDnnConvolution final : public ParallelOperation {
 public:
  OneDnnConvolution(const ConvolutionStep& step,
                    const dnnl::convolution_forward::primitive_desc& chosen, int threads)
      : step_(step),
        chosen_(chosen),
        filter_(
            DescribeFilter(step, step.filter_size.size() == 2 ? Format::hwigo : Format::dhwigo)),
        reorder_(dnnl::reorder::primitive_desc(CpuEngine(), filter_, CpuEngine(),
                                               chosen.weights_desc())),
        convolution_(chosen),
        filter_bytes_(AlignedSize(chosen.weights_desc())),
        scratchpad_bytes_(AlignedSize(chosen.scratchpad_desc())) {
    set_workspace_bytes(filter_bytes_ + step.batch * scratchpad_bytes_);
    set_items(step.batch, ImageNanoseconds(step), threads);
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    failure_ = nullptr;
    if (part == 0) {
      Execute(reorder_, {{DNNL_ARG_FROM, {filter_, bindings.At(step_.filter)}},
                         {DNNL_ARG_TO, {chosen_.weights_desc(), bindings.workspace()}}});
    }
    TD_RETURN_IF_ERROR(ParallelOperation::Run(bindings, stream, part));
    if (failure_ == nullptr) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("oneDNN failed in a convolution: ", failure_.load()));
  }

 private:
  using Arguments = std::map<int, std::pair<dnnl::memory::desc, void*>>;

  static int64_t AlignedSize(const dnnl::memory::desc& array) {
    return RoundUp(static_cast<int64_t>(array.get_size()), kBufferAlignment);
  }

  void RunItems(const Bindings& bindings, int64_t begin, int64_t end) const override {
    const int64_t pixels = Product(step_.output_size);
    const Epilogue whole{.out = bindings.At<float>(step_.out),
                         .stride = step_.output_features,
                         .addend = bindings.At<float>(step_.addend),
                         .activation = step_.activation};
    for (int64_t image = begin; image < end; ++image) {
      const Epilogue epilogue = EpilogueFrom(whole, image * pixels, 0);
      std::byte* input = bindings.At(step_.input) + image * (step_.input.size / step_.batch);
      std::byte* scratchpad = bindings.workspace() + filter_bytes_ + image * scratchpad_bytes_;
      Execute(convolution_, {{DNNL_ARG_SRC, {chosen_.src_desc(), input}},
                             {DNNL_ARG_WEIGHTS, {chosen_.weights_desc(), bindings.workspace()}},
                             {DNNL_ARG_BIAS, {chosen_.bias_desc(), bindings.At(step_.bias)}},
                             {DNNL_ARG_DST, {chosen_.dst_desc(), epilogue.out}},
                             {DNNL_ARG_SCRATCHPAD, {chosen_.scratchpad_desc(), scratchpad}}});
      // Not as post-ops: oneDNN's relu turns a NaN into 0.
      if (step_.addend || step_.activation != Activation::kNone) {
        HostVectorKernels().finish(epilogue.out, whole.stride, pixels, whole.stride, epilogue);
      }
    }
  }

  void Execute(const dnnl::primitive& primitive, const Arguments& arguments) const {
    KeepOneDnnOnThisThread();
    try {
      std::unordered_map<int, dnnl::memory> memories;
      for (const auto& [role, array] : arguments) {
        memories[role] = {array.first, CpuEngine(), array.second};
      }
      dnnl::stream stream(CpuEngine());
      primitive.execute(stream, memories);
      stream.wait();
    } catch (const dnnl::error& error) {
      failure_ = error.message;  // A string literal.
    }
  }

  const ConvolutionStep& step_;
  dnnl::convolution_forward::primitive_desc chosen_;
  dnnl::memory::desc filter_;
  dnnl::reorder reorder_;
  dnnl::convolution_forward convolution_;
  int64_t filter_bytes_;
  int64_t scratchpad_bytes_;
  mutable std::atomic<const char*> failure_ = nullptr;
};

}  // namespace

std::shared_ptr<Operation> PrepareOneDnnConvolution(const ConvolutionStep& step, int threads) {
  // oneDNN's kernels keep byte offsets in 32 bits.
  if (std::max({step.input.size, step.filter.size, step.out.size}) > INT32_MAX) return nullptr;
  if (ImageNanoseconds(step) > kMostImageNanoseconds || step.filter.size > kMostFilterBytes) {
    return nullptr;
  }
  KeepOneDnnOnThisThread();
  try {
    const auto chosen = ChooseImplementation(step);
    const char* name = chosen.impl_info_str();
    if (absl::StrContains(name, "ref") || absl::StrContains(name, "gemm:")) return nullptr;
    return std::make_shared<OneDnnConvolution>(step, chosen, threads);
  } catch (const dnnl::error&) {
    return nullptr;
  }
}

}  // namespace tensord::backends
