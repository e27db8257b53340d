#include "client/host/element_text.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/array/float_format.h"

namespace tensord::host {
namespace {

// A finite number in decimal. `whole` has the sign, and `exponent` is empty or such as "+08".
struct Decimal {
  std::string whole;
  std::string fraction;
  std::string exponent;
};

// One of f16, f32 and f64, whose digits and limits the elements are shown with.
ElementType ShownFloatType(ElementType type) {
  type = RealPartType(type);
  return type == ElementType::kF16 || type == ElementType::kF64 ? type : ElementType::kF32;
}

// From this magnitude on, the notation is scientific.
double ScientificFrom(ElementType shown, double for_f64) {
  if (shown == ElementType::kF64) return for_f64;
  return shown == ElementType::kF32 ? 1e6 : 1e3;
}

double RoundedTo(ElementType type, double value) {
  return DecodeFloat(type, EncodeFloat(type, value));
}

std::string DigitsText(double value, int digits, bool scientific) {
  return scientific ? absl::StrFormat("%#.*e", digits, value)
                    : absl::StrFormat("%#.*f", digits, value);
}

Decimal SplitDecimal(const std::string& text) {
  const size_t point = text.find('.');
  const size_t letter = std::min(text.find('e'), text.size());
  return {text.substr(0, point), text.substr(point + 1, letter - point - 1),
          text.substr(std::min(letter + 1, text.size()))};
}

// With the fewest digits after the point that tell `value` from its neighbours, or else `most`.
Decimal ShortestDecimal(double value, ElementType type, int most, bool scientific) {
  std::string text;
  for (int digits = 0; digits <= most; ++digits) {
    text = DigitsText(value, digits, scientific);
    double read = 0;
    if (absl::SimpleAtod(text, &read) && RoundedTo(type, read) == value) break;
  }
  Decimal decimal = SplitDecimal(text);
  decimal.fraction.erase(decimal.fraction.find_last_not_of('0') + 1);
  return decimal;
}

std::string NonFiniteText(double value) {
  if (std::isnan(value)) return "nan";
  return value < 0 ? "-inf" : "inf";
}

std::string WithPlus(std::string text) { return text.starts_with('-') ? text : "+" + text; }

std::string AlignedRight(const std::string& text, size_t width) {
  return std::string(width - std::min(width, text.size()), ' ') + text;
}

bool NeedsScientific(const std::vector<double>& values, ElementType type, bool suppress_small) {
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    smallest = std::min(smallest, std::abs(value));
    largest = std::max(largest, std::abs(value));
  }
  if (largest >= ScientificFrom(type, 1e8)) return true;
  return !suppress_small &&
         (smallest < RoundedTo(type, 1e-4) || RoundedTo(type, largest / smallest) > 1000);
}

// Lines numbers up on their points.
class FloatColumn {
 public:
  FloatColumn(const std::vector<double>& values, ElementType type, const PrintOptions& options,
              bool with_plus)
      : type_(type),
        precision_(std::clamp(options.precision, 0, 100)),
        scientific_(NeedsScientific(values, type, options.suppress_small)),
        with_plus_(with_plus) {
    size_t longest_word = 0;
    for (const double value : values) {
      if (!std::isfinite(value)) {
        longest_word = std::max(longest_word, Signed(NonFiniteText(value)).size());
        continue;
      }
      const Decimal decimal = ShortestDecimal(value, type_, precision_, scientific_);
      whole_ = std::max(whole_, Signed(decimal.whole).size());
      fraction_ = std::max(fraction_, decimal.fraction.size());
      exponent_ = std::max(exponent_, decimal.exponent.size());
    }
    width_ = std::max(whole_ + 1 + fraction_ + (scientific_ ? 1 + exponent_ : 0), longest_word);
  }

  std::string Text(double value) const {
    return AlignedRight(Signed(std::isfinite(value) ? FiniteText(value) : NonFiniteText(value)),
                        width_);
  }

 private:
  std::string Signed(const std::string& text) const { return with_plus_ ? WithPlus(text) : text; }

  std::string FiniteText(double value) const {
    if (scientific_) {
      Decimal decimal = SplitDecimal(DigitsText(value, static_cast<int>(fraction_), true));
      decimal.exponent.insert(1, exponent_ - std::min(exponent_, decimal.exponent.size()), '0');
      return absl::StrCat(decimal.whole, ".", decimal.fraction, "e", decimal.exponent);
    }
    Decimal decimal = ShortestDecimal(value, type_, precision_, false);
    decimal.fraction.resize(fraction_, ' ');
    return absl::StrCat(decimal.whole, ".", decimal.fraction);
  }

  ElementType type_;
  int precision_;
  bool scientific_;
  bool with_plus_;
  size_t whole_ = 0;
  size_t fraction_ = 0;
  size_t exponent_ = 0;
  size_t width_ = 0;
};

std::vector<std::string> FloatTexts(const std::vector<hlo::Scalar>& elements,
                                    const PrintOptions& options, bool imaginary) {
  std::vector<double> values;
  for (const hlo::Scalar& element : elements) {
    values.push_back(imaginary ? element.complex().imag() : element.real());
  }
  const FloatColumn column(values, ShownFloatType(elements[0].type()), options, imaginary);
  std::vector<std::string> texts;
  for (const double value : values) {
    std::string& text = texts.emplace_back(column.Text(value));
    if (imaginary) text.insert(text.find_last_not_of(' ') + 1, "j");
  }
  return texts;
}

// `whole_suffix` follows a whole number.
std::string LoneFloatText(double value, ElementType type, const char* whole_suffix) {
  if (!std::isfinite(value)) return NonFiniteText(value);
  const double magnitude = std::abs(value);
  const bool scientific =
      value != 0 && (magnitude < 1e-4 || magnitude >= ScientificFrom(type, 1e16));
  const Decimal decimal = ShortestDecimal(value, type, 30, scientific);
  const std::string digits =
      decimal.whole + (decimal.fraction.empty() ? "" : ".") + decimal.fraction;
  if (scientific) return absl::StrCat(digits, "e", decimal.exponent);
  return decimal.fraction.empty() ? digits + whole_suffix : digits;
}

}  // namespace

std::vector<std::string> AlignedTexts(const std::vector<hlo::Scalar>& elements,
                                      const PrintOptions& options) {
  if (elements.empty()) return {};
  const ElementType type = elements[0].type();
  if (IsFloat(type)) return FloatTexts(elements, options, /*imaginary=*/false);
  if (IsComplex(type)) {
    std::vector<std::string> texts = FloatTexts(elements, options, /*imaginary=*/false);
    const std::vector<std::string> imaginary = FloatTexts(elements, options, /*imaginary=*/true);
    for (size_t i = 0; i < texts.size(); ++i) texts[i] += imaginary[i];
    return texts;
  }
  std::vector<std::string> texts;
  size_t width = type == ElementType::kPred ? std::string_view("False").size() : 0;
  for (const hlo::Scalar& element : elements) {
    width = std::max(width, texts.emplace_back(LoneText(element)).size());
  }
  for (std::string& text : texts) text = AlignedRight(text, width);
  return texts;
}

std::string LoneText(const hlo::Scalar& element) {
  if (element.type() == ElementType::kPred) return element.bits() != 0 ? "True" : "False";
  if (IsInteger(element.type())) return element.ToString();
  const ElementType type = ShownFloatType(element.type());
  const double real = element.real();
  if (IsFloat(element.type())) return LoneFloatText(real, type, ".0");
  std::string imaginary = LoneFloatText(element.complex().imag(), type, "") + "j";
  if (real == 0 && !std::signbit(real)) return imaginary;
  return absl::StrCat("(", LoneFloatText(real, type, ""), WithPlus(imaginary), ")");
}

}  // namespace tensord::host
