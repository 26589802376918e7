// The two steps of avx2/parse.cpp that nearly all words go through, eight words at a time.

#include <array>
#include <bit>

#include "kernels/avx512/avx512.hpp"

namespace tf::avx512 {
namespace {

constexpr auto kPositions = [] {
  std::array<std::uint8_t, 64> positions = {};
  for (std::size_t i = 0; i < positions.size(); ++i) positions[i] = static_cast<std::uint8_t>(i);
  return positions;
}();

TF_AVX512 __m512i each_lane(std::int64_t low, std::int64_t high) {
  return _mm512_set4_epi64(high, low, high, low);
}

// Each separator but '\v' has a low nibble of its own, which that shares with ';'.
TF_AVX512 std::uint64_t separators(__m512i bytes) {
  const __m512i by_nibble = each_lane(' ', 0x0D0C3B0A0900);
  return _mm512_cmpeq_epi8_mask(bytes, _mm512_shuffle_epi8(by_nibble, bytes));
}

TF_AVX512 std::size_t find_starts(const char* text, std::size_t size, std::uint16_t* starts) {
  const __m512i positions = _mm512_loadu_si512(kPositions.data());
  __m512i base = _mm512_setzero_si512();
  std::uint64_t in_word = 0;
  std::size_t count = 0;
  for (std::size_t at = 0; at < size; at += 64, base = _mm512_add_epi16(base, _mm512_set1_epi16(64))) {
    avx2::prefetch_ahead(text + at);
    const __m512i bytes = _mm512_loadu_si512(text + at);
    const std::uint64_t inside = ~(separators(bytes) | _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8('\v')));
    const std::uint64_t begun = inside & ~(inside << 1 | in_word);
    in_word = inside >> 63;
    // Compressing over a register that is ready: zeroing would wait for the last result on Zen.
    const __m256i found = _mm512_castsi512_si256(_mm512_mask_compress_epi8(positions, begun, positions));
    _mm512_storeu_si512(starts + count, _mm512_add_epi16(_mm512_cvtepu8_epi16(found), base));
    count += std::popcount(begun);
  }
  return count;
}

struct PlainWords {
  __m512i fours;    // each word's digits, left-aligned, as four numbers below 10,000
  int well_formed;  // how many are one digit, a point, digits and a separator
};

[[gnu::always_inline]] TF_AVX512 inline PlainWords split_plain(__m512i words) {
  const __m512i firsts = _mm512_shuffle_epi8(words, _mm512_setzero_si512());
  // The point changes places with the digit before it, and then counts as a leading zero.
  const __m512i order = _mm512_mask_blend_epi8(_mm512_cmpeq_epi8_mask(firsts, _mm512_set1_epi8('-')),
                                               each_lane(0x0706050403020001, 0x0F0E0D0C0B0A0908),
                                               each_lane(0x0807060504030102, 0x000F0E0D0C0B0A09));
  const __m512i text = _mm512_shuffle_epi8(words, order);
  const __m512i values = _mm512_sub_epi8(text, each_lane(0x303030303030302E, 0x3030303030303030));
  const std::uint64_t others =
      _mm512_cmpgt_epu8_mask(values, each_lane(0x0909090909090900, 0x0909090909090909));
  // Subtracting 1 from each word's 16 bits sets those before its first non-digit. A word that has none
  // spoils the next one, but is not well formed itself.
  const std::uint64_t lowered = others - 0x0001000100010001;
  const __m512i digits = _mm512_maskz_mov_epi8(lowered & ~others, values);
  const __m512i pairs = _mm512_maddubs_epi16(digits, _mm512_set1_epi16(0x010A));
  return {_mm512_madd_epi16(pairs, _mm512_set1_epi32(0x00010064)),
          std::popcount(others & ~lowered & separators(text) & 0xFFFCFFFCFFFCFFFC)};
}

/// Eight plain words: their digits as four 16-bit numbers each, and their signs.
struct Digits {
  __m512i fours;
  __mmask8 positive;
};

TF_AVX512 bool split_eight(const char* text, const std::uint16_t* starts, Digits& digits) {
  const __m512i even = load_lanes(text + starts[0], text + starts[2], text + starts[4], text + starts[6]);
  const __m512i odd = load_lanes(text + starts[1], text + starts[3], text + starts[5], text + starts[7]);
  const PlainWords a = split_plain(even), b = split_plain(odd);
  digits.fours = _mm512_packus_epi32(a.fours, b.fours);
  // Of a digit and a minus sign, only the digit has this bit.
  digits.positive = _mm512_test_epi64_mask(_mm512_unpacklo_epi64(even, odd), _mm512_set1_epi64(0x10));
  return a.well_formed + b.well_formed == 8;
}

TF_AVX512 bool round_eight(const Digits& digits, std::byte* to) {
  const __m512i eights = _mm512_madd_epi16(digits.fours, _mm512_set1_epi32(0x12710));
  const __m512i integers =
      _mm512_mul_epu32(eights, _mm512_set1_epi64(100'000'000)) + _mm512_srli_epi64(eights, 32);
  const __m512d values = _mm512_cvtepi64_pd(integers) *
                         _mm512_mask_blend_pd(digits.positive, _mm512_set1_pd(-1e-14), _mm512_set1_pd(1e-14));
  avx2::store256(to, _mm256_castps_si256(_mm512_cvtpd_ps(values)));
  const __m512i low_bits = _mm512_castpd_si512(values) + avx2::kMidpointOffset;
  return _mm512_testn_epi64_mask(low_bits, _mm512_set1_epi64(avx2::kMidpointBits)) == 0;
}

TF_AVX512 std::size_t parse_plain_words(const char* text, const std::uint16_t* starts, std::size_t count,
                                        std::byte* to) {
  // Two loops, because one long chain of dependent steps would leave the processor waiting.
  std::array<Digits, avx2::kTextBlock / 16> groups;
  std::size_t split = 0, rounded = 0;
  while (split < count / 8 && split_eight(text, starts + 8 * split, groups[split])) ++split;
  while (rounded < split && round_eight(groups[rounded], to + 32 * rounded)) ++rounded;
  return 8 * rounded;
}

}  // namespace

Parsed parse(std::string_view text, std::byte* to, std::size_t count) {
  return avx2::parse_with({.find_words = find_starts, .parse_plain = parse_plain_words}, text, to, count);
}

}  // namespace tf::avx512
