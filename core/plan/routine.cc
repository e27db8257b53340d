#include "core/plan/routine.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/array/float_format.h"

namespace tensord {
namespace {

using RoutineKind = Routine::Kind;

constexpr double kMostCounted = std::numeric_limits<int32_t>::max();

double PointsOf(const Routine& routine) {
  double points = 1;
  for (const int64_t length : routine.lengths) points *= static_cast<double>(length);
  return points;
}

bool SizesAgree(const Routine& r) {
  if (r.is_fourier()) {
    return IsComplex(r.type) && !r.lengths.empty() && r.lengths.size() <= 3 &&
           std::ranges::min(r.lengths) >= 1;
  }
  const auto [smaller, larger] = std::minmax(r.rows, r.columns);
  switch (r.kind) {
    case RoutineKind::kReflectors:
      return r.rows >= r.columns && r.columns >= r.count && r.count >= 1;
    case RoutineKind::kSvd:
      return r.count == 0 || r.count == smaller || r.count == larger;
    case RoutineKind::kTriangularSolve:
    case RoutineKind::kLu:
    case RoutineKind::kQr:
    case RoutineKind::kPivotedQr:
      return true;
    default:
      return r.rows == r.columns;
  }
}

// Of the largest array or workspace that one call needs.
double ElementsOfCall(const Routine& r) {
  if (r.is_fourier()) return PointsOf(r);
  const auto rows = static_cast<double>(r.rows);
  const auto columns = static_cast<double>(r.columns);
  if (r.kind == RoutineKind::kEigh) return 3 * rows * columns;
  if (r.kind == RoutineKind::kSvd) {
    return 6 * std::max(rows * columns, std::pow(static_cast<double>(r.count), 2));
  }
  if (r.kind != RoutineKind::kTriangularSolve) return std::max(rows, 256.0) * columns;
  return std::max(rows * columns, std::pow(r.left ? rows : columns, 2));
}

}  // namespace

std::vector<RoutineKind> RoutineKinds(RoutineKind first, RoutineKind last) {
  std::vector<RoutineKind> kinds;
  for (int i = static_cast<int>(first); i <= static_cast<int>(last); ++i) {
    kinds.push_back(static_cast<RoutineKind>(i));
  }
  return kinds;
}

int64_t RoutineArray::item_bytes() const {
  return Shape(type, {dims.begin() + 1, dims.end()}).byte_size();
}

Shape RoutineArray::AsReals() const {
  Dims all = dims;
  if (IsComplex(type)) all.push_back(2);
  return {RealPartType(type), all};
}

absl::Status Validate(const Routine& r) {
  using enum ElementType;
  if (r.kind > RoutineKind::kPivotedQr || r.transpose > Routine::Transpose::kAdjoint ||
      (r.type != kF32 && r.type != kF64 && r.type != kC64 && r.type != kC128) ||
      std::min({r.batch, r.rows, r.columns}) < 1 || !SizesAgree(r)) {
    return absl::InvalidArgumentError("no library has a routine of that kind, type and sizes");
  }
  const auto batch = static_cast<double>(r.batch);
  if (batch > kMostCounted || ElementsOfCall(r) > kMostCounted ||
      batch * ElementsOfCall(r) > 0x1p56) {
    return absl::InvalidArgumentError(absl::StrCat(
        kRoutineNames[static_cast<int>(r.kind)], ": its sizes are more than a library can count"));
  }
  return absl::OkStatus();
}

std::vector<RoutineArray> ArraysOf(const Routine& r) {
  using enum RoutineArray::Access;
  using enum Routine::Kind;
  constexpr ElementType kInteger = ElementType::kS32;
  const ElementType real = RealPartType(r.type);
  const ElementType complex = real == ElementType::kF32 ? ElementType::kC64 : ElementType::kC128;
  const int64_t smaller = std::min(r.rows, r.columns);
  std::vector<RoutineArray> arrays;
  const auto add = [&](RoutineArray::Access access, ElementType type, Dims dims) {
    dims.insert(dims.begin(), r.batch);
    arrays.push_back({access, type, dims});
  };
  if (r.is_fourier()) {
    Dims half = r.lengths;
    half.back() = half.back() / 2 + 1;
    const bool from_reals = r.kind == kRealFft && !r.inverse;
    const bool to_reals = r.kind == kRealFft && r.inverse;
    add(to_reals ? kUpdated : kRead, from_reals ? real : complex, to_reals ? half : r.lengths);
    add(kWritten, to_reals ? real : complex, from_reals ? half : r.lengths);
    return arrays;
  }
  add(kUpdated, r.type, {r.columns, r.rows});
  if (r.kind == kTriangularSolve) {
    add(kRead, r.type, Dims(2, r.left ? r.rows : r.columns));
    return arrays;
  }
  if (r.kind == kPivotedQr) add(kUpdated, kInteger, {r.columns});
  if (r.kind == kReflectors) add(kRead, r.type, {r.count});
  add(kWritten, kInteger, {});
  const int64_t beside = std::max<int64_t>(smaller - 1, 1);  // No array is empty.
  switch (r.kind) {
    case kLu:
      add(kWritten, kInteger, {smaller});
      add(kWritten, kInteger, {r.rows});
      break;
    case kQr:
    case kPivotedQr:
      add(kWritten, r.type, {smaller});
      break;
    case kEigh:
    case kSvd:
      add(kWritten, real, {smaller});
      if (r.kind == kEigh || r.count == 0) break;
      for (const int64_t size : {r.rows, r.columns}) {
        add(kWritten, r.type, {std::min(size, r.count), size});
      }
      break;
    case kEig:
      add(kWritten, complex, {smaller});
      for (const bool is_wanted : {r.left, r.right}) {
        if (is_wanted) add(kWritten, complex, {smaller, smaller});
      }
      break;
    case kSchur:
      if (r.right) add(kWritten, r.type, {smaller, smaller});
      break;
    case kTridiagonal:
      add(kWritten, real, {smaller});
      add(kWritten, real, {beside});
      [[fallthrough]];
    case kHessenberg:
      add(kWritten, r.type, {beside});
      break;
    default:
      break;
  }
  return arrays;
}

double FlopsOfItem(const Routine& r) {
  if (r.is_fourier()) {
    return (r.kind == RoutineKind::kFft ? 5 : 2.5) * PointsOf(r) * std::log2(2 * PointsOf(r));
  }
  // For each of rows x columns x depth, in the order of Routine::Kind.
  constexpr double kFactors[] = {1.0 / 3, 1, 2.0 / 3, 2, 2, 6, 16, 0, 0, 25, 25, 3, 1.5, 2};
  int64_t depth = std::min(r.rows, r.columns);
  if (r.kind == RoutineKind::kTriangularSolve) depth = r.left ? r.rows : r.columns;
  if (r.kind == RoutineKind::kSvd) depth += r.count / 4;
  return kFactors[static_cast<int>(r.kind)] * (IsComplex(r.type) ? 4 : 1) *
         static_cast<double>(r.rows * r.columns) * static_cast<double>(depth);
}

}  // namespace tensord
