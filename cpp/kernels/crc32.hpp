#pragma once

#include "base/bytes.hpp"

namespace tf {

/// What `bytes` contribute to the CRC-32 of a message in which `following` more bytes come after them.
/// The shares of all parts, combined with XOR in any order, are the CRC-32 of the whole.
std::uint32_t crc32_share(Bytes bytes, std::uint64_t following);

/// Polynomials over GF(2) modulo the CRC-32 polynomial, with the coefficient of x^0 in the top bit.
namespace gf2 {

inline constexpr std::uint32_t kOne = 0x80000000;

constexpr std::uint32_t times_x(std::uint32_t value) { return (value >> 1) ^ ((value & 1) * 0xEDB88320); }

constexpr std::uint32_t multiply(std::uint32_t a, std::uint32_t b) {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1, b = times_x(b)) product ^= (a >> 31) * b;
  return product;
}

constexpr std::uint32_t x_to_the(std::uint64_t power) {
  std::uint32_t result = kOne;
  for (std::uint32_t square = times_x(kOne); power != 0; power >>= 1, square = multiply(square, square)) {
    if ((power & 1) != 0) result = multiply(result, square);
  }
  return result;
}

}  // namespace gf2

namespace portable {
std::uint32_t crc32(std::uint32_t state, Bytes bytes);
}

}  // namespace tf
