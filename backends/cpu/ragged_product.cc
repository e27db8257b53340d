// The bounds of the groups are known only at run time, so the output is cut into fixed tiles, and
// each tile looks up what the groups add to it.
#include "backends/cpu/ragged_product.h"

#include <algorithm>

#include "backends/cpu/packed_product.h"
#include "backends/runtime/arithmetic.h"
#include "core/plan/target.h"

namespace tensord::backends {
namespace {

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

// What both axes share. A tile's batch is a group, and its sums are added to the output.
class RaggedProduct : public PackedProduct {
 protected:
  RaggedProduct(const RaggedGemmStep& step, int64_t outputs, int threads,
                double gather_nanoseconds = 0)
      : PackedProduct(outputs, step.product.m, step.product.n, step.product.k, threads,
                      gather_nanoseconds),
        step_(step),
        product_(step.product) {}

  int64_t groups() const { return product_.batch[0]; }

  // The group's part of `within`. No bounds lead outside that.
  Range RangeOf(const Bindings& bindings, int64_t group, Range within) const {
    const int64_t begin =
        std::clamp<int64_t>(bindings.At<int32_t>(step_.starts)[group], within.begin, within.end);
    return {begin, std::clamp<int64_t>(bindings.At<int32_t>(step_.ends)[group], begin, within.end)};
  }

  void Clear(const Bindings& bindings, const Tile& tile) const {
    const Epilogue part = EpilogueFrom(Output(bindings, tile.batch), tile.row, tile.column);
    for (int64_t row = 0; row < tile.rows; ++row) {
      std::fill_n(part.out + row * part.stride, tile.columns, 0.0F);
    }
  }

 private:
  void GatherLeft(const Bindings& bindings, const Tile& tile, int64_t first, int64_t depth,
                  float* block) const final {
    kernels().gather(MatrixOf(bindings, product_, product_.a, tile.batch).From(tile.row, first),
                     tile.rows, depth, block, kBlockStride);
  }

  MatrixView Right(const Bindings& bindings, int64_t group) const final {
    return MatrixOf(bindings, product_, product_.b, group);
  }

  Epilogue Output(const Bindings& bindings, int64_t group) const final {
    float* out = bindings.At<float>(product_.out.slice) + group * product_.out.strides[0];
    return {.out = out, .stride = product_.out.strides[1], .addend = out};
  }

  const RaggedGemmStep& step_;
  const GemmStep& product_;
};

// Groups that follow each other cost as much as one plain product, and take one pass over the
// tiles. Groups that overlap may each cost that much. So that a part stays short, they take a pass
// each.
class RaggedRows final : public RaggedProduct {
 public:
  RaggedRows(const RaggedGemmStep& step, int threads)
      : RaggedProduct(step, 1, threads, WeightNanoseconds(step.product)),
        parts_per_pass_(partition().parts()) {
    set_workspace_bytes(sizeof(Progress));
    // Only a step whose arrays fit in no memory reaches this limit.
    const int64_t passes = std::min(groups(), INT64_MAX / parts_per_pass_);
    set_partition(Partition::OfParts(parts_per_pass_ * passes, partition().part_nanoseconds()));
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    Progress& progress = ProgressIn(bindings);
    if (part == 0) progress.is_in_order = GroupsAreInOrder(bindings);
    const int64_t pass = part / parts_per_pass_;
    if (progress.is_in_order && pass > 0) return absl::OkStatus();
    progress.groups = progress.is_in_order ? Range{0, groups()} : Range{pass, pass + 1};
    return RaggedProduct::Run(bindings, stream, part % parts_per_pass_);
  }

 private:
  struct Progress {
    bool is_in_order;
    Range groups;  // Of the current pass.
  };

  static Progress& ProgressIn(const Bindings& bindings) {
    return *reinterpret_cast<Progress*>(bindings.workspace());
  }

  // Each group's matrix comes from memory. This is the share of that time for an element of `a`.
  static double WeightNanoseconds(const GemmStep& product) {
    const double matrices_per_row =
        std::min(1.0, static_cast<double>(product.batch[0]) / product.m);
    return matrices_per_row * std::min(product.n, kMostTileColumns) * sizeof(float) /
           UnitRates().bytes;
  }

  bool GroupsAreInOrder(const Bindings& bindings) const {
    int64_t taken = 0;
    for (int64_t group = 0; group < groups(); ++group) {
      const Range rows = RangeOf(bindings, group, {0, sizes().m});
      if (rows.size() == 0) continue;
      if (rows.begin < taken) return false;
      taken = rows.end;
    }
    return true;
  }

  void RunTile(const Bindings& bindings, const Tile& tile) const override {
    const Range groups = ProgressIn(bindings).groups;
    if (groups.begin == 0 && tile.begin == 0) Clear(bindings, tile);
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const Range rows = RangeOf(bindings, group, {tile.row, tile.row + tile.rows});
      if (rows.size() == 0) continue;
      PackedProduct::RunTile(bindings, {group, rows.begin, tile.column, rows.size(), tile.columns,
                                        tile.begin, tile.end});
    }
  }

  int64_t parts_per_pass_;
};

// Any group may have all of the depth. Its stages count from its own start, so that groups of like
// size keep all threads busy in the same stages.
class RaggedDepth final : public RaggedProduct {
 public:
  RaggedDepth(const RaggedGemmStep& step, int threads)
      : RaggedProduct(step, step.product.batch[0], threads) {}

 private:
  void RunTile(const Bindings& bindings, const Tile& tile) const override {
    if (tile.begin == 0) Clear(bindings, tile);
    const Range depth = RangeOf(bindings, tile.batch, {0, sizes().k});
    Tile own = tile;
    own.begin = depth.begin + tile.begin;
    own.end = std::min(depth.begin + tile.end, depth.end);
    if (own.begin < own.end) PackedProduct::RunTile(bindings, own);
  }
};

}  // namespace

std::shared_ptr<Operation> PrepareRaggedProduct(const RaggedGemmStep& step, int threads) {
  if (step.product.input_type != ElementType::kF32) return nullptr;
  if (step.axis == RaggedGemmStep::Axis::kRows) return std::make_shared<RaggedRows>(step, threads);
  return std::make_shared<RaggedDepth>(step, threads);
}

}  // namespace tensord::backends
