// rng-bit-generator, bit for bit as XLA computes it. Both generators are from Salmon et al.,
// "Parallel random numbers: as easy as 1, 2, 3". The state is a key, then a counter.
#include <algorithm>
#include <array>

#include "compiler/expanders/arrays.h"
#include "compiler/expanders/exported_calls.h"
#include "compiler/expanders/rare_ops.h"
#include "core/array/float_format.h"

namespace tensord::compiler::expanders {
namespace {

constexpr ElementType kWord = ElementType::kU32;
constexpr ElementType kLong = ElementType::kU64;

Expr LowWord(Expr x) { return Convert(x, kWord); }
Expr HighWord(Expr x) { return Convert(x >> 32, kWord); }
Expr JoinWords(Expr low, Expr high) { return Convert(low, kLong) | (Convert(high, kLong) << 32); }

struct Draw {
  Expr bits;  // u64 if 64 bits were asked for, else u32.
  Exprs state;
};

// Threefry-2x32 with 20 rounds.
Exprs ThreeFryBlock(Expr key, Expr counter) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  constexpr uint32_t kParity = 0x1BD11BDA;
  const std::array schedule = {LowWord(key), HighWord(key), LowWord(key) ^ HighWord(key) ^ kParity};
  Expr x = LowWord(counter) + schedule[0];
  Expr y = HighWord(counter) + schedule[1];
  for (int group = 1; group <= 5; ++group) {
    for (const int distance : kRotations[(group - 1) % 2]) {
      x = x + y;
      y = x ^ ((y << distance) | (y >> (32 - distance)));
    }
    x = x + schedule[group % 3];
    y = y + (schedule[(group + 1) % 3] + group);
  }
  return {x, y};
}

// The two words of a block are neighbours along the first even axis, or else the longest.
int64_t PairedAxis(const Dims& dims) {
  auto axis = std::ranges::find_if(dims, [](int64_t size) { return size % 2 == 0; });
  if (axis == dims.end()) axis = std::ranges::max_element(dims);
  return axis - dims.begin();
}

Draw ThreeFry(Exprs state, const Dims& dims, bool wide) {
  const int64_t axis = PairedAxis(dims);
  const Dims blocks = wide ? dims : WithDim(dims, axis, CeilDivide(dims[axis], 2));
  const Expr counter = state[1] + LinearIndex(*state[0].b, kLong, blocks);
  const Exprs words = ThreeFryBlock(state[0], counter);
  state[1] = state[1] + counter.count();
  if (wide) return {JoinWords(words[0], words[1]), state};
  const Expr paired = Reshape(Stack(words, axis + 1), WithDim(dims, axis, 2 * blocks[axis]));
  return {Slice(paired, axis, 0, dims[axis]), state};
}

// Philox-4x32 with 10 rounds.
Exprs PhiloxBlock(Expr key, Expr low, Expr high) {
  constexpr uint32_t kMultipliers[] = {0xD2511F53, 0xCD9E8D57};
  constexpr uint32_t kKeySteps[] = {0x9E3779B9, 0xBB67AE85};
  Exprs x = {LowWord(low), HighWord(low), LowWord(high), HighWord(high)};
  for (uint32_t round = 0; round < 10; ++round) {
    const Expr first = Convert(x[0], kLong) * kMultipliers[0];
    const Expr second = Convert(x[2], kLong) * kMultipliers[1];
    x = {HighWord(second) ^ x[1] ^ (LowWord(key) + round * kKeySteps[0]), LowWord(second),
         HighWord(first) ^ x[3] ^ (HighWord(key) + round * kKeySteps[1]), LowWord(first)};
  }
  return x;
}

Draw Philox(Exprs state, const Dims& dims, bool wide) {
  const int64_t count = Shape(kLong, dims).element_count();
  const int64_t blocks = CeilDivide(count, wide ? 2 : 4);
  // The counter has 128 bits. A state of two words lends the key as its high half.
  const bool has_high = state.size() > 2;
  const auto advanced = [low = state[1], high = state[has_high ? 2 : 0]](Term steps) {
    const Expr sum = low + steps;
    return std::pair(sum, high + Convert(sum < low, kLong));
  };
  const auto [low, high] = advanced(Iota(*state[0].b, kLong, {blocks}, 0));
  Exprs words = PhiloxBlock(state[0], low, high);
  if (wide) words = {JoinWords(words[0], words[1]), JoinWords(words[2], words[3])};
  const auto [next_low, next_high] = advanced(blocks);
  state[1] = next_low;
  if (has_high) state[2] = next_high;
  return {Slice(Reshape(Stack(words, 1), {-1}), 0, 0, count), state};
}

}  // namespace

Exprs ThreeFryOfWords(const Exprs& words) {
  return ThreeFryBlock(JoinWords(words[0], words[1]), JoinWords(words[2], words[3]));
}

Op ExpandRngBitGenerator(Builder& b, Op generator) {
  const Expr initial{&b, generator->operand(0)};
  const Shape& shape = generator->shape.elements()[1];
  const int width = BitWidth(shape.element_type());
  Exprs state;
  for (int64_t i = 0; i < initial.dim(0); ++i) state.push_back(Unstack(initial, 0, i));
  const Dims dims = shape.rank() == 0 ? Dims{1} : shape.dims();
  const Draw draw = generator->get<hlo::RngAlgorithm>() == hlo::RngAlgorithm::kThreeFry
                        ? ThreeFry(state, dims, width == 64)
                        : Philox(state, dims, width == 64);
  Expr bits = Reshape(draw.bits, shape.dims());
  bits = IsFloat(shape.element_type())
             ? BitcastConvert(Convert(bits, UnsignedType(width)), shape.element_type())
             : Convert(bits, shape.element_type());
  return b.Tuple({Stack(draw.state, 0).op, bits.op});
}

}  // namespace tensord::compiler::expanders
