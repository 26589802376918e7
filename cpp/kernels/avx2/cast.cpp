#include "kernels/cast.hpp"

#include "kernels/avx2/avx2.hpp"

namespace tf::avx2 {
namespace {

// As the bits of a float32: the largest value that rounds to zero, and the least that rounds to infinity.
constexpr int kLargestLostByHalf = 0x33000000;  // 2^-25
constexpr int kTooLargeForHalf = 0x477FF000;    // 65520
constexpr int kLargestLostByBfloat = 0x8000;
constexpr int kTooLargeForBfloat = 0x7F7F8000;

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
  return count_loss(floats, kLargestLostByHalf, kTooLargeForHalf);
}

TF_AVX2 __m256i rounded_top_halves(__m256i floats) {
  const __m256i odd = _mm256_srli_epi32(floats, 16) & _mm256_set1_epi32(1);
  return _mm256_srli_epi32(_mm256_add_epi32(floats, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF))), 16);
}

TF_AVX2 CastLoss narrow_to_bfloat(const std::byte* from, std::byte* to) {
  const __m256i floats = load256(from);
  const __m256i magnitude = magnitudes(floats);
  const __m256i special = within(magnitude, 1, kLargestLostByBfloat + 1) |
                          _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(kTooLargeForBfloat - 1));
  if (_mm256_testz_si256(special, special) == 0) return portable::cast<Float32, BFloat16>(from, to, 8);
  const __m256i top = rounded_top_halves(floats);
  store128(to, _mm_packus_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256(top, 1)));
  return {};
}

constexpr std::size_t kRun = 128;

/// Whether a run of float32 values has a NaN, or any that are not zero and outside (`largest_lost`,
/// `too_large`).
TF_AVX2 bool has_unusual(const std::byte* from, int largest_lost, int too_large) {
  const __m256i ones = _mm256_set1_epi32(-1);
  __m256i least = ones;  // of the magnitudes minus 1, where a zero counts as the largest
  __m256i most = _mm256_setzero_si256();
  for (std::size_t at = 0; at < 4 * kRun; at += 32) {
    const __m256i magnitude = magnitudes(load256(from + at));
    least = _mm256_min_epu32(least, _mm256_add_epi32(magnitude, ones));
    most = _mm256_max_epu32(most, magnitude);
  }
  const __m256i unusual =
      within(least, 0, largest_lost) | _mm256_cmpgt_epi32(most, _mm256_set1_epi32(too_large - 1));
  return _mm256_testz_si256(unusual, unusual) == 0;
}

/// Right for any value but a NaN, which gives a NaN, an infinity or a zero.
template <class To>
TF_AVX2 __m256i narrow_sixteen(__m256i first, __m256i second) {
  if constexpr (std::is_same_v<To, BFloat16>) {
    const __m256i packed = _mm256_packus_epi32(rounded_top_halves(first), rounded_top_halves(second));
    return _mm256_permute4x64_epi64(packed, 0xD8);
  } else {
    return _mm256_set_m128i(_mm256_cvtps_ph(_mm256_castsi256_ps(second), _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(_mm256_castsi256_ps(first), _MM_FROUND_TO_NEAREST_INT));
  }
}

/// Narrows a run of float32 values at a time. Only a result that is zero or not finite can be a loss, so only
/// then is the run looked at again, and if need be done again with `Careful`.
template <class To, int LargestLost, int TooLarge, CastLoss (*Careful)(const std::byte*, std::byte*)>
TF_AVX2 CastLoss narrow_in_runs(const std::byte* from, std::byte* to, std::size_t count) {
  const __m256i largest_finite = _mm256_set1_epi16(static_cast<std::int16_t>(To::kInfinity - 2));
  CastLoss loss;
  for (; count >= kRun; count -= kRun, from += 4 * kRun, to += 2 * kRun) {
    __m256i most = largest_finite;  // of the magnitudes minus 1, where a zero wraps to the largest
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kRun; i += 16) {
      prefetch_ahead(from + 4 * i);
      const __m256i narrow = narrow_sixteen<To>(load256(from + 4 * i), load256(from + 4 * i + 32));
      store256(to + 2 * i, narrow);
      most =
          _mm256_max_epu16(most, _mm256_add_epi16(narrow, _mm256_set1_epi16(-1)) & _mm256_set1_epi16(0x7FFF));
    }
    const __m256i suspect = most ^ largest_finite;
    if (_mm256_testz_si256(suspect, suspect) == 0 && has_unusual(from, LargestLost, TooLarge)) {
      loss += cast<Float32, To, Careful>(from, to, kRun);
    }
  }
  return loss += cast<Float32, To, Careful>(from, to, count);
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
  return narrow_in_runs<Float16, kLargestLostByHalf, kTooLargeForHalf, narrow_to_half>(from, to, count);
}
TF_AVX2 CastLoss float_to_bfloat(const std::byte* from, std::byte* to, std::size_t count) {
  return narrow_in_runs<BFloat16, kLargestLostByBfloat, kTooLargeForBfloat, narrow_to_bfloat>(from, to,
                                                                                              count);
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
