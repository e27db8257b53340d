// The numbers that stand for VHLO's types in an artifact.
#pragma once

#include <cstdint>

#include "tensord/element_type.h"

namespace tensord::hlo::stablehlo {

struct CodedType {
  uint64_t code;
  ElementType type;
};

inline constexpr CodedType kVhloElementTypes[] = {
    {0, ElementType::kPred},
    {2, ElementType::kBF16},
    {3, ElementType::kF16},
    {4, ElementType::kF32},
    {5, ElementType::kF64},
    {6, ElementType::kF8E4M3FN},
    {7, ElementType::kF8E5M2},
    {9, ElementType::kS64},
    {10, ElementType::kS4},
    {11, ElementType::kS8},
    {12, ElementType::kS16},
    {13, ElementType::kS32},
    {14, ElementType::kS64},
    {15, ElementType::kU4},
    {16, ElementType::kU8},
    {17, ElementType::kU16},
    {18, ElementType::kU32},
    {19, ElementType::kU64},
    {27, ElementType::kF8E4M3FNUZ},
    {28, ElementType::kF8E5M2FNUZ},
    {29, ElementType::kF8E4M3B11FNUZ},
    {31, ElementType::kS2},
    {32, ElementType::kU2},
    {35, ElementType::kF8E4M3},
    {36, ElementType::kF8E3M4},
    {37, ElementType::kF4E2M1FN},
    {40, ElementType::kF8E8M0FNU},
};

inline constexpr uint64_t kVhloComplex = 1;
inline constexpr uint64_t kVhloFunction = 8;
inline constexpr uint64_t kVhloTensor = 20;
inline constexpr uint64_t kVhloEncodedTensor = 21;
inline constexpr uint64_t kVhloToken = 22;
inline constexpr uint64_t kVhloTuple = 23;
inline constexpr uint64_t kVhloNone = 33;
inline constexpr uint64_t kVhloTf32 = 34;
inline constexpr int64_t kDynamicSize = INT64_MIN;

}  // namespace tensord::hlo::stablehlo
