#include "backends/cpu/narrow_product.h"

#include <absl/strings/match.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <set>
#include <tuple>

#include "backends/cpu/tiled_product.h"
#include "backends/cpu/vector_kernels.h"
#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

// oneDNN packs both operands for every tile, and its arithmetic is so fast that only a high tile
// repays that.
constexpr int64_t kMostTileRows = 512;
constexpr int64_t kPanelSize = 16;

// An instruction set's number has the bits of all those that it includes.
bool OneDnnUses(dnnl_cpu_isa_t instructions) {
  return (dnnl_get_effective_cpu_isa() & instructions) == instructions;
}

// A thread gives oneDNN one tile at a time.
class OneDnnTiles : public TiledProduct {
 public:
  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) final {
    has_failed_ = false;
    TD_RETURN_IF_ERROR(TiledProduct::Run(bindings, stream, part));
    if (!has_failed_) return absl::OkStatus();
    return absl::ResourceExhaustedError("oneDNN has no memory to pack a product's operands in");
  }

 protected:
  // A vector holds more of a narrower type, and its multiply-adds are as many more.
  OneDnnTiles(const GemmStep& step, int threads)
      : TiledProduct({Product(step.batch), step.m, step.n, step.k},
                     {.most_rows = kMostTileRows,
                      .panel_rows = kPanelSize,
                      .panel_columns = kPanelSize,
                      .multiply_adds_per_nanosecond =
                          8.0 * HostVectorKernels().panel_columns / ByteWidth(step.input_type)},
                     threads),
        step_(step) {}

  // False if it failed.
  virtual bool Multiply(const Bindings& bindings, const Tile& tile) const = 0;

  const GemmStep& step() const { return step_; }

  static int64_t RowStride(const StridedSlice& array) { return array.strides.end()[-2]; }
  static int64_t ColumnStride(const StridedSlice& array) { return array.strides.back(); }

  template <typename T>
  T* Element(const Bindings& bindings, const StridedSlice& array, int64_t batch, int64_t row,
             int64_t column) const {
    return bindings.At<T>(array.slice) + OffsetOf(batch, step_.batch, array.strides) +
           row * RowStride(array) + column * ColumnStride(array);
  }

 private:
  void RunTile(const Bindings& bindings, const Tile& tile) const final {
    omp_set_num_threads(1);  // OpenMP's threads would compete with the compute pool.
    if (!Multiply(bindings, tile)) has_failed_ = true;
  }

  const GemmStep& step_;
  mutable std::atomic<bool> has_failed_ = false;
};

// Not a matmul primitive: that passes its sums through f32, which has too few digits.
class Int8Product final : public OneDnnTiles {
 public:
  Int8Product(const GemmStep& step, int threads) : OneDnnTiles(step, threads) {}

 private:
  bool Multiply(const Bindings& bindings, const Tile& tile) const override {
    const GemmStep& s = step();
    const auto order = [](const StridedSlice& array, int64_t columns) {
      return ColumnStride(array) == 1 && RowStride(array) >= columns ? 'N' : 'T';
    };
    const auto leading = [](const StridedSlice& array) {
      return std::max(RowStride(array), ColumnStride(array));
    };
    const int32_t no_offset = 0;
    return dnnl_gemm_s8s8s32(
               order(s.a, s.k), order(s.b, s.n), 'F', tile.rows, tile.columns,
               tile.end - tile.begin,
               /*alpha=*/1, Element<int8_t>(bindings, s.a, tile.batch, tile.row, tile.begin),
               leading(s.a), 0, Element<int8_t>(bindings, s.b, tile.batch, tile.begin, tile.column),
               leading(s.b), 0, /*beta=*/tile.begin > 0 ? 1 : 0,
               Element<int32_t>(bindings, s.out, tile.batch, tile.row, tile.column),
               std::max(RowStride(s.out), s.n), &no_offset) == dnnl_success;
  }
};

class Bf16Product final : public OneDnnTiles {
 public:
  // Throws dnnl::error if oneDNN has no fast code for a tile.
  Bf16Product(const GemmStep& step, int threads) : OneDnnTiles(step, threads) {
    // The sizes of the first and the last piece of an axis.
    const auto pieces = [](int64_t size, int64_t piece) {
      return std::set{std::min(size, piece), (size - 1) % piece + 1};
    };
    omp_set_num_threads(1);
    for (const int64_t rows : pieces(step.m, tile_rows())) {
      for (const int64_t columns : pieces(step.n, tile_columns())) {
        AddPrimitive({rows, columns, std::min(step.k, stage_length()), step.addend.has_value()});
        if (!has_stages()) continue;
        for (const int64_t depth : pieces(step.k, stage_length())) {
          AddPrimitive({rows, columns, depth, true});
        }
      }
    }
  }

 private:
  using Type = dnnl::memory::data_type;
  // Rows, columns, depth, and whether the product is added to the output.
  using TileKind = std::tuple<int64_t, int64_t, int64_t, bool>;

  struct Primitive {
    dnnl::matmul::primitive_desc chosen;
    dnnl::matmul matmul;
  };

  void AddPrimitive(const TileKind& kind) {
    const auto [rows, columns, depth, accumulates] = kind;
    const auto describe = [](const StridedSlice& array, const Dims& dims, Type type) {
      return dnnl::memory::desc(dims, type, Dims{RowStride(array), ColumnStride(array)});
    };
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    dnnl::post_ops after;
    if (accumulates) after.append_sum();
    attributes.set_post_ops(after);
    const dnnl::matmul::primitive_desc chosen({describe(step().a, {rows, depth}, Type::bf16),
                                               describe(step().b, {depth, columns}, Type::bf16),
                                               describe(step().out, {rows, columns}, Type::f32)},
                                              attributes, engine_);
    if (absl::StrContains(chosen.impl_info_str(), "ref")) {
      throw dnnl::error(dnnl_unimplemented, "only reference code");
    }
    primitives_.try_emplace(kind, Primitive{chosen, dnnl::matmul(chosen)});
  }

  bool Multiply(const Bindings& bindings, const Tile& tile) const override {
    const GemmStep& s = step();
    const auto in_tile = [&](const Slice& slice) {
      return Element<float>(bindings, {slice, s.out.strides}, tile.batch, tile.row, tile.column);
    };
    Epilogue epilogue = {.out = in_tile(s.out.slice), .stride = RowStride(s.out)};
    const auto finish = [&](const float* values) {
      HostVectorKernels().finish(values, epilogue.stride, tile.rows, tile.columns, epilogue);
    };
    if (s.addend && tile.begin == 0) finish(in_tile(*s.addend));
    const Primitive& primitive = primitives_.at(
        {tile.rows, tile.columns, tile.end - tile.begin, s.addend || tile.begin > 0});
    if (!Execute(primitive, Element<uint16_t>(bindings, s.a, tile.batch, tile.row, tile.begin),
                 Element<uint16_t>(bindings, s.b, tile.batch, tile.begin, tile.column),
                 epilogue.out)) {
      return false;
    }
    if (tile.end == s.k && (s.bias || s.activation != Activation::kNone)) {
      if (s.bias) epilogue.bias = bindings.At<float>(s.bias) + tile.column;
      epilogue.activation = s.activation;
      finish(epilogue.out);
    }
    return true;
  }

  bool Execute(const Primitive& primitive, uint16_t* left, uint16_t* right, float* out) const {
    const dnnl::matmul::primitive_desc& chosen = primitive.chosen;
    try {
      dnnl::stream stream(engine_);
      primitive.matmul.execute(
          stream, {{DNNL_ARG_SRC, dnnl::memory(chosen.src_desc(), engine_, left)},
                   {DNNL_ARG_WEIGHTS, dnnl::memory(chosen.weights_desc(), engine_, right)},
                   {DNNL_ARG_DST, dnnl::memory(chosen.dst_desc(), engine_, out)},
                   {DNNL_ARG_SCRATCHPAD, dnnl::memory(chosen.scratchpad_desc(), engine_)}});
      stream.wait();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::map<TileKind, Primitive> primitives_;
};

}  // namespace

std::vector<ElementType> NarrowProductTypes() {
  std::vector<ElementType> types;
  // Without VNNI, oneDNN adds pairs of products in 16 bits, which saturate.
  if (OneDnnUses(dnnl_cpu_isa_avx512_core_vnni) || OneDnnUses(dnnl_cpu_isa_avx2_vnni)) {
    types.push_back(ElementType::kS8);
  }
  if (OneDnnUses(dnnl_cpu_isa_avx512_core_bf16)) types.push_back(ElementType::kBF16);
  return types;
}

std::shared_ptr<Operation> PrepareNarrowProduct(const GemmStep& step, int threads) {
  // oneDNN's kernels keep byte offsets in 32 bits.
  const auto is_too_wide = [](const StridedSlice& array) {
    return std::max(array.strides.end()[-2], array.strides.back()) >
           INT32_MAX / (4 * kMostTileRows);
  };
  if (std::ranges::count(NarrowProductTypes(), step.input_type) == 0 ||
      ByteWidth(step.output_type) != 4 || step.alpha != 1 || is_too_wide(step.a) ||
      is_too_wide(step.b) || is_too_wide(step.out)) {
    return nullptr;
  }
  if (step.input_type == ElementType::kS8) return std::make_shared<Int8Product>(step, threads);
  try {
    return std::make_shared<Bf16Product>(step, threads);
  } catch (const dnnl::error&) {
    return nullptr;
  }
}

}  // namespace tensord::backends
