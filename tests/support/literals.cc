#include "tests/support/literals.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <iterator>
#include <limits>

#include "core/array/float_format.h"
#include "hlo/import/text/values.h"
#include "hlo/ir/scalar.h"

namespace tensord {
namespace {

using hlo::Scalar;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Scalar> RowMajorElements(const Literal& literal) {
  const Shape& shape = literal.shape();
  const Literal row_major = *literal.WithLayout(Layout::RowMajor(shape.rank()));
  const std::byte* const bytes = row_major.bytes().data();
  std::vector<Scalar> elements(shape.element_count());
  for (int64_t i = 0; Scalar & element : elements)
    element = Scalar::Load(shape.element_type(), bytes, i++);
  return elements;
}

uint64_t ModerateBits(ElementType type, std::mt19937_64& random) {
  if (type == ElementType::kPred) return random() % 2;
  if (IsInteger(type)) return IsSignedInteger(type) ? random() % 17 - 8 : random() % 9;
  const double fraction = std::ldexp(static_cast<double>(random() >> 11), -53);
  return EncodeFloat(type,
                     type == ElementType::kF8E8M0FNU ? 0.5 + 1.5 * fraction : 2 * fraction - 1);
}

uint64_t EdgeCaseBits(ElementType type, std::mt19937_64& random) {
  if (type == ElementType::kPred) return random() % 2;
  if (random() % 2 == 0) return random();
  const uint64_t top = uint64_t{1} << (BitWidth(type) - 1);
  if (IsInteger(type)) {
    const uint64_t edges[] = {
        0, 1, 2, ~uint64_t{0}, top, top - 1, static_cast<uint64_t>(BitWidth(type))};
    return edges[random() % std::size(edges)];
  }
  const double edges[] = {0, 0.5, 1, 2, kInfinity, std::numeric_limits<double>::quiet_NaN()};
  const double edge = edges[random() % std::size(edges)];
  return EncodeFloat(type, random() % 2 == 0 ? edge : -edge);
}

// Infinite where no tolerance could excuse the difference.
double PartError(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(actual) || std::isnan(expected))
    return std::isnan(actual) == std::isnan(expected) ? 0 : kInfinity;
  if (actual != expected) return std::abs(actual - expected);
  return tolerance == Tolerance::kExact && std::signbit(actual) != std::signbit(expected)
             ? kInfinity
             : 0;
}

double ElementError(const Scalar& actual, const Scalar& expected, Tolerance tolerance) {
  if (actual.bits() == expected.bits() && actual.imag_bits() == expected.imag_bits()) return 0;
  const std::complex<double> a = actual.complex();
  const std::complex<double> b = expected.complex();
  if (!IsFloat(RealPartType(actual.type()))) return std::max(std::abs(a - b), 1.0);
  return std::max(PartError(a.real(), b.real(), tolerance),
                  PartError(a.imag(), b.imag(), tolerance));
}

double FiniteMagnitude(const Scalar& value) {
  const std::complex<double> z = value.complex();
  const double magnitude =
      std::hypot(std::isfinite(z.real()) ? z.real() : 0, std::isfinite(z.imag()) ? z.imag() : 0);
  return std::min(magnitude, std::numeric_limits<double>::max());
}

std::string IndexText(const Dims& dims, int64_t offset) {
  Dims index(dims.size());
  for (int64_t axis = std::ssize(dims) - 1; axis >= 0; offset /= dims[axis--])
    index[axis] = offset % dims[axis];
  return absl::StrJoin(index, ",");
}

}  // namespace

Literal ParseLiteral(std::string_view text) {
  hlo::Scanner in(text);
  // The shape's text stands apart, or "s32[1] {0}" would have a layout and no elements.
  const std::string_view shape_text = in.RawValue();
  hlo::Scanner shape_in(shape_text);
  const Shape shape = hlo::ReadShape(shape_in, {});
  if (!shape.is_array()) in.Fail(text.data(), "expected an array's shape");
  const Literal literal = in.ok() ? hlo::ReadLiteral(in, shape) : Literal();
  if (in.bytes_left() > 0) in.FailExpecting("the end of the literal");
  if (in.ok()) return *literal.WithLayout(shape.layout());
  ADD_FAILURE() << in.status() << " in " << text;
  return {};
}

void PrintTo(const Literal& literal, std::ostream* out) {
  constexpr size_t kShown = 32;
  const std::vector<Scalar> elements = RowMajorElements(literal);
  *out << literal.shape().ToString() << " {";
  for (size_t i = 0; i < std::min(elements.size(), kShown); ++i) {
    *out << (i == 0 ? "" : ", ") << elements[i].ToString();
  }
  *out << (elements.size() > kShown ? ", ...}" : "}");
}

Literal RandomLiteral(const Shape& shape, std::mt19937_64& random, Values values) {
  Result<Literal> literal = Literal::Uninitialized(shape);
  if (!literal.ok()) {
    ADD_FAILURE() << literal.status().ToString();
    return {};
  }
  const ElementType part = RealPartType(shape.element_type());
  const auto draw = values == Values::kModerate ? ModerateBits : EdgeCaseBits;
  const std::span<std::byte> bytes = literal->mutable_bytes();
  for (int64_t i = 0, count = std::ssize(bytes) / ByteWidth(part); i < count; ++i) {
    Scalar::FromBits(part, draw(part, random)).Store(bytes.data(), i);
  }
  return *std::move(literal);
}

double RelativeTolerance(ElementType type) {
  switch (RealPartType(type)) {
    case ElementType::kBF16:
      return 0x1p-6;
    case ElementType::kF16:
      return 0x1p-8;
    case ElementType::kF32:
      return 1e-5;
    case ElementType::kF64:
      return 1e-12;
    default:
      return 0;
  }
}

testing::AssertionResult LiteralsMatch(const Literal& actual, const Literal& expected,
                                       Tolerance tolerance, double slack) {
  const Shape& shape = expected.shape();
  if (!EqualIgnoringLayout(actual.shape(), shape)) {
    return testing::AssertionFailure()
           << "expected " << shape.ToString() << ", got " << actual.shape().ToString();
  }
  if (actual == expected) return testing::AssertionSuccess();
  const std::vector<Scalar> got = RowMajorElements(actual);
  const std::vector<Scalar> want = RowMajorElements(expected);
  const double relative = RelativeTolerance(shape.element_type());
  const double smallest_normal =
      relative == 0 || tolerance == Tolerance::kExact
          ? 0
          : std::ldexp(1.0, 1 - FormatOf(RealPartType(shape.element_type())).bias);
  double largest = 0;
  for (const Scalar& element : want) largest = std::max(largest, FiniteMagnitude(element));

  int64_t wrong = 0;
  double worst_excess = 0;
  std::string worst;
  for (size_t i = 0; i < want.size(); ++i) {
    const double error = ElementError(got[i], want[i], tolerance);
    if (error == 0) continue;
    const double magnitude = FiniteMagnitude(want[i]);
    double allowed =
        magnitude < smallest_normal || tolerance >= Tolerance::kClose ? smallest_normal : 0;
    if (tolerance >= Tolerance::kClose) {
      allowed = std::max(allowed,
                         relative * slack * (tolerance == Tolerance::kSum ? largest : magnitude));
    }
    if (error <= allowed) continue;
    ++wrong;
    if (error - allowed <= worst_excess) continue;
    worst_excess = error - allowed;
    worst = absl::StrFormat("[%s]: expected %s, got %s, an error of %g where %g is allowed",
                            IndexText(shape.dims(), i), want[i].ToString(), got[i].ToString(),
                            error, allowed);
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong << " of the " << want.size() << " elements of "
                                     << shape.ToString() << " differ; the worst is at " << worst;
}

testing::AssertionResult LiteralsMatch(const std::vector<Literal>& actual,
                                       const std::vector<Literal>& expected, Tolerance tolerance,
                                       double slack) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure()
           << "expected " << expected.size() << " results, got " << actual.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const testing::AssertionResult result = LiteralsMatch(actual[i], expected[i], tolerance, slack);
    if (!result) return testing::AssertionFailure() << "result " << i << ": " << result.message();
  }
  return testing::AssertionSuccess();
}

}  // namespace tensord
