#include "backends/cpu/onednn_convolution.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "backends/cpu/compute_pool.h"
#include "backends/cpu/vector_kernels.h"
#include "backends/runtime/arithmetic.h"

namespace tensord::backends {
namespace {

using Format = dnnl::memory::format_tag;

const dnnl::engine& CpuEngine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

// oneDNN lists the spatial sizes last, whatever the layout.
dnnl::memory::desc Describe(Dims sizes, const Dims& spatial, Format format) {
  sizes.insert(sizes.end(), spatial.begin(), spatial.end());
  return {sizes, dnnl::memory::data_type::f32, format};
}

dnnl::memory::desc DescribeImages(const ConvolutionStep& step, int64_t features, const Dims& size) {
  return Describe({step.batch, features}, size, size.size() == 2 ? Format::nhwc : Format::ndhwc);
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
      DescribeImages(step, step.input_features, step.input_size), DescribeFilter(step, Format::any),
      step.bias ? Describe({step.output_features}, {}, Format::x) : dnnl::memory::desc(),
      DescribeImages(step, step.output_features, step.output_size), step.strides, gaps,
      step.padding_low, step.padding_high);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return {convolution, attributes, CpuEngine()};
}

// The workspace holds the filter in oneDNN's layout, made anew in every run, then the scratchpad.
class OneDnnConvolution final : public Operation {
 public:
  OneDnnConvolution(const ConvolutionStep& step,
                    const dnnl::convolution_forward::primitive_desc& chosen, int threads)
      : step_(step),
        filter_(DescribeFilter(step, step.filter_size.size() == 2 ? Format::hwigo : Format::dhwigo),
                CpuEngine(), nullptr),
        convolution_(chosen),
        scratchpad_offset_(
            RoundUp(static_cast<int64_t>(chosen.weights_desc().get_size()), kBufferAlignment)) {
    for (const int role :
         {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      arguments_[role] = {chosen.query_md(dnnl::query::exec_arg_md, role), CpuEngine(), nullptr};
    }
    reorder_ = dnnl::reorder(filter_, arguments_[DNNL_ARG_WEIGHTS]);
    set_workspace_bytes(scratchpad_offset_ +
                        static_cast<int64_t>(chosen.scratchpad_desc().get_size()));
    const double multiply_adds = static_cast<double>(step.batch * Product(step.output_size)) *
                                 static_cast<double>(step.filter.size) / sizeof(float);
    set_nanoseconds(multiply_adds / (8.0 * threads));
  }

  absl::Status Run(const Bindings& bindings, Stream /*stream*/, int64_t /*part*/) override {
    try {
      filter_.set_data_handle(bindings.At(step_.filter));
      arguments_[DNNL_ARG_SRC].set_data_handle(bindings.At(step_.input));
      arguments_[DNNL_ARG_WEIGHTS].set_data_handle(bindings.workspace());
      arguments_[DNNL_ARG_BIAS].set_data_handle(bindings.At(step_.bias));
      arguments_[DNNL_ARG_DST].set_data_handle(bindings.At(step_.out));
      arguments_[DNNL_ARG_SCRATCHPAD].set_data_handle(bindings.workspace() + scratchpad_offset_);
      reorder_.execute(stream_, filter_, arguments_[DNNL_ARG_WEIGHTS]);
      convolution_.execute(stream_, arguments_);
      stream_.wait();
    } catch (const dnnl::error& error) {
      return absl::InternalError(absl::StrCat("oneDNN failed in a convolution: ", error.what()));
    }
    if (step_.addend || step_.activation != Activation::kNone) Finish(bindings);
    return absl::OkStatus();
  }

 private:
  // Not as post-ops: oneDNN's relu turns a NaN into 0.
  void Finish(const Bindings& bindings) const {
    const int64_t width = step_.output_features;
    const Epilogue whole{.out = bindings.At<float>(step_.out),
                         .stride = width,
                         .addend = bindings.At<float>(step_.addend),
                         .activation = step_.activation};
    ParallelFor(0, step_.batch * Product(step_.output_size), 0.25 * static_cast<double>(width),
                [&](int64_t begin, int64_t end) {
                  const Epilogue part = EpilogueFrom(whole, begin, 0);
                  HostVectorKernels().finish(part.out, width, end - begin, width, part);
                });
  }

  const ConvolutionStep& step_;
  dnnl::stream stream_{CpuEngine()};
  dnnl::memory filter_;
  dnnl::reorder reorder_;
  dnnl::convolution_forward convolution_;
  std::unordered_map<int, dnnl::memory> arguments_;
  int64_t scratchpad_offset_;
};

}  // namespace

std::shared_ptr<Operation> PrepareOneDnnConvolution(const ConvolutionStep& step, int threads) {
  // oneDNN's kernels keep byte offsets in 32 bits.
  if (std::max({step.input.size, step.filter.size, step.out.size}) > INT32_MAX) return nullptr;
  const ComputeScope scope(threads);  // oneDNN plans for the caller's team.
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
