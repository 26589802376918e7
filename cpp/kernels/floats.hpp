#pragma once

// Conversions among the binary floating-point formats, in integer arithmetic alone. They are the
// reference for the SIMD kernels and the very code that the GPU runs, so all three agree on every bit.

#include <cstdint>

#ifdef __CUDACC__
#define TF_HOST_DEVICE __host__ __device__
#else
#define TF_HOST_DEVICE
#endif

namespace tf {

template <class Word, int ExponentBits>
struct FloatFormat {
  using Bits = Word;
  static constexpr int kFraction = 8 * sizeof(Word) - 1 - ExponentBits;
  static constexpr int kBias = (1 << (ExponentBits - 1)) - 1;
  static constexpr std::uint64_t kSign = std::uint64_t{1} << (8 * sizeof(Word) - 1);
  static constexpr std::uint64_t kUnit = std::uint64_t{1} << kFraction;  // the implicit leading bit
  static constexpr std::uint64_t kInfinity = kSign - kUnit;

  TF_HOST_DEVICE static constexpr std::uint64_t magnitude(Word bits) { return bits & (kSign - 1); }
};

using Float16 = FloatFormat<std::uint16_t, 5>;
using BFloat16 = FloatFormat<std::uint16_t, 8>;
using Float32 = FloatFormat<std::uint32_t, 8>;
using Float64 = FloatFormat<std::uint64_t, 11>;

/// value / 2^shift, rounded to nearest even. A negative shift multiplies.
TF_HOST_DEVICE constexpr std::uint64_t shift_rounded(std::uint64_t value, int shift) {
  if (shift <= 0) return value << -shift;
  if (shift >= 64) return 0;
  return (value + (std::uint64_t{1} << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

template <class From, class To>
TF_HOST_DEVICE constexpr std::uint64_t convert_magnitude(std::uint64_t magnitude) {
  constexpr int kDropped = From::kFraction - To::kFraction;
  // bfloat16 is the top half of a float32, whatever it holds: widening it leaves even a NaN alone.
  if constexpr (From::kBias == To::kBias && kDropped < 0) return magnitude << -kDropped;

  std::uint64_t fraction = magnitude & (From::kUnit - 1);
  if (magnitude > From::kInfinity) {  // A NaN keeps the top of its payload and becomes quiet.
    if constexpr (kDropped > 0) fraction &= ~((std::uint64_t{1} << kDropped) - 1);
    return To::kInfinity | (To::kUnit >> 1) | shift_rounded(fraction, kDropped);
  }
  if (magnitude == From::kInfinity) return To::kInfinity;
  if (magnitude == 0) return 0;

  int exponent = static_cast<int>(magnitude >> From::kFraction);
  if (exponent == 0) {
    for (exponent = 1; fraction < From::kUnit; fraction <<= 1) --exponent;
  }
  fraction |= From::kUnit;
  exponent += To::kBias - From::kBias;
  if (exponent < 1) return shift_rounded(fraction, kDropped + 1 - exponent);
  // The leading bit adds the missing 1 to the exponent, and so does a carry out of the rounding.
  const std::uint64_t result =
      static_cast<std::uint64_t>(exponent - 1) * To::kUnit + shift_rounded(fraction, kDropped);
  return result < To::kInfinity ? result : To::kInfinity;
}

template <class From, class To>
TF_HOST_DEVICE constexpr typename To::Bits convert(typename From::Bits bits) {
  const std::uint64_t sign = (bits & From::kSign) != 0 ? To::kSign : 0;
  return static_cast<typename To::Bits>(sign | convert_magnitude<From, To>(From::magnitude(bits)));
}

template <class From, class To>
TF_HOST_DEVICE constexpr bool overflowed(typename From::Bits before, typename To::Bits after) {
  return To::magnitude(after) == To::kInfinity && From::magnitude(before) != From::kInfinity;
}

template <class From, class To>
TF_HOST_DEVICE constexpr bool zeroed(typename From::Bits before, typename To::Bits after) {
  return To::magnitude(after) == 0 && From::magnitude(before) != 0;
}

}  // namespace tf
