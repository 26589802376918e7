#pragma once

#include <string_view>
#include <vector>

#include "base/bytes.hpp"

namespace tf {

/// Values that a narrowing cast could not keep.
struct CastLoss {
  std::uint64_t overflowed = 0;  // finite before, infinite after
  std::uint64_t zeroed = 0;      // non-zero before, zero after

  CastLoss& operator+=(const CastLoss& other) {
    overflowed += other.overflowed;
    zeroed += other.zeroed;
    return *this;
  }
};

/// `rows` x `columns` elements to be written as `columns` x `rows`. Strides are in bytes, between rows.
struct Transposition {
  const std::byte* from;
  std::ptrdiff_t from_stride;
  std::byte* to;
  std::ptrdiff_t to_stride;
  std::ptrdiff_t rows;
  std::ptrdiff_t columns;
  std::ptrdiff_t item_size;
};

/// The running state of a pass that counts the numbers in a text.
struct TextScan {
  std::uint64_t words = 0;
  bool in_word = false;
  std::vector<std::uint64_t> row_ends;  // the value of `words` at each newline or ';'
};

struct Parsed {
  std::size_t count;   // numbers stored
  std::size_t length;  // where the word that stopped it begins, if count is short
};

/// Room that a printer needs for each value, and beyond the last.
inline constexpr std::size_t kPrintedFloat = 16;
inline constexpr std::size_t kPrintedDouble = 25;
inline constexpr std::size_t kPrintSlack = 32;

/// The hot loops. Every implementation gives the same bytes as the portable one.
struct Kernels {
  using Cast = CastLoss (*)(const std::byte* from, std::byte* to, std::size_t count);

  std::string_view name;
  void (*transpose)(const Transposition&);
  Cast float_to_half, float_to_bfloat, half_to_float, bfloat_to_float, float_to_double, double_to_float;
  /// Advance a CRC-32 or CRC-32C register; neither end is inverted.
  std::uint32_t (*crc32)(std::uint32_t state, Bytes);
  std::uint32_t (*crc32c)(std::uint32_t state, Bytes);
  /// Counts words up to `terminator`, and returns its position or the size of the text.
  std::size_t (*scan)(std::string_view text, char terminator, TextScan&);
  /// Parses `count` words as correctly rounded float32, and stops early at one that is no number.
  Parsed (*parse)(std::string_view text, std::byte* to, std::size_t count);
  /// Prints float32 values with the fewest digits that read back the same, each followed by a space.
  char* (*print)(const std::byte* from, std::size_t count, char* to);
};

const Kernels& portable_kernels();
/// Null on a build or a CPU without AVX2.
const Kernels* avx2_kernels();
/// Null on a build or a CPU without AVX-512 VBMI2.
const Kernels* avx512_kernels();
/// All that this CPU runs, the best first and the portable ones last.
std::vector<const Kernels*> supported_kernels();
/// The best that this CPU runs, or the ones that TENSORFERRY_SIMD names.
const Kernels& kernels();

}  // namespace tf
