// Times library steps on a back end's first device: `backends_bench cpu`, `backends_bench cuda`.
// On the CPU it times oneDNN on the same work in turn, and prints how many times longer that takes.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <oneapi/dnnl/dnnl.hpp>
#include <thread>

#include "backends/registry.h"
#include "backends/runtime/arithmetic.h"
#include "backends/runtime/lowering.h"
#include "core/base/status_macros.h"
#include "tests/backends/host_array.h"
#include "tests/backends/step_maker.h"

namespace tensord::backends {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Extras kBias{.bias = true};
constexpr Extras kBiasRelu{.bias = true, .activation = Activation::kRelu};
constexpr Extras kResidual{.bias = true, .addend = true, .activation = Activation::kRelu};

std::vector<Step> CpuSteps() {
  constexpr ElementType kType = ElementType::kF32;
  std::vector<Step> steps;
  for (const GemmCase& sizes : std::vector<GemmCase>{{1024, 1024, 1024},
                                                     {512, 1024, 256},
                                                     {512, 256, 1024, {}, false, true},
                                                     {256, 1024, 512, {}, true, false},
                                                     {3136, 64, 256},
                                                     {3136, 256, 64},
                                                     {64, 3072, 768},
                                                     {64, 16000, 768},
                                                     {16, 1024, 512},
                                                     {16, 4096, 1024, {}, false, true},
                                                     {4, 3072, 768}}) {
    steps.push_back({MakeStep(sizes, kType)});
  }
  for (const ConvolutionCase& sizes :
       std::vector<ConvolutionCase>{{8, 64, 64, {56, 56}},
                                    {1, 3, 64, {224, 224}, 7, 2, 2, 3, kBiasRelu},
                                    {1, 128, 128, {28, 28}, 3, 1, 1, 1, kBiasRelu},
                                    {1, 512, 512, {7, 7}, 3, 1, 1, 1, kBiasRelu},
                                    {1, 256, 1024, {14, 14}, 1, 1, 0, 0, kResidual},
                                    {4, 256, 256, {28, 28}, 3, 1, 1, 1, {}, 32},
                                    {4, 128, 128, {28, 28}, 3, 1, 1, 1, {}, 32}}) {
    steps.push_back({MakeStep(sizes, kType)});
  }
  steps.push_back({MakeStep(AttentionCase{2, 12, 512, 512, 64, 64, true}, kType)});
  steps.push_back({MakeStep(AttentionCase{2, 12, 512, 512, 64, 64, false}, kType)});
  steps.push_back({MakeStep(AttentionCase{1, 12, 64, 64, 64, 64, true}, kType)});
  return steps;
}

std::vector<Step> GpuSteps() {
  constexpr ElementType kType = ElementType::kBF16;
  std::vector<Step> steps;
  for (const GemmCase& sizes :
       std::vector<GemmCase>{{8192, 8192, 8192},
                             {8192, 3072, 768, {.bias = true, .activation = Activation::kGeluTanh}},
                             {8192, 768, 3072, {.bias = true, .addend = true}},
                             {256, 4096, 2048, kBias},
                             {8, 2304, 768, kBias},
                             {8, 50257, 768, {}, false, true}}) {
    steps.push_back({MakeStep(sizes, kType)});
  }
  for (const ConvolutionCase& sizes :
       std::vector<ConvolutionCase>{{128, 256, 256, {56, 56}},
                                    {64, 3, 64, {224, 224}, 7, 2, 2, 3, kBiasRelu},
                                    {64, 64, 64, {56, 56}, 3, 1, 1, 1},
                                    {64, 64, 64, {56, 56}, 3, 1, 1, 1, kBiasRelu},
                                    {64, 128, 128, {56, 56}, 3, 2, 0, 1, kBiasRelu},
                                    {64, 512, 512, {7, 7}, 3, 1, 1, 1, kBiasRelu},
                                    {64, 64, 256, {56, 56}, 1, 1, 0, 0, kResidual},
                                    {64, 256, 512, {56, 56}, 1, 2, 0, 0, kBias},
                                    {64, 128, 128, {28, 28}, 3, 1, 1, 1, kResidual}}) {
    steps.push_back({MakeStep(sizes, kType)});
  }
  steps.push_back({MakeStep(AttentionCase{8, 16, 2048, 2048, 128, 128, true}, kType)});
  steps.push_back({MakeStep(AttentionCase{8, 12, 1024, 1024, 64, 64, true}, kType)});
  return steps;
}

struct Work {
  std::string name;
  double flops = 0;
};

Work DescribeWork(const Step& step) {
  if (const auto* s = std::get_if<GemmStep>(&step.action)) {
    return {absl::StrFormat("product %dx%dx%d %c%c", s->m, s->k, s->n,
                            s->a.strides[1] == 1 ? 'N' : 'T', s->b.strides[1] == 1 ? 'N' : 'T'),
            2.0 * s->m * s->n * s->k};
  }
  if (const auto* s = std::get_if<ConvolutionStep>(&step.action)) {
    return {absl::StrFormat("convolution %dx%d^2x%d>%d k%d s%d g%d", s->batch, s->input_size[0],
                            s->input_features, s->output_features, s->filter_size[0], s->strides[0],
                            s->groups),
            2.0 * s->batch * Product(s->output_size) * s->filter.size / ByteWidth(s->type)};
  }
  const auto& s = std::get<AttentionStep>(step.action);
  return {absl::StrFormat("attention %dx%dx%dx%d%s", s.batch, s.heads, s.keys, s.depth,
                          s.causal ? " causal" : ""),
          (s.causal ? 2.0 : 4.0) * s.batch * s.heads * s.queries * s.keys * s.depth};
}

double Milliseconds(const std::function<void()>& function) {
  const Clock::time_point start = Clock::now();
  function();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double MedianMilliseconds(const std::function<void()>& function) {
  // The other side's threads stop spinning meanwhile.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::vector<double> times(15);
  for (double& time : times) time = Milliseconds(function);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// In two dimensions, with the filter reordered in every run, and without the epilogue.
std::function<void()> OneDnnConvolution(const ConvolutionStep& s, const Bindings& at) {
  using Format = dnnl::memory::format_tag;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const auto array = [&](const Dims& sizes, Format format, const Slice& slice) {
    return dnnl::memory({sizes, dnnl::memory::data_type::f32, format}, engine, at.At(slice));
  };
  const Dims filter_sizes = {s.groups, s.output_features / s.groups, s.input_features / s.groups,
                             s.filter_size[0], s.filter_size[1]};
  auto filter = array(filter_sizes, Format::hwigo, s.filter);
  const auto input =
      array({s.batch, s.input_features, s.input_size[0], s.input_size[1]}, Format::nhwc, s.input);
  const auto out =
      array({s.batch, s.output_features, s.output_size[0], s.output_size[1]}, Format::nhwc, s.out);
  const dnnl::convolution_forward::primitive_desc chosen(
      {dnnl::prop_kind::forward_inference,
       dnnl::algorithm::convolution_direct,
       input.get_desc(),
       {filter_sizes, dnnl::memory::data_type::f32, Format::any},
       out.get_desc(),
       s.strides,
       s.padding_low,
       s.padding_high},
      engine);
  dnnl::memory packed(chosen.weights_desc(), engine);
  return
      [=, reorder = dnnl::reorder(filter, packed), convolution = dnnl::convolution_forward(chosen),
       stream = dnnl::stream(engine)]() mutable {
        reorder.execute(stream, filter, packed);
        convolution.execute(
            stream, {{DNNL_ARG_SRC, input}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, out}});
      };
}

class StepTimer {
 public:
  StepTimer(Device& device, const Step& step)
      : device_(device), step_(step), is_gpu_(device.target()->is_gpu()) {}

  absl::Status Report() {
    const int depth = is_gpu_ ? 16 : 1;  // Enough for a graph, which hides the launches.
    absl::StatusOr<Loaded> loaded;
    const auto plan = std::make_shared<Plan>(Plan{.steps = Steps(depth, step_)});
    const double load_ms = Milliseconds([&] { loaded = device_.Load(plan); });
    TD_RETURN_IF_ERROR(loaded.status());
    if (loaded->program == nullptr) return absl::UnimplementedError("refused");
    TD_RETURN_IF_ERROR(MakeBuffers(loaded->program->scratch_bytes()));
    const std::function<void()> peer = is_gpu_ ? nullptr : OneDnnPeer();
    absl::Status status;
    const double first_ms = Milliseconds([&] { status.Update(Run(*loaded->program)); });
    const double ms = MedianMilliseconds([&] { status.Update(Run(*loaded->program)); }) / depth;
    const Work work = DescribeWork(step_);
    std::cout << absl::StrFormat("%-42s load %6.1f  first %6.1f  run %8.4f ms %8.0f GFLOP/s",
                                 work.name, load_ms, first_ms, ms, work.flops / ms / 1e6)
              << (peer ? absl::StrFormat("  oneDNN %.2fx\n", MedianMilliseconds(peer) / ms) : "\n");
    return status;
  }

 private:
  absl::StatusOr<Memory*> RandomBuffer(int64_t bytes) {
    const std::vector<uint8_t> pattern = EncodeValues(
        is_gpu_ ? ElementType::kBF16 : ElementType::kF32, RandomValues(100'003, owned_.size()));
    TD_ASSIGN_OR_RETURN(owned_.emplace_back(), device_.Allocate(bytes));
    for (int64_t at = 0; at < bytes; at += std::ssize(pattern)) {
      const std::span chunk(pattern.data(), std::min(std::ssize(pattern), bytes - at));
      TD_RETURN_IF_ERROR(device_.Write(std::as_bytes(chunk), *owned_.back(), at));
    }
    return owned_.back().get();
  }

  absl::Status MakeBuffers(int64_t scratch_bytes) {
    TD_ASSIGN_OR_RETURN(buffers_.scratch, RandomBuffer(scratch_bytes));
    for (const Slice& slice : SlicesOf(step_)) {
      auto& list = slice.space == Slice::Space::kResult ? buffers_.results : buffers_.arguments;
      list.resize(slice.index + 1);
      TD_ASSIGN_OR_RETURN(list.back(), RandomBuffer(slice.size));
    }
    return absl::OkStatus();
  }

  absl::Status Run(Program& program) {
    TD_ASSIGN_OR_RETURN(const auto execution, device_.Start(program, buffers_));
    TD_RETURN_IF_ERROR(execution->Advance(Clock::time_point::max()).status());
    TD_ASSIGN_OR_RETURN(const auto event, device_.Record());
    return event ? event->Wait() : absl::OkStatus();
  }

  // Null if oneDNN has nothing for the step.
  std::function<void()> OneDnnPeer() {
    Bindings at(nullptr, nullptr, nullptr, buffers_.arguments.size());
    for (const Memory* argument : buffers_.arguments) at.Add(argument->host_data());
    at.Add(buffers_.results[0]->host_data());
    if (const auto* s = std::get_if<ConvolutionStep>(&step_.action))
      return OneDnnConvolution(*s, at);
    const auto* s = std::get_if<GemmStep>(&step_.action);
    if (s == nullptr) return nullptr;
    return [=] {
      dnnl_sgemm(s->a.strides[1] == 1 ? 'N' : 'T', s->b.strides[1] == 1 ? 'N' : 'T', s->m, s->n,
                 s->k, 1, at.At<float>(s->a.slice), Product(s->a.strides), at.At<float>(s->b.slice),
                 Product(s->b.strides), 0, at.At<float>(s->out.slice), s->n);
    };
  }

  Device& device_;
  const Step& step_;
  bool is_gpu_;
  std::vector<std::unique_ptr<Memory>> owned_;
  ExecutionBuffers buffers_;
};

absl::Status RunBenchmark(const std::string& backend) {
  TD_ASSIGN_OR_RETURN(const auto devices, OpenDevices({.backends = {backend}}));
  TD_ASSIGN_OR_RETURN(const Target target, devices.front()->target());
  std::cout << devices.front()->info().model << ", " << target.versions << "\n";
  absl::Status all;
  for (const Step& step : target.is_gpu() ? GpuSteps() : CpuSteps()) {
    const absl::Status status = StepTimer(*devices.front(), step).Report();
    if (!status.ok()) std::cout << DescribeWork(step).name << ": " << status << "\n";
    all.Update(status);
  }
  return all;
}

}  // namespace
}  // namespace tensord::backends

int main(int argc, char** argv) {
  const absl::Status status = tensord::backends::RunBenchmark(argc > 1 ? argv[1] : "cpu");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
