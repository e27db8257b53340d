// Arrays of four bits, which are packed in a device's memory.
#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

constexpr char kRowUpdate[] = R"(
  cache = s4[1024,64] parameter(0)  row = s4[1,64] parameter(1)  at = s32[] parameter(2)
  zero = s32[] constant(0)
  ROOT r = s4[1024,64] dynamic-update-slice(cache, row, at, zero))";

constexpr char kAssign[] = "assign { a = s4[] parameter(0)  ROOT b = s4[] parameter(1) }";
constexpr char kRowScatter[] = R"(
  cache = s4[1024,64] parameter(0)  rows = s4[2,64] parameter(1)
  at = s32[2,1] constant({{7}, {900}})
  ROOT r = s4[1024,64] scatter(cache, at, rows), update_window_dims={1}, inserted_window_dims={0},
      scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=assign)";

constexpr char kLayerLoop[] = R"(
  below { s = (s32[], s32[64], s4[512,64]) parameter(0)  i = s32[] get-tuple-element(s), index=0
          n = s32[] constant(512)  ROOT r = pred[] compare(i, n), direction=LT }
  layer { s = (s32[], s32[64], s4[512,64]) parameter(0)  i = s32[] get-tuple-element(s), index=0
          x = s32[64] get-tuple-element(s), index=1  w = s4[512,64] get-tuple-element(s), index=2
          zero = s32[] constant(0)  one = s32[] constant(1)  next = s32[] add(i, one)
          row = s4[1,64] dynamic-slice(w, i, zero), dynamic_slice_sizes={1,64}
          flat = s4[64] reshape(row)  wide = s32[64] convert(flat)  y = s32[64] add(x, wide)
          ROOT r = (s32[], s32[64], s4[512,64]) tuple(next, y, w) })";
constexpr char kOverLayers[] = R"(
  x = s32[64] parameter(0)  w = s4[512,64] parameter(1)  zero = s32[] constant(0)
  s = (s32[], s32[64], s4[512,64]) tuple(zero, x, w)
  loop = (s32[], s32[64], s4[512,64]) while(s), condition=below, body=layer
  ROOT y = s32[64] get-tuple-element(loop), index=1)";

TEST(PackedPlans, RowsAreUpdatedInPlace) {
  for (const std::string& program : {Entry(kRowUpdate), Entry(kRowScatter, kAssign)}) {
    const Plan plan = PlanOf(program, {.donated_parameters = {0}});
    EXPECT_THAT(StepsOf<CopyStep>(plan.steps), testing::IsEmpty());
    EXPECT_LT(plan.scratch_bytes, 1024) << program;
  }
}

TEST(PackedPlans, ALoopReadsItsWeightsAsTheyAreStored) {
  EXPECT_LT(PlanOf(Entry(kOverLayers, kLayerLoop)).scratch_bytes, 4096);
}

class Packing : public OnEachDevice {};
TD_ON_EACH_DEVICE(Packing);

TEST_P(Packing, GivesTheInterpretersResults) {
  for (const char* type : {"s4", "u4", "f4e2m1fn"}) {
    for (const char* dims :
         {"[3,5]{1,0}", "[5,3]{0,1}", "[4,3]{1,0}", "[3,34]{1,0}", "[1,1]{1,0}"}) {
      ExpectRight(Edited("x = T parameter(0)  ROOT r = T reverse(x), dimensions={0,1}",
                         {{" T ", std::string(" ") + type + dims + " "}}),
                  Tolerance::kExact);
    }
  }
  ExpectRight(Entry(R"(table = u4[9,6] parameter(0)  at = s32[3,1] constant({{7}, {0}, {11}})
    ROOT r = u4[3,6] gather(table, at), offset_dims={1}, collapsed_slice_dims={0},
        start_index_map={0}, index_vector_dim=1, slice_sizes={1,6})"),
              Tolerance::kExact);
  ExpectRight(Entry(kRowUpdate), Tolerance::kExact);
  ExpectRight(Entry(kRowScatter, kAssign), Tolerance::kExact);
  ExpectRight(Entry(kOverLayers, kLayerLoop), Tolerance::kExact);
}

}  // namespace
}  // namespace tensord
