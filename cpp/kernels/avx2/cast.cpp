#include "kernels/cast.hpp"

#include "kernels/avx2/avx2.hpp"

namespace tf::avx2 {
namespace {

TF_AVX2 __m256i magnitudes(__m256i floats) { return floats & _mm256_set1_epi32(0x7FFFFFFF); }

/// Lanes whose magnitude is in [low, high).
TF_AVX2 __m256i within(__m256i magnitude, int low, int high) {
  return _mm256_andnot_si256(_mm256_cmpgt_epi32(_mm256_set1_epi32(low), magnitude),
                             _mm256_cmpgt_epi32(_mm256_set1_epi32(high), magnitude));
}

TF_AVX2 unsigned count_lanes(__m256i mask) {
  return std::popcount<unsigned>(_mm256_movemask_ps(_mm256_castsi256_ps(mask)));
}

/// Counts the float32 values that become zero (up to `largest_lost`) or infinite (from `first_too_large`).
TF_AVX2 CastLoss count_loss(__m256i floats, int largest_lost, int first_too_large) {
  const __m256i magnitude = magnitudes(floats);
  return {.overflowed = count_lanes(within(magnitude, first_too_large, Float32::kInfinity)),
          .zeroed = count_lanes(within(magnitude, 1, largest_lost + 1))};
}

/// Casts eight values a step with `Step`, and the rest with the reference.
template <class From, class To, CastLoss (*Step)(const std::byte*, std::byte*)>
TF_AVX2 CastLoss cast(const std::byte* from, std::byte* to, std::size_t count) {
  CastLoss loss;
  for (; count >= 8;
       count -= 8, from += 8 * sizeof(typename From::Bits), to += 8 * sizeof(typename To::Bits)) {
    prefetch_ahead(from);
    loss += Step(from, to);
  }
  return loss += portable::cast<From, To>(from, to, count);
}

TF_AVX2 CastLoss narrow_to_half(const std::byte* from, std::byte* to) {
  const __m256i floats = load256(from);
  store128(to, _mm256_cvtps_ph(_mm256_castsi256_ps(floats), _MM_FROUND_TO_NEAREST_INT));
  return count_loss(floats, 0x33000000, 0x477FF000);  // 2^-25 and 65520
}

TF_AVX2 CastLoss narrow_to_bfloat(const std::byte* from, std::byte* to) {
  const __m256i floats = load256(from);
  const __m256i magnitude = magnitudes(floats);
  const __m256i special =
      within(magnitude, 1, 0x8001) | _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(0x7F7F7FFF));
  if (_mm256_testz_si256(special, special) == 0) return portable::cast<Float32, BFloat16>(from, to, 8);
  const __m256i odd = _mm256_srli_epi32(floats, 16) & _mm256_set1_epi32(1);
  const __m256i top =
      _mm256_srli_epi32(_mm256_add_epi32(floats, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF))), 16);
  store128(to, _mm_packus_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256(top, 1)));
  return {};
}

TF_AVX2 CastLoss widen_half(const std::byte* from, std::byte* to) {
  store256(to, _mm256_castps_si256(_mm256_cvtph_ps(load128(from))));
  return {};
}

TF_AVX2 CastLoss widen_bfloat(const std::byte* from, std::byte* to) {
  store256(to, _mm256_slli_epi32(_mm256_cvtepu16_epi32(load128(from)), 16));
  return {};
}

// The processor may be set to flush denormals (PyTorch has a switch), so those go to the reference.
TF_AVX2 CastLoss widen_float(const std::byte* from, std::byte* to) {
  if (count_lanes(within(magnitudes(load256(from)), 1, Float32::kUnit)) != 0) {
    return portable::cast<Float32, Float64>(from, to, 8);
  }
  store256(to, _mm256_castpd_si256(_mm256_cvtps_pd(_mm_castsi128_ps(load128(from)))));
  store256(to + 32, _mm256_castpd_si256(_mm256_cvtps_pd(_mm_castsi128_ps(load128(from + 16)))));
  return {};
}

TF_AVX2 CastLoss narrow_double(const std::byte* from, std::byte* to) {
  const __m256i floats =
      _mm256_castps_si256(_mm256_set_m128(_mm256_cvtpd_ps(_mm256_castsi256_pd(load256(from + 32))),
                                          _mm256_cvtpd_ps(_mm256_castsi256_pd(load256(from)))));
  if (count_lanes(within(magnitudes(floats), Float32::kUnit, Float32::kInfinity)) != 8) {
    return portable::cast<Float64, Float32>(from, to, 8);
  }
  store256(to, floats);
  return {};
}

}  // namespace

TF_AVX2 CastLoss float_to_half(const std::byte* from, std::byte* to, std::size_t count) {
  return cast<Float32, Float16, narrow_to_half>(from, to, count);
}
TF_AVX2 CastLoss float_to_bfloat(const std::byte* from, std::byte* to, std::size_t count) {
  return cast<Float32, BFloat16, narrow_to_bfloat>(from, to, count);
}
TF_AVX2 CastLoss half_to_float(const std::byte* from, std::byte* to, std::size_t count) {
  return cast<Float16, Float32, widen_half>(from, to, count);
}
TF_AVX2 CastLoss bfloat_to_float(const std::byte* from, std::byte* to, std::size_t count) {
  return cast<BFloat16, Float32, widen_bfloat>(from, to, count);
}
TF_AVX2 CastLoss float_to_double(const std::byte* from, std::byte* to, std::size_t count) {
  return cast<Float32, Float64, widen_float>(from, to, count);
}
TF_AVX2 CastLoss double_to_float(const std::byte* from, std::byte* to, std::size_t count) {
  return cast<Float64, Float32, narrow_double>(from, to, count);
}

}  // namespace tf::avx2
