// What the AVX-512 kernels for decimal text share with these.

#pragma once

#include "kernels/avx2/avx2.hpp"

namespace tf::avx2 {

constexpr long double power_of_ten(int exponent) {
  long double power = 1;
  for (int i = 0; i < exponent || i < -exponent; ++i) power *= 10;
  return exponent < 0 ? 1 / power : power;
}

/// The common logarithm of 2, times 2^18.
inline constexpr int kLog2 = 78913;

// A parsed double is off by less than 100 units in the last place, and a float32 midpoint has 1 << 28 in the
// low 29 bits. So a double is too close to one if, with this offset added, it has none of these bits.
inline constexpr std::int64_t kMidpointOffset = (1 << 28) + 128;
inline constexpr std::int64_t kMidpointBits = 0x1FFFFF00;

inline constexpr std::size_t kTextBlock = 2048;  // bytes whose words are found at once

/// The steps of the parser that nearly all words go through.
struct FastSteps {
  /// Stores where each word begins, and returns their number. It may write 32 entries more.
  std::size_t (*find_words)(const char* text, std::size_t size, std::uint16_t* starts);
  /// Parses words for as long as they are written like -0.0123. Both counts are multiples of four.
  std::size_t (*parse_plain)(const char* text, const std::uint16_t* starts, std::size_t count, std::byte* to);
};

TF_AVX2 Parsed parse_with(FastSteps steps, std::string_view text, std::byte* to, std::size_t count);

}  // namespace tf::avx2
