// float32 to its shortest decimal, by the method of avx2/print.cpp, which also takes the unusual values.
//
// Every spelling fits in 16 bytes. So four values are spelled in one vector, with zero bytes for the
// characters that they do not need, and one instruction then closes the gaps.

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "kernels/avx512/avx512.hpp"
#include "kernels/decimal.hpp"

namespace tf::avx512 {
namespace {

constexpr std::size_t kBatch = 256;
constexpr int kPowerBias = 40;

template <std::size_t Count>
constexpr std::array<double, Count> powers_of_ten(int lowest, int step) {
  std::array<double, Count> powers = {};
  for (std::size_t i = 0; i < Count; ++i)
    powers[i] = static_cast<double>(avx2::power_of_ten(lowest + static_cast<int>(i) * step));
  return powers;
}

// Any scale is the product of one of each, and these are small enough to be looked up in registers.
constexpr auto kCoarseScale = powers_of_ten<16>(-kPowerBias, 8);
constexpr auto kFineScale = powers_of_ten<8>(0, 1);

/// What stands at each place of a value's text: the index of a digit with one of these marks, or a character.
using Template = std::array<std::uint8_t, 16>;
constexpr std::uint8_t kWholeDigit = 0x30;   // shown even if it is a trailing zero
constexpr std::uint8_t kPointBefore = 0x40;  // a point, if that digit is shown
constexpr std::uint8_t kCharacter = 0x80;

constexpr Template template_for(int power, bool negative) {
  const bool plain = power >= kLowestPlainPower && power <= kHighestPlainPower;
  const int whole_digits = plain ? power + 1 : 1;
  Template places = {};
  places.fill(kCharacter);
  std::size_t at = 0;
  const auto add = [&](int place) { places[at++] = static_cast<std::uint8_t>(place); };
  if (negative) add(kCharacter | '-');
  for (int i = 0; whole_digits <= 0 && i < 2 - whole_digits; ++i) add(kCharacter | (i == 1 ? '.' : '0'));
  for (int digit = 0; digit < 9; ++digit) {
    const int index = digit == 0 ? 8 : digit - 1;
    if (digit == whole_digits && digit > 0) add(kPointBefore | index);
    add(digit == 0 || digit < whole_digits ? kWholeDigit | index : index);
  }
  if (const int size = std::max(power, -power); !plain) {
    for (const int character : {+'e', power < 0 ? +'-' : +'+', '0' + size / 10, '0' + size % 10})
      add(kCharacter | character);
  }
  add(kCharacter | ' ');
  return places;
}

constexpr auto kTemplates = [] {
  std::array<Template, 4 * std::size_t{kPowerBias}> templates = {};
  for (int i = 0; i < 4 * kPowerBias; ++i) templates[i] = template_for(i / 2 - kPowerBias, i % 2 != 0);
  return templates;
}();

/// Eight values on their way to text. Each step below fills in some more.
struct Group {
  __m512d value;   // scaled, so that the gap between floats is from 1 to 10
  __m512d reach;   // half of that gap
  __m512i digits;  // nine as a number, then the last eight in ever smaller parts, and then as characters
  __m512i firsts;  // the first of the nine
  __m512i lower_text, upper_text;
  // The power of ten of the last digit, and then an index into kTemplates.
  std::array<std::int32_t, 8> spelling;
  __mmask8 nonzero;
  __mmask8 unusual;
};

TF_AVX512 void scale_values(const std::byte* from, Group& group) {
  const __m256i bits = avx2::load256(from) & _mm256_set1_epi32(0x7FFFFFFF);
  const __m256i exponent = _mm256_sub_epi32(_mm256_srli_epi32(bits, 23), _mm256_set1_epi32(150));
  const __m256i gap = _mm256_srai_epi32(_mm256_mullo_epi32(exponent, _mm256_set1_epi32(avx2::kLog2)), 18);
  const __m512i index = _mm512_cvtepu32_epi64(_mm256_sub_epi32(_mm256_set1_epi32(kPowerBias), gap));
  const __m512d coarse = _mm512_permutex2var_pd(
      _mm512_loadu_pd(kCoarseScale.data()), _mm512_srli_epi64(index, 3), _mm512_loadu_pd(&kCoarseScale[8]));
  const __m512d scale = coarse * _mm512_permutexvar_pd(index, _mm512_loadu_pd(kFineScale.data()));
  const __m512d magnitude = _mm512_cvtps_pd(_mm256_castsi256_ps(bits));
  group.value = magnitude * scale;
  group.reach = _mm512_and_pd(magnitude, _mm512_set1_pd(__builtin_inf())) * 0x1p-24 * scale;
  avx2::store256(group.spelling.data(), gap);

  constexpr int kNanOrSubnormal = 0xA1;
  group.nonzero = _mm256_test_epi32_mask(bits, bits);
  group.unusual = _mm256_testn_epi32_mask(bits, _mm256_set1_epi32(0x7FFFFF)) |
                  _mm256_fpclass_ps_mask(_mm256_castsi256_ps(bits), kNanOrSubnormal);
}

TF_AVX512 __m512d rounded(__m512d x) { return _mm512_roundscale_pd(x, _MM_FROUND_NO_EXC); }
TF_AVX512 __mmask8 less(__m512d a, double b) { return _mm512_cmp_pd_mask(a, _mm512_set1_pd(b), _CMP_LT_OQ); }

TF_AVX512 void round_values(Group& group) {
  const __m512d tens = rounded(group.value * 0.1) * 10.0;
  const __m512d ones = rounded(group.value);
  const __m512d margin = _mm512_abs_pd(tens - group.value) - group.reach;
  const __mmask8 tens_will_do = less(margin, 0);
  const unsigned tied = ~(tens_will_do | less(_mm512_abs_pd(ones - group.value), 0.5 - 1e-6));
  group.unusual |= tied | less(_mm512_abs_pd(margin), 1e-6);
  group.value = _mm512_mask_blend_pd(tens_will_do, ones, tens);
}

/// Pads 7, 8 or 9 digits to 9, and chooses the spellings.
TF_AVX512 void pad_values(const std::byte* from, Group& group) {
  const __mmask8 seven = less(group.value, 1e7);
  const __mmask8 eight = less(group.value, 1e8);
  const __m512d padded = _mm512_mask_blend_pd(eight, group.value, group.value * 10.0);
  group.digits = _mm512_cvtpd_epi64(_mm512_mask_blend_pd(seven, padded, group.value * 100.0));

  const __m256i missing = _mm256_add_epi32(_mm256_movm_epi32(seven), _mm256_movm_epi32(eight));
  // Zero is spelled as 0.00000000.
  const __m256i power =
      _mm256_mask_add_epi32(_mm256_set1_epi32(-8), group.nonzero, avx2::load256(&group.spelling), missing);
  const __m256i biased = _mm256_add_epi32(power, _mm256_set1_epi32(kPowerBias + 8));
  avx2::store256(&group.spelling, _mm256_shldi_epi32(biased, avx2::load256(from), 1));
}

/// Splits nine digits into one, four and four. Each division multiplies with a reciprocal.
TF_AVX512 void split_in_fours(Group& group) {
  const __m512i nines = group.digits;
  const __m512i fives = _mm512_srli_epi64(_mm512_mul_epu32(nines, _mm512_set1_epi64(3518437209)), 45);
  group.firsts = _mm512_srli_epi64(_mm512_mul_epu32(nines, _mm512_set1_epi64(1441151881)), 57);
  const __m512i quotients = group.firsts | _mm512_slli_epi64(fives, 32);
  group.digits = _mm512_sub_epi32(fives | _mm512_slli_epi64(nines, 32),
                                  _mm512_mullo_epi32(quotients, _mm512_set1_epi32(10'000)));
}

TF_AVX512 void split_in_pairs(Group& group) {
  const __m512i hundreds = _mm512_srli_epi16(_mm512_mulhi_epu16(group.digits, _mm512_set1_epi16(5243)), 3);
  const __m512i rest = _mm512_sub_epi32(group.digits, _mm512_madd_epi16(hundreds, _mm512_set1_epi32(100)));
  group.digits = hundreds | _mm512_slli_epi32(rest, 16);
}

/// Makes characters, with zero bytes in place of trailing zeros.
TF_AVX512 void split_in_characters(Group& group) {
  const __m512i tens = _mm512_mulhi_epu16(group.digits, _mm512_set1_epi16(6554));
  const __m512i ones = _mm512_sub_epi16(group.digits, _mm512_maddubs_epi16(tens, _mm512_set1_epi16(10)));
  const __m512i digits = tens | _mm512_slli_epi16(ones, 8);
  group.digits = digits | _mm512_srlv_epi64(_mm512_set1_epi8('0'), _mm512_lzcnt_epi64(digits) & ~7);
}

/// The text of the four values of a group that begin at `first`.
TF_AVX512 __m512i spell_four(const Group& group, int first) {
  const __m512i order = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11) + first;
  const __m512i digits = _mm512_permutex2var_epi64(group.digits, order, group.firsts);
  const auto template_of = [&](int i) { return &kTemplates[group.spelling[first + i]]; };
  const __m512i places = load_lanes(template_of(0), template_of(1), template_of(2), template_of(3));
  __m512i text = _mm512_shuffle_epi8(digits, places) | (places & _mm512_set1_epi8(kWholeDigit));
  // A point sorts after a zero byte and before every digit.
  const __mmask64 points = _mm512_test_epi8_mask(places, _mm512_set1_epi8(kPointBefore));
  text = _mm512_mask_min_epu8(text, points, text, _mm512_set1_epi8('.'));
  return _mm512_mask_sub_epi8(text, _mm512_movepi8_mask(places), places, _mm512_set1_epi8('\x80'));
}

TF_AVX512 char* close_gaps(__m512i text, char* to) {
  const __mmask64 used = _mm512_test_epi8_mask(text, text);
  _mm512_storeu_si512(to, _mm512_mask_compress_epi8(text, used, text));
  return to + std::popcount<std::uint64_t>(used);
}

}  // namespace

TF_AVX512 char* print(const std::byte* from, std::size_t count, char* to) {
  // Many short loops, because a long chain of dependent steps would leave the processor waiting.
  std::array<Group, kBatch / 8> batch;
  while (count >= 8) {
    const std::span groups = std::span(batch).first(std::min(kBatch, count) / 8);
    for (std::size_t i = 0; i < groups.size(); ++i) scale_values(from + 32 * i, groups[i]);
    for (Group& group : groups) round_values(group);
    for (std::size_t i = 0; i < groups.size(); ++i) pad_values(from + 32 * i, groups[i]);
    for (Group& group : groups) split_in_fours(group);
    for (Group& group : groups) split_in_pairs(group);
    for (Group& group : groups) split_in_characters(group);
    for (Group& group : groups) {
      group.lower_text = spell_four(group, 0);
      group.upper_text = spell_four(group, 4);
    }
    for (const Group& group : groups) {
      avx2::prefetch_ahead(from);
      to = (group.unusual & group.nonzero) != 0
               ? avx2::print(from, 8, to)
               : close_gaps(group.upper_text, close_gaps(group.lower_text, to));
      from += 32;
      count -= 8;
    }
  }
  return portable::print<float>(from, count, to);
}

}  // namespace tf::avx512
