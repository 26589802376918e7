#include "kernels/crc32.hpp"

#include "kernels/avx2/avx2.hpp"

namespace tf::avx2 {
namespace {

/// Carries 128 bits of the message `Distance` bits forward, where they are added to what stands there.
template <Polynomial Modulus, int Distance>
TF_AVX2 __m128i fold(__m128i bits, __m128i onto) {
  constexpr std::int64_t kLow = std::int64_t{gf2::x_to_the(Distance + 32, Modulus)} << 1;
  constexpr std::int64_t kHigh = std::int64_t{gf2::x_to_the(Distance - 32, Modulus)} << 1;
  const __m128i factors = _mm_set_epi64x(kHigh, kLow);
  return _mm_clmulepi64_si128(bits, factors, 0x00) ^ _mm_clmulepi64_si128(bits, factors, 0x11) ^ onto;
}

template <Polynomial Modulus>
TF_AVX2 std::uint32_t crc(std::uint32_t state, Bytes bytes) {
  constexpr std::size_t kLanes = 8;
  constexpr std::size_t kStep = 16 * kLanes;
  if (bytes.size() < kStep) return portable::crc<Modulus>(state, bytes);

  __m128i lanes[kLanes];
  for (std::size_t i = 0; i < kLanes; ++i) lanes[i] = load128(&bytes[16 * i]);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(state));
  for (bytes = bytes.subspan(kStep); bytes.size() >= kStep; bytes = bytes.subspan(kStep)) {
    prefetch_ahead(bytes.data());
    prefetch_ahead(bytes.data() + 64);
    for (std::size_t i = 0; i < kLanes; ++i)
      lanes[i] = fold<Modulus, 8 * kStep>(lanes[i], load128(&bytes[16 * i]));
  }
  for (std::size_t i = 1; i < kLanes; ++i) lanes[0] = fold<Modulus, 128>(lanes[0], lanes[i]);

  std::byte folded[16];
  store128(folded, lanes[0]);
  return portable::crc<Modulus>(portable::crc<Modulus>(0, folded), bytes);
}

}  // namespace

TF_AVX2 std::uint32_t crc32(std::uint32_t state, Bytes bytes) { return crc<Polynomial::crc32>(state, bytes); }
TF_AVX2 std::uint32_t crc32c(std::uint32_t state, Bytes bytes) {
  return crc<Polynomial::crc32c>(state, bytes);
}

}  // namespace tf::avx2
