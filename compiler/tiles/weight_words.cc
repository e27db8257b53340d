#include "compiler/tiles/weight_words.h"

#include <llvm/IR/InlineAsm.h>

#include "compiler/tiles/tensor_cores.h"
#include "compiler/tiles/unpacking.h"

namespace tensord::compiler {

WeightWords::WeightWords(KernelFunction& function, const WeightsPart& part, const WarpTile& tile,
                         const Values& parameters)
    : nest_(function.nest()),
      ir_(nest_.ir()),
      weights_(part.weights()),
      tile_(tile),
      values_(nest_, *function.gpu(), *part.op.called[0], no_analysis_, no_schedule_, parameters) {
  values_.set_shortcut([this, &function](const hlo::Instruction& op, const Index& index) {
    return UnpackIntegers(nest_, *function.gpu(), values_, op, index);
  });
}

// They are read as one vector for each phase.
WeightWords::Run WeightWords::Neighbours(absl::FunctionRef<Value(Expr)> read, Expr first,
                                         int64_t count, int64_t phases) {
  const int in_word = 4 / ByteWidth(weights_.type());
  if (count / phases < in_word) phases = 1;
  Run run(count);
  const int lanes = static_cast<int>(count / phases);
  for (int64_t phase = 0; phase < phases; ++phase) {
    Value value = read(first + nest_.pool().Lane(lanes) * phases + phase);
    const Values words = WordsOf(
        ir_, ir_.Spread(values_.elementwise().formats().Round(weights_.type(), value), lanes));
    for (int lane = 0; lane < lanes; ++lane) {
      run[lane * phases + phase] = {words[lane / in_word], lane % in_word == 1};
    }
  }
  return run;
}

Values WeightWords::InWords(const Run& run) const {
  const int64_t phases = tile_.layout.depth_phases();
  const int in_word = 4 / ByteWidth(weights_.type());
  Values words;
  for (int64_t phase = 0; phase < phases; ++phase) {
    for (int64_t i = phase; i < std::ssize(run); i += in_word * phases) {
      const Held low = run[i];
      const Held high = run[i + (in_word - 1) * phases];
      const bool is_whole = in_word == 1 || (low.word == high.word && !low.is_high && high.is_high);
      words.push_back(
          is_whole ? low.word
                   : Permuted(ir_, low.word, high.word,
                              (low.is_high ? 0x32 : 0x10) | (high.is_high ? 0x7600 : 0x5400)));
    }
  }
  return words;
}

std::vector<Values> WeightWords::OfChannels(Expr first_channel, int64_t stride, Expr depth) {
  if (!tile_.layout.along_depth) return OfNeighbours(first_channel, depth, 1);
  std::vector<Values> words;
  for (int64_t i = 0; i < tile_.channels / 8; ++i) {
    const Expr channel = nest_.AtMost(first_channel + i * stride, weights_.dims()[0] - 1);
    const auto read = [&](Expr depths) { return values_.Emit(weights_, {channel, depths}); };
    words.push_back(InWords(Neighbours(read, depth, tile_.run, tile_.layout.phases)));
  }
  return words;
}

std::vector<Values> WeightWords::OfNeighbours(Expr first_channel, Expr depth, int64_t spacing) {
  const int64_t count = tile_.channels / 8;
  const int64_t in_word = 4 / ByteWidth(weights_.type());
  const Expr channel = nest_.AtMost(first_channel / count, weights_.dims()[0] / count - 1) * count;
  std::vector<Run> runs(count);
  for (int64_t k = 0; k < tile_.run; ++k) {
    const Expr own_depth = depth + k / in_word * in_word * spacing + k % in_word;
    const auto read = [&](Expr channels) { return values_.Emit(weights_, {channels, own_depth}); };
    const Run across = Neighbours(read, channel, count, tile_.layout.phases);
    for (int64_t i = 0; i < count; ++i) runs[i].push_back(across[i]);
  }
  std::vector<Values> words;
  for (const Run& run : runs) words.push_back(InWords(run));
  return words;
}

Values WeightWords::OfRow(absl::FunctionRef<Value(Expr)> read, Expr depth) {
  return InWords(Neighbours(read, depth, tile_.run, 1));
}

void WeightWords::Prefetch(Expr channel, Expr depth, Value is_wanted) {
  const std::optional<StoredWeight> place = PlaceOfWeight(
      weights_,
      {nest_.AtMost(channel, weights_.dims()[0] - 1), nest_.AtMost(depth, weights_.dims()[1] - 1)});
  if (!place) return;
  Value address = values_.Locate(*place->parameter, place->index);
  auto* type =
      llvm::FunctionType::get(ir_.getVoidTy(), {address->getType(), ir_.getInt1Ty()}, false);
  ir_.CreateCall(llvm::InlineAsm::get(type, "@$1 prefetch.global.L2 [$0];", "l,b", true),
                 {address, is_wanted})
      ->setOnlyAccessesInaccessibleMemory();
}

}  // namespace tensord::compiler
