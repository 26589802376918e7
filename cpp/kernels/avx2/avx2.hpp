#pragma once

// GCC 12 warns about its own way of leaving an AVX-512 register undefined (its bug 105593).
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernels/kernels.hpp"

// The build targets the baseline CPU. Only functions with this mark may use newer instructions.
#define TF_AVX2_TARGETS "avx2,bmi,bmi2,f16c,lzcnt,pclmul,popcnt"
#define TF_AVX2 __attribute__((target(TF_AVX2_TARGETS)))

namespace tf::avx2 {

TF_AVX2 inline __m128i load128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
TF_AVX2 inline __m256i load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
TF_AVX2 inline void store128(void* to, __m128i value) { _mm_storeu_si128(static_cast<__m128i*>(to), value); }
TF_AVX2 inline void store256(void* to, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}

/// The processor's own prefetcher stops at each page, and mapped files are made of small pages.
TF_AVX2 inline void prefetch_ahead(const void* reading) {
  __builtin_prefetch(static_cast<const char*>(reading) + 2048);
}

void transpose(const Transposition& job);
TF_AVX2 CastLoss float_to_half(const std::byte* from, std::byte* to, std::size_t count);
TF_AVX2 CastLoss float_to_bfloat(const std::byte* from, std::byte* to, std::size_t count);
TF_AVX2 CastLoss half_to_float(const std::byte* from, std::byte* to, std::size_t count);
TF_AVX2 CastLoss bfloat_to_float(const std::byte* from, std::byte* to, std::size_t count);
TF_AVX2 CastLoss float_to_double(const std::byte* from, std::byte* to, std::size_t count);
TF_AVX2 CastLoss double_to_float(const std::byte* from, std::byte* to, std::size_t count);
TF_AVX2 std::uint32_t crc32(std::uint32_t state, Bytes bytes);
TF_AVX2 std::uint32_t crc32c(std::uint32_t state, Bytes bytes);
TF_AVX2 std::size_t scan(std::string_view text, char terminator, TextScan& state);
Parsed parse(std::string_view text, std::byte* to, std::size_t count);
TF_AVX2 char* print(const std::byte* from, std::size_t count, char* to);

}  // namespace tf::avx2
