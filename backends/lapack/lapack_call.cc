#include "backends/lapack/lapack_call.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <type_traits>

#include "backends/lapack/openblas.h"
#include "backends/runtime/arithmetic.h"
#include "core/array/float_format.h"

namespace tensord::backends {
namespace {

// Fortran takes everything by address, and then the lengths of its texts: up to four, of one
// letter.
template <typename... Arguments>
void CallFortran(void* function, Arguments... arguments) {
  const auto address = []<typename T>(const T& argument) -> const void* {
    static_assert(std::is_pointer_v<T> || std::is_same_v<T, int32_t> || std::is_same_v<T, char>);
    if constexpr (std::is_pointer_v<T>) {
      return argument;
    } else {
      return &argument;
    }
  };
  using Function = void(decltype(address(arguments))..., size_t, size_t, size_t, size_t);
  reinterpret_cast<Function*>(function)(address(arguments)..., 1, 1, 1, 1);
}

std::string LapackName(const Routine& routine) {
  // For real and for complex numbers, in the order of Routine::Kind.
  constexpr const char* kNames[][2] = {{"potrf", "potrf"}, {"trsm", "trsm"},   {"getrf", "getrf"},
                                       {"geqrf", "geqrf"}, {"orgqr", "ungqr"}, {"syevd", "heevd"},
                                       {"gesdd", "gesdd"}, {"", ""},           {"", ""},
                                       {"geev", "geev"},   {"gees", "gees"},   {"gehrd", "gehrd"},
                                       {"sytrd", "hetrd"}, {"geqp3", "geqp3"}};
  const bool is_double = RealPartType(routine.type) == ElementType::kF64;
  const int complex = IsComplex(routine.type) ? 1 : 0;
  const std::string letter(1, (is_double ? "dz" : "sc")[complex]);
  // OpenBLAS's own LU needs more threads than two to be faster than LAPACK's recursive one.
  if (routine.kind == Routine::Kind::kLu && OpenBlasThreads() <= 2 &&
      std::min(routine.rows, routine.columns) >= 512) {
    return letter + "getrf2_";
  }
  return absl::StrCat(letter, kNames[static_cast<int>(routine.kind)][complex], "_");
}

void PermutationFromPivots(const int32_t* pivots, int32_t count, int32_t* rows, int32_t row_count) {
  std::iota(rows, rows + row_count, 0);
  for (int32_t i = 0; i < count; ++i) {
    std::swap(rows[i], rows[std::clamp(pivots[i] - 1, 0, row_count - 1)]);
  }
}

// For a real matrix, LAPACK gives the values' real and imaginary parts apart, and two conjugate
// vectors as the two parts of the first. `parts` has those arrays one after another.
template <typename Real>
void JoinEigenpairs(const std::byte* parts, int64_t n, const RoutineAddresses& arrays) {
  const auto* real = reinterpret_cast<const Real*>(parts);
  const Real* imaginary = real + n;
  auto* values = reinterpret_cast<std::complex<Real>*>(arrays[2]);
  for (int64_t j = 0; j < n; ++j) values[j] = {real[j], imaginary[j]};
  for (int64_t side = 0; side + 3 < std::ssize(arrays); ++side) {
    const Real* packed = imaginary + n + side * n * n;
    auto* vectors = reinterpret_cast<std::complex<Real>*>(arrays[3 + side]);
    for (int64_t j = 0; j < n; ++j) {
      const bool is_pair = imaginary[j] != 0 && j + 1 < n;
      for (int64_t at = j * n; at < (j + 1) * n; ++at) {
        vectors[at] = {packed[at], is_pair ? packed[at + n] : 0};
        if (is_pair) vectors[at + n] = std::conj(vectors[at]);
      }
      if (is_pair) ++j;
    }
  }
}

}  // namespace

std::vector<Routine::Kind> LapackRoutines() {
  using enum Routine::Kind;
  if (OpenBlas() == nullptr) return {};
  std::vector<Routine::Kind> kinds = RoutineKinds(kCholesky, kPivotedQr);
  std::erase_if(kinds, [](Routine::Kind kind) { return kind == kFft || kind == kRealFft; });
  return kinds;
}

absl::StatusOr<LapackCall> LapackCall::Prepare(const Routine& routine) {
  const std::string name = LapackName(routine);
  void* function = OpenBlas() == nullptr ? nullptr : OpenBlas()->Find(name.c_str());
  if (function == nullptr) return absl::FailedPreconditionError("no library here has " + name);
  StartOpenBlasThreads();
  LapackCall call(routine, function);
  if (routine.kind <= Routine::Kind::kLu) return call;  // These take no workspace.

  // No array is read, but some get a first element.
  std::array<std::complex<double>, 4> cells = {};
  auto* first = reinterpret_cast<std::byte*>(cells.data());
  call.ends_ = {sizeof(cells[0]), 2 * sizeof(cells[0]), 3 * sizeof(cells[0])};
  call.Call(RoutineAddresses(ArraysOf(routine).size(), first + call.ends_.integers), first, -1);
  const ElementType real = RealPartType(routine.type);
  // As a float, a length may have been rounded down.
  const double length = real == ElementType::kF64
                            ? cells[0].real()
                            : *reinterpret_cast<float*>(first) * (1 + 0x1p-22);
  if (!(length >= 1 && length < std::numeric_limits<int32_t>::max())) {
    return absl::InvalidArgumentError(name + " needs more workspace than it can count");
  }
  call.work_length_ = static_cast<int32_t>(std::ceil(length));
  const auto after = [](int64_t start, int64_t bytes) { return RoundUp(start + bytes, 64); };
  call.ends_.work = after(0, int64_t{call.work_length_} * ByteWidth(routine.type));
  call.ends_.reals = after(call.ends_.work, call.RealsNeeded() * ByteWidth(real));
  call.ends_.integers = after(call.ends_.reals, int64_t{call.integers_needed()} * 4);
  return call;
}

double LapackCall::nanoseconds() const {
  // Level 3 of BLAS does nearly all the work of the first few, and half of that of the others.
  const double rate = routine_.kind <= Routine::Kind::kReflectors ? 40 : 12;
  const double width = ByteWidth(RealPartType(routine_.type)) / 4.0;
  const double per_element = routine_.kind <= Routine::Kind::kReflectors ? 2 : 100;
  return 100 + per_element * static_cast<double>(routine_.rows * routine_.columns) +
         FlopsOfItem(routine_) * width / rate;
}

int64_t LapackCall::RealsNeeded() const {
  const auto [n, larger] = std::minmax(routine_.rows, routine_.columns);
  if (!IsComplex(routine_.type)) {
    return routine_.kind == Routine::Kind::kEig ? 2 * n + 2 * n * n : 2 * n;
  }
  if (routine_.kind == Routine::Kind::kEigh) return 1 + 5 * n + 2 * n * n;
  if (routine_.kind != Routine::Kind::kSvd) return 3 * larger;
  return routine_.count == 0 ? 7 * n : n * std::max(5 * n + 7, 2 * larger + 2 * n + 1);
}

int32_t LapackCall::integers_needed() const {
  return static_cast<int32_t>(3 + 8 * std::min(routine_.rows, routine_.columns));
}

void LapackCall::Run(const RoutineAddresses& arrays, std::byte* workspace) const {
  Call(arrays, workspace, work_length_);
}

void LapackCall::Call(const RoutineAddresses& arrays, std::byte* workspace,
                      int32_t work_length) const {
  using enum Routine::Kind;
  const Routine& r = routine_;
  const auto m = static_cast<int32_t>(r.rows);
  const auto n = static_cast<int32_t>(r.columns);
  const auto count = static_cast<int32_t>(r.count);
  std::byte* a = arrays[0];
  std::byte* info = arrays[r.kind == kReflectors || r.kind == kPivotedQr ? 2 : 1];
  std::byte* reals = workspace + ends_.work;
  std::byte* integers = workspace + ends_.reals;
  const auto call = [&](auto... arguments) { CallFortran(function_, arguments...); };
  const auto call_with_work = [&](auto... arguments) {
    call(arguments..., workspace, work_length, info);
  };
  const bool is_complex = IsComplex(r.type);
  switch (r.kind) {
    case kCholesky:
      return call('L', n, a, m, info);
    case kTriangularSolve: {
      const std::array<float, 2> narrow_one = {1, 0};
      const std::array<double, 2> wide_one = {1, 0};
      const void* one = narrow_one.data();
      if (RealPartType(r.type) == ElementType::kF64) one = wide_one.data();
      return call(r.left ? 'L' : 'R', r.lower ? 'L' : 'U', "NTC"[static_cast<int>(r.transpose)],
                  r.unit_diagonal ? 'U' : 'N', m, n, one, arrays[1], r.left ? m : n, a, m);
    }
    case kLu:
      call(m, n, a, m, arrays[2], info);
      return PermutationFromPivots(reinterpret_cast<int32_t*>(arrays[2]), std::min(m, n),
                                   reinterpret_cast<int32_t*>(arrays[3]), m);
    case kQr:
      return call_with_work(m, n, a, m, arrays[2]);
    case kReflectors:
      return call_with_work(m, n, count, a, m, arrays[1]);
    case kEigh:
      if (is_complex) {
        return call('V', 'L', n, a, m, arrays[2], workspace, work_length, reals,
                    static_cast<int32_t>(RealsNeeded()), integers, integers_needed(), info);
      }
      return call('V', 'L', n, a, m, arrays[2], workspace, work_length, integers, integers_needed(),
                  info);
    case kSvd: {
      const char vectors = count == 0 ? 'N' : count > std::min(m, n) ? 'A' : 'S';
      const auto svd = [&](auto... rest) {
        call(vectors, m, n, a, m, arrays[2], arrays[count == 0 ? 0 : 3], m,
             arrays[count == 0 ? 0 : 4], std::clamp(count, 1, n), workspace, work_length, rest...);
      };
      return is_complex ? svd(reals, integers, info) : svd(integers, info);
    }
    case kEig:
      return CallEig(arrays, workspace, work_length);
    case kSchur: {
      // The eigenvalues go to the workspace, and nothing is sorted.
      std::byte* beyond = reals + int64_t{n} * ByteWidth(r.type);
      const auto schur = [&](auto... rest) {
        call(r.right ? 'V' : 'N', 'N', static_cast<void*>(nullptr), n, a, m, integers, reals,
             rest..., integers, info);
      };
      return is_complex ? schur(arrays.back(), n, workspace, work_length, beyond)
                        : schur(beyond, arrays.back(), n, workspace, work_length);
    }
    case kHessenberg:
      return call_with_work(n, 1, n, a, m, arrays[2]);
    case kTridiagonal:
      return call_with_work(r.lower ? 'L' : 'U', n, a, m, arrays[2], arrays[3], arrays[4]);
    case kPivotedQr:
      if (is_complex)
        return call(m, n, a, m, arrays[1], arrays[3], workspace, work_length, reals, info);
      return call_with_work(m, n, a, m, arrays[1], arrays[3]);
    case kFft:
    case kRealFft:
      return;  // Prepare has refused them.
  }
}

void LapackCall::CallEig(const RoutineAddresses& arrays, std::byte* workspace,
                         int32_t work_length) const {
  const Routine& r = routine_;
  const auto n = static_cast<int32_t>(r.rows);
  std::byte* reals = workspace + ends_.work;
  const auto eig = [&](auto... rest) {
    CallFortran(function_, r.left ? 'V' : 'N', r.right ? 'V' : 'N', n, arrays[0], n, rest...,
                arrays[1]);
  };
  if (IsComplex(r.type)) {
    return eig(arrays[2], arrays[r.left ? 3 : 2], n, arrays.back(), n, workspace, work_length,
               reals);
  }
  const int64_t column = work_length < 0 ? 0 : int64_t{n} * ByteWidth(r.type);
  std::byte* left = reals + 2 * column;
  eig(reals, reals + column, left, n, left + (r.left ? n * column : 0), n, workspace, work_length);
  if (work_length < 0) return;
  r.type == ElementType::kF32 ? JoinEigenpairs<float>(reals, n, arrays)
                              : JoinEigenpairs<double>(reals, n, arrays);
}

}  // namespace tensord::backends
