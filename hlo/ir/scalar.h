// One element of any type.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tensord/element_type.h"

namespace tensord::hlo {

// Keeps the element's own bits, so that copying it changes nothing, not even a NaN's payload.
class Scalar {
 public:
  Scalar() = default;
  // Ignores the bits beyond the type's width. A complex type takes the bits of each part.
  static Scalar FromBits(ElementType type, uint64_t bits, uint64_t imag_bits = 0);
  // Element `index` of a dense array.
  static Scalar Load(ElementType type, const std::byte* array, int64_t index = 0);
  void Store(std::byte* array, int64_t index = 0) const;

  // These convert as the op `convert` does: integers wrap, floats round to nearest even, a float
  // saturates to an integer with NaN as 0, and a real type drops the imaginary part.
  static Scalar FromInteger(ElementType type, int64_t value);
  static Scalar FromReal(ElementType type, double value);
  static Scalar FromComplex(ElementType type, std::complex<double> value);
  Scalar ConvertTo(ElementType type) const;

  ElementType type() const { return type_; }
  uint64_t bits() const { return bits_; }
  uint64_t imag_bits() const { return imag_bits_; }
  // Of pred and the integers. A u64 past the largest s64 comes out negative.
  int64_t integer() const;
  double real() const;
  std::complex<double> complex() const;

  // As in HLO text, with enough digits to be read back exactly.
  std::string ToString() const;

 private:
  ElementType type_ = ElementType::kPred;
  uint64_t bits_ = 0;
  uint64_t imag_bits_ = 0;
};

}  // namespace tensord::hlo
