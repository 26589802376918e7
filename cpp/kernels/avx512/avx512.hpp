// Decimal text, for processors that can permute and compress bytes: Ice Lake, Zen 4 and later.
// The other kernels wait for memory, so wider vectors would gain them nothing.

#pragma once

#include "kernels/avx2/decimal.hpp"

#define TF_AVX512 __attribute__((target(TF_AVX2_TARGETS ",avx512bw,avx512cd,avx512dq,avx512vl,avx512vbmi2")))

namespace tf::avx512 {

/// Four pieces of 16 bytes as one vector.
TF_AVX512 inline __m512i load_lanes(const void* a, const void* b, const void* c, const void* d) {
  const __m512i lower = _mm512_castsi256_si512(_mm256_set_m128i(avx2::load128(b), avx2::load128(a)));
  return _mm512_inserti32x4(_mm512_inserti32x4(lower, avx2::load128(c), 2), avx2::load128(d), 3);
}

Parsed parse(std::string_view text, std::byte* to, std::size_t count);
TF_AVX512 char* print(const std::byte* from, std::size_t count, char* to);

}  // namespace tf::avx512
