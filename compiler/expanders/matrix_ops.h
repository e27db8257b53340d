// What the expansions of linear algebra share. They work on [batch, rows, columns].
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/expanders/arrays.h"

namespace tensord::compiler::expanders {

inline constexpr int64_t kBatch = 0;
inline constexpr int64_t kRows = 1;
inline constexpr int64_t kColumns = 2;

// Cuts a size into blocks of one width.
struct Blocking {
  Blocking(int64_t size, int64_t widest)
      : count(CeilDivide(size, widest)),
        width(CeilDivide(size, count)),
        padding(count * width - size) {}

  int64_t count;
  int64_t width;
  int64_t padding;
};

inline Expr AsMatrices(Expr x) { return Reshape(Widen(x), {-1, x.dim(-2), x.dim(-1)}); }
inline Op FromMatrices(Expr x, const Shape& like) {
  return Convert(Reshape(x, like.dims()), like.element_type()).op;
}
inline Expr Transposed(Expr x) { return Transpose(x, {kBatch, kColumns, kRows}); }
inline Expr Adjoint(Expr x) { return Conjugate(Transposed(x)); }
inline Expr IndexAlong(Expr x, int64_t axis) { return Iota(*x.b, kIndexType, x.dims(), axis); }
inline Expr OnDiagonal(Expr x) { return Equal(IndexAlong(x, kRows), IndexAlong(x, kColumns)); }

// These spread one value for each matrix, for each of its rows, or for each of its columns.
Expr PerMatrix(Expr values, Expr like);
Expr PerRow(Expr values, Expr like);
Expr PerColumn(Expr values, Expr like);

// The square of each element's magnitude, which is real.
Expr SquaredMagnitude(Expr x);
// For each matrix, the largest magnitude of a real or imaginary part. NaN if any is.
Expr LargestOf(Expr x);
// 1 for zero. Dividing by it is exact.
Expr PowerOfTwoNear(Expr magnitude);
// A divisor for each matrix that keeps its squares from overflowing.
inline Expr ScaleOf(Expr x) { return PowerOfTwoNear(LargestOf(x)); }
// [batch, the smaller size].
Expr DiagonalOf(Expr x);
// These treat the parts of a complex `x` alike. `factor` and `divisor` are real.
Expr Times(Expr x, Expr factor);
Expr Over(Expr x, Expr divisor);

// These solve a x = rhs, reading only that triangle of `a`.
Expr SolveUpper(Expr a, Expr rhs);
Expr SolveLower(Expr a, Expr rhs);
// As LAPACK's geqrf and orgqr. The first gives the packed factors and the taus.
Exprs QrOfTransposes(Expr a);
Expr ReflectorsOfTransposes(Expr packed, Expr taus);

// Of `length` elements for each matrix of `x`, which may have any batch axes.
Shape VectorsShape(Expr x, ElementType type, int64_t length);
// Gives them the call's own types and batch axes.
Op ResultsOfCall(Op call, Exprs results);
// For a call on empty matrices, whose results are empty too, or identity matrices.
Op IdentitiesFor(Builder& b, Op call);

// Fails the builder unless the custom call's operands start with a batch of float or complex
// matrices and are as many as `operands`.
bool CheckTakesMatrices(Builder& b, Op call, size_t operands);
// Fails the builder unless `actual` is `expected`.
bool CheckCallShape(Builder& b, Op call, const char* what, const Shape& expected,
                    const Shape& actual);
// The same for its results, of which a single one may stand without a tuple.
bool CheckCallResults(Builder& b, Op call, const std::vector<Shape>& expected);
// Which of the words its backend_config is. Fails the builder if none.
std::optional<size_t> CheckConfig(Builder& b, Op call, const std::vector<std::string>& words);
// Fails the builder, naming the custom call, and gives false.
bool RefuseCall(Builder& b, Op call, const std::string& reason);

}  // namespace tensord::compiler::expanders
