// Factorisations and Fourier transforms, as LAPACK, cuSOLVER and FFT libraries take them. The
// compiler, the plan's verifier and the back ends share this one account of their arrays.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <span>
#include <vector>

#include "tensord/shape.h"

namespace tensord {

// Matrices have `rows` and `columns`, and are column-major. `info` is LAPACK's: zero for success.
// Pivots count from one. Each line lists the arrays: updated; read; written.
struct Routine {
  enum class Kind : uint8_t {
    kCholesky,         // a, of which the lower triangle counts; ; info
    kTriangularSolve,  // b; a;
    kLu,               // a; ; info, pivots, and the permutation, which counts from zero
    kQr,               // a; ; info, taus
    kReflectors,       // a; `count` taus; info
    kEigh,             // a, of which the lower triangle counts; ; info, values
    kSvd,              // a; ; info, values, and with `count` > 0 the left and right vectors
    kFft,              // ; x; y
    kRealFft,          // ; x; y. The inverse updates its x instead, and leaves it with anything.
    // A GPU leaves these to its host.
    kEig,          // a; ; info, values, and the vectors of the sides that are asked for
    kSchur,        // a; ; info, and with `right` the vectors
    kHessenberg,   // a; ; info, taus
    kTridiagonal,  // a; ; info, the diagonal, the one beside it, taus
    kPivotedQr,    // a, the columns' order; ; info, taus
  };
  enum class Transpose : uint8_t { kNone, kTranspose, kAdjoint };

  Kind kind = Kind::kCholesky;
  ElementType type = ElementType::kF32;  // For a Fourier transform, the complex one.
  int64_t batch = 0;
  int64_t rows = 1;
  int64_t columns = 1;
  // Of reflectors. Of an SVD, the most vectors on one side: none, or the smaller or the larger
  // size. Its right vectors are columns on a GPU, and their adjoint on a CPU.
  int64_t count = 0;
  Dims lengths;          // Of a Fourier transform, whose arrays are row-major.
  bool inverse = false;  // It is not scaled.
  bool lower = false;
  bool left = false;
  bool right = false;
  bool unit_diagonal = false;
  Transpose transpose = Transpose::kNone;

  bool operator==(const Routine&) const = default;
  bool is_fourier() const { return kind == Kind::kFft || kind == Kind::kRealFft; }
  bool needs_host() const { return kind >= Kind::kEig; }
};

// In the order of Routine::Kind.
inline constexpr const char* kRoutineNames[] = {
    "cholesky", "triangular_solve", "lu",  "qr",    "reflectors", "eigh",        "svd",
    "fft",      "real_fft",         "eig", "schur", "hessenberg", "tridiagonal", "pivoted_qr"};

// On a GPU, an SVD of matrices with no more rows and columns than this gives all vectors.
inline constexpr int64_t kMostBatchedSvdSize = 32;

// Those from `first` to `last`, both included.
std::vector<Routine::Kind> RoutineKinds(Routine::Kind first, Routine::Kind last);

struct RoutineArray {
  enum class Access : uint8_t { kUpdated, kRead, kWritten };

  Access access = Access::kRead;
  ElementType type = ElementType::kF32;
  Dims dims;  // Row-major, with the batch first.

  int64_t item_bytes() const;
  // In a program, where a complex number is two reals along a last axis.
  Shape AsReals() const;
};

// Fails if no library can take it: they count in 32 bits, and some sizes must agree.
absl::Status Validate(const Routine& routine);
// These two need a valid routine.
std::vector<RoutineArray> ArraysOf(const Routine& routine);
// A rough count, for one item of the batch.
double FlopsOfItem(const Routine& routine);

}  // namespace tensord
