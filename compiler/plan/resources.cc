#include "compiler/plan/resources.h"

#include <algorithm>

#include "compiler/index/dims.h"
#include "hlo/import/text/printer.h"

namespace tensord::compiler {

Slice Resources::NewScratch(int64_t bytes) {
  scratch_sizes_.push_back(bytes);
  return {Slice::Space::kScratch, static_cast<int32_t>(scratch_sizes_.size() - 1), 0, bytes};
}

Slice Resources::NewConstant(std::span<const std::byte> bytes) {
  const int64_t offset = RoundUp(std::ssize(constants_), kBufferAlignment);
  constants_.resize(offset);
  constants_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return {Slice::Space::kConstants, 0, offset, std::ssize(bytes)};
}

Slice Resources::Constant(const hlo::Instruction& constant) {
  const auto [entry, added] = constant_slices_.try_emplace(&constant);
  if (added) entry->second = NewConstant(constant.get<Literal>().bytes());
  return entry->second;
}

Slice Resources::Number(int64_t value) { return NewConstant(std::as_bytes(std::span(&value, 1))); }

bool Resources::Fused::MayOverwrite(int64_t output, int64_t input) const {
  const hlo::Instruction& written = *analysis.outputs[output].value;
  const hlo::Instruction& read = *computation->parameters[input];
  return analysis.outputs[output].place == KernelOutput::Place::kElement &&
         analysis.read_in_step[input] && ByteWidth(read.type()) == ByteWidth(written.type()) &&
         read.shape.byte_size() == written.shape.byte_size();
}

Resources::Fused& Resources::Analyze(const hlo::Computation& fused) {
  Fused*& known = analyzed_[&fused];
  if (known != nullptr) return *known;
  std::unique_ptr<Fused>& entry = fused_[hlo::CanonicalText(fused)];
  if (entry == nullptr) entry = std::make_unique<Fused>(Fused{&fused, AnalyzeKernel(fused), {}});
  return *(known = entry.get());
}

int32_t Resources::KernelFor(Fused& fused, const Dims& overwritten) {
  const auto [entry, added] = fused.kernels.try_emplace(overwritten, kernels_.size());
  if (added) kernels_.emplace_back(KernelGroup{{fused.computation, &fused.analysis, overwritten}});
  return entry->second;
}

int32_t Resources::KernelFor(const RadixPass& pass) {
  const Dims key = {pass.rows, pass.length, static_cast<int64_t>(pass.stage)};
  const auto [entry, added] = sort_kernels_.try_emplace(key, kernels_.size());
  if (added) kernels_.emplace_back(pass);
  return entry->second;
}

int32_t Resources::KernelFor(const TileKernel& kernel) {
  const hlo::Instruction& op = *kernel.op;
  std::string text;
  for (const hlo::Computation* called : op.called) text += hlo::CanonicalText(*called);
  std::vector<int32_t>& similar = tile_kernels_[text];
  for (const int32_t number : similar) {
    const hlo::Instruction& other = *std::get<TileKernel>(kernels_[number]).op;
    if (other.shape == op.shape && other.attributes == op.attributes &&
        std::ranges::equal(other.operands, op.operands, {}, &hlo::Instruction::shape,
                           &hlo::Instruction::shape)) {
      return number;
    }
  }
  kernels_.emplace_back(kernel);
  return similar.emplace_back(kernels_.size() - 1);
}

}  // namespace tensord::compiler
