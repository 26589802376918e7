#include "kernels/crc32.hpp"

#include <array>

#include "kernels/kernels.hpp"

namespace tf {
namespace {

// kTables[k][b] is the effect of byte b with k more bytes after it.
template <Polynomial Modulus>
constexpr auto kTables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> tables = {};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t value = byte;
    for (auto& table : tables) {
      // NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the substituted template argument for one
      for (int bit = 0; bit < 8; ++bit) value = gf2::times_x(value, Modulus);
      table[byte] = value;
    }
  }
  return tables;
}();

}  // namespace

template <Polynomial Modulus>
std::uint32_t portable::crc(std::uint32_t state, Bytes bytes) {
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    const std::uint64_t word = load<std::uint64_t>(bytes.data()) ^ state;
    state = 0;
    for (int i = 0; i < 8; ++i) state ^= kTables<Modulus>[7 - i][(word >> (8 * i)) & 0xFF];
  }
  for (const std::byte byte : bytes)
    state = (state >> 8) ^ kTables<Modulus>[0][(state ^ static_cast<unsigned>(byte)) & 0xFF];
  return state;
}

template std::uint32_t portable::crc<Polynomial::crc32>(std::uint32_t, Bytes);
template std::uint32_t portable::crc<Polynomial::crc32c>(std::uint32_t, Bytes);

std::uint32_t crc32_share(Bytes bytes, std::uint64_t following, Polynomial polynomial) {
  const auto advance = polynomial == Polynomial::crc32 ? kernels().crc32 : kernels().crc32c;
  const std::uint32_t crc = ~advance(~std::uint32_t{0}, bytes);
  return gf2::multiply(gf2::x_to_the(8 * following, polynomial), crc, polynomial);
}

}  // namespace tf
