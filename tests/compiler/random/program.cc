#include "tests/compiler/random/program.h"

#include <utility>

#include "core/base/status_macros.h"
#include "hlo/import/text/printer.h"
#include "tests/compiler/random/steps.h"

namespace tensord::random_programs {
namespace {

struct WeightedStep {
  void (*add)(Scope&);
  int weight;
};

constexpr WeightedStep kSteps[] = {
    {AddArithmetic, 16},   {AddExtremum, 6},    {AddSelect, 5},       {AddConvert, 6},
    {AddBitOp, 4},         {AddRounding, 1},    {AddComplexOp, 1},    {AddSmoothFunction, 6},
    {AddInput, 2},         {AddReshape, 6},     {AddPermutation, 7},  {AddBroadcast, 4},
    {AddSlice, 4},         {AddPad, 4},         {AddConcatenate, 4},  {AddDynamicSlice, 3},
    {AddDynamicUpdate, 4}, {AddGather, 3},      {AddScatter, 3},      {AddAssignment, 2},
    {AddReduce, 8},        {AddArgMax, 2},      {AddReduceWindow, 2}, {AddScan, 2},
    {AddSoftmax, 2},       {AddLayerNorm, 2},   {AddSort, 2},         {AddTopK, 1},
    {AddDot, 4},           {AddConvolution, 1}, {AddAttention, 1},    {AddWhile, 3},
    {AddConditional, 2},   {AddOneHot, 1},      {AddBarrier, 2},      {AddSelectedUpdate, 2},
};

// Most programs are tiny. Some are large enough to vectorise and tile, and a few to be split
// among threads.
int64_t AnyBudget(Dice& dice) {
  if (dice.Percent(3)) return dice.Between(30'000, 150'000);
  return dice.Percent(22) ? dice.Between(1000, 6000) : dice.Between(8, 400);
}

void AddSteps(Scope& s, Family family) {
  if (family == Family::kDot) return AddDot(s);
  if (family == Family::kConvolution) return AddConvolution(s);
  if (family == Family::kQuantizedDot) return AddQuantizedDot(s);
  if (family == Family::kRaggedDot) return AddRaggedDot(s);
  const int64_t steps = s.dice().Between(2, s.budget() > 10'000 ? 5 : 16);
  for (int64_t i = 0; i < steps || s.Unused().empty(); ++i) AddAnyStep(s);
}

// Gives away some parameters, and adds a result that fits the first of them.
void Donate(Scope& s, std::vector<Value>& results) {
  hlo::Module& module = s.b().module();
  for (const int64_t number : s.dice().Subset(Range(0, std::ssize(s.arguments())), 60)) {
    module.donations.push_back({number});
  }
  if (module.donations.empty()) return;
  const Op given = s.b().computation().parameters[module.donations[0].parameter];
  results.push_back(s.Shaped(given->type(), given->dims(), Movable));
}

// A tuple, nested at times, whose leaves have any layout.
Op MakeRoot(Scope& s, const std::vector<Value>& results) {
  std::vector<Op> elements;
  std::vector<Shape> shapes;
  for (const Value& result : results) {
    elements.push_back(result.x.op);
    shapes.push_back(s.WithAnyLayout(result.x.op->shape));
    if (s.dice().Percent(5)) {
      shapes.back() = Shape::Tuple({shapes.back()});
      elements.back() = s.b().Tuple({elements.back()});
    }
  }
  return s.b().MakeWithShape(Opcode::kTuple, Shape::Tuple(std::move(shapes)), std::move(elements));
}

}  // namespace

void AddAnyStep(Scope& s) {
  int total = 0;
  for (const WeightedStep& step : kSteps) total += step.weight;
  int64_t drawn = s.dice().Below(total);
  for (const WeightedStep& step : kSteps) {
    drawn -= step.weight;
    if (drawn < 0) return step.add(s);
  }
}

absl::StatusOr<Program> Generate(Family family, uint64_t seed) {
  Dice dice(seed);
  hlo::Module module{.name = "random"};
  Scope s(module, dice, AnyBudget(dice));
  AddSteps(s, family);
  std::vector<Value> results = s.Unused();
  // A value that is both a result and an operand, or a result twice.
  if (dice.Percent(30)) results.push_back(s.Pick(Movable));
  if (dice.Percent(25)) Donate(s, results);
  module.entry = s.b().Finish(MakeRoot(s, results));
  TD_RETURN_IF_ERROR(s.b().status());

  Program program{hlo::ToText(module), s.arguments()};
  for (const Value& result : results) program.tolerances.push_back(2 * result.error);
  return program;
}

}  // namespace tensord::random_programs
