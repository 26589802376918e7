#pragma once

#include "base/bytes.hpp"

namespace tf {

/// The polynomials of zip's CRC-32 and of TensorFlow's CRC-32C, with the coefficient of x^0 in the top bit.
enum class Polynomial : std::uint32_t { crc32 = 0xEDB88320, crc32c = 0x82F63B78 };

/// What `bytes` contribute to the CRC of a message in which `following` more bytes come after them.
/// The shares of all parts, combined with XOR in any order, are the CRC of the whole.
std::uint32_t crc32_share(Bytes bytes, std::uint64_t following, Polynomial polynomial = Polynomial::crc32);

/// Polynomials over GF(2), modulo `modulus` and in the same bit order.
namespace gf2 {

inline constexpr std::uint32_t kOne = 0x80000000;

constexpr std::uint32_t times_x(std::uint32_t value, Polynomial modulus) {
  return (value >> 1) ^ ((value & 1) * static_cast<std::uint32_t>(modulus));
}

constexpr std::uint32_t multiply(std::uint32_t a, std::uint32_t b, Polynomial modulus) {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1, b = times_x(b, modulus)) product ^= (a >> 31) * b;
  return product;
}

constexpr std::uint32_t x_to_the(std::uint64_t power, Polynomial modulus) {
  std::uint32_t result = kOne;
  for (std::uint32_t square = kOne >> 1; power != 0;
       power >>= 1, square = multiply(square, square, modulus)) {
    if ((power & 1) != 0) result = multiply(result, square, modulus);
  }
  return result;
}

}  // namespace gf2

namespace portable {
template <Polynomial Modulus>
std::uint32_t crc(std::uint32_t state, Bytes bytes);
}

}  // namespace tf
