// float32 to its shortest decimal.
//
// Scale the value by a power of ten until the gap between floats is from 1 to 10. The interval that
// rounds to the value then holds at most one multiple of ten, which is the shortest form if it is
// there; otherwise the nearest integer is. Doubles do this with an error near 1e-8, so values within
// 1e-6 of a decision go to the reference, as do those with an uneven interval or no normal exponent.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>

#include "kernels/avx2/decimal.hpp"
#include "kernels/decimal.hpp"

namespace tf::avx2 {
namespace {

constexpr std::size_t kBatch = 256;

// The gap between floats with biased exponent e is 2^(e - 150), and this is the floor of its logarithm.
constexpr int gap_power(int e) { return ((e - 150) * kLog2) >> 18; }

// kGapScale[e] is 10^-gap_power(e).
constexpr auto kGapScale = [] {
  std::array<double, 256> scales = {};
  for (int e = 0; e < 256; ++e) scales[e] = static_cast<double>(power_of_ten(-gap_power(e)));
  return scales;
}();

/// One value's characters, and what says how to arrange them.
struct Digits {
  std::array<char, 8> rest;  // digits 2 to 9
  char first;
  std::array<char, 3> others;  // '0', '.' and '-'
  std::int32_t spelling;       // an index into kSpellings; negative for the reference
};

/// How to spell a value, given its sign and the power of ten of its first digit.
struct alignas(32) Spelling {
  std::array<std::uint8_t, 16> shuffle;
  std::array<char, 6> suffix;  // the exponent, if any, and the space
  std::uint8_t suffix_length;
  std::array<std::uint8_t, 9> length;  // by how many of `rest` come before its trailing zeros
};

constexpr int kPowerBias = 40;

constexpr Spelling spelling_for(int power, bool negative) {
  constexpr std::uint8_t kFirst = 8, kZero = 9, kPoint = 10, kMinus = 11;
  const bool plain = power >= kLowestPlainPower && power <= kHighestPlainPower;
  const int whole_digits = plain ? power + 1 : 1;
  const int start = negative ? 1 : 0;
  Spelling spelling = {.shuffle = {kMinus}, .suffix = {' '}, .suffix_length = 1, .length = {}};
  int at = start;
  for (int i = 0; whole_digits <= 0 && i < 2 - whole_digits; ++i)
    spelling.shuffle[at++] = i == 1 ? kPoint : kZero;
  for (int digit = 0; digit < 9; ++digit) {
    if (digit == whole_digits && digit > 0) spelling.shuffle[at++] = kPoint;
    spelling.shuffle[at++] = digit == 0 ? kFirst : static_cast<std::uint8_t>(digit - 1);
    spelling.length[digit] = static_cast<std::uint8_t>(std::max(at, start + whole_digits));
  }
  if (!plain) {
    const int size = std::max(power, -power);
    spelling.suffix = {'e', power < 0 ? '-' : '+', static_cast<char>('0' + size / 10),
                       static_cast<char>('0' + size % 10), ' '};
    spelling.suffix_length = 5;
  }
  return spelling;
}

constexpr auto kSpellings = [] {
  std::array<Spelling, 4 * std::size_t{kPowerBias}> spellings = {};
  for (int i = 0; i < 4 * kPowerBias; ++i) spellings[i] = spelling_for(i / 2 - kPowerBias, i % 2 != 0);
  return spellings;
}();

TF_AVX2 __m256d nearest(__m256d x) {
  return _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
TF_AVX2 __m256d absolute(__m256d x) { return _mm256_andnot_pd(_mm256_set1_pd(-0.0), x); }
TF_AVX2 __m256d below(__m256d a, __m256d b) { return _mm256_cmp_pd(a, b, _CMP_LT_OQ); }
TF_AVX2 __m256d close(__m256d a, __m256d b) { return below(absolute(a - b), _mm256_set1_pd(1e-6)); }

/// The shortest digits of four values as integers. One that is too close to call, not finite or zero comes
/// out as the lowest integer, which padding turns into 0.
TF_AVX2 __m128i shortest_digits(const std::byte* from) {
  const auto scale_of = [from](std::size_t i) {
    return kGapScale[(load<std::uint32_t>(from + 4 * i) >> 23) & 0xFF];
  };
  const __m256d scale = _mm256_setr_pd(scale_of(0), scale_of(1), scale_of(2), scale_of(3));
  const __m256d magnitude = absolute(_mm256_cvtps_pd(_mm_castsi128_ps(load128(from))));
  const __m256d power_of_two = _mm256_and_pd(magnitude, _mm256_set1_pd(__builtin_inf()));
  const __m256d value = magnitude * scale;
  const __m256d reach = power_of_two * scale * 0x1p-24;

  const __m256d tens = nearest(value * 0.1) * 10.0;
  const __m256d ones = nearest(value);
  const __m256d distance = absolute(tens - value);
  const __m256d tied = below(_mm256_set1_pd(0.5 - 1e-6), absolute(ones - value));
  // A mask is a NaN, which converts to the lowest integer.
  const __m256d digits = _mm256_blendv_pd(_mm256_or_pd(ones, tied), tens, below(distance, reach));
  return _mm256_cvtpd_epi32(_mm256_or_pd(digits, close(distance, reach)));
}

TF_AVX2 __m256i each(int value) { return _mm256_set1_epi32(value); }

/// Pads eight values' 7, 8 or 9 digits to 9, and returns their spellings.
TF_AVX2 __m256i pad_digits(const std::byte* from, std::int32_t* digits) {
  const __m256i shortest = load256(digits);
  const __m256i seven = _mm256_cmpgt_epi32(each(10'000'000), shortest);
  const __m256i eight = _mm256_cmpgt_epi32(each(100'000'000), shortest);
  store256(digits, _mm256_mullo_epi32(shortest, each(1) + (eight & each(9)) + (seven & each(90))));

  const __m256i bits = load256(from) & each(0x7FFFFFFF);
  const __m256i exponent = _mm256_srli_epi32(bits, 23);
  const __m256i gap =
      _mm256_srai_epi32(_mm256_mullo_epi32(_mm256_sub_epi32(exponent, each(150)), each(kLog2)), 18);
  const __m256i power =
      _mm256_add_epi32(_mm256_add_epi32(gap, each(kPowerBias + 8)), _mm256_add_epi32(seven, eight));
  const __m256i unusual = _mm256_srai_epi32(shortest, 31) | _mm256_cmpeq_epi32(exponent, each(0)) |
                          _mm256_cmpeq_epi32(_mm256_slli_epi32(bits, 9), each(0));
  const __m256i place =
      _mm256_blendv_epi8(power | unusual, each(kPowerBias), _mm256_cmpeq_epi32(bits, each(0)));
  return _mm256_slli_epi32(place, 1) | _mm256_srli_epi32(load256(from), 31);
}

TF_AVX2 __m256i remainder(__m256i numbers, __m256i quotients, short divisor) {
  return _mm256_sub_epi16(numbers, _mm256_mullo_epi16(quotients, _mm256_set1_epi16(divisor)));
}

/// Two characters for each 16-bit number below 100.
TF_AVX2 __m256i spell_pairs(__m256i numbers) {
  const __m256i tens = _mm256_mulhi_epu16(numbers, _mm256_set1_epi16(6554));
  return (tens | _mm256_set1_epi8('0')) | _mm256_slli_epi16(remainder(numbers, tens, 10), 8);
}

/// Joins the halves of values 0, 1, 4 and 5, the order that unpacking leaves them in.
TF_AVX2 void store_four(__m256i fronts, __m256i backs, Digits* to) {
  auto* records = reinterpret_cast<__m128i*>(to);
  _mm256_storeu2_m128i(records + 4, records, _mm256_unpacklo_epi64(fronts, backs));
  _mm256_storeu2_m128i(records + 5, records + 1, _mm256_unpackhi_epi64(fronts, backs));
}

/// Spreads eight numbers of nine digits into characters. Each division multiplies with a reciprocal.
TF_AVX2 void spread_digits(__m256i nines, __m256i spellings, Digits* to) {
  const __m256i by_ten_thousand = _mm256_set1_epi64x(3518437209);
  const __m256i even = _mm256_srli_epi64(_mm256_mul_epu32(nines, by_ten_thousand), 45);
  const __m256i odd = _mm256_srli_epi64(_mm256_mul_epu32(_mm256_srli_epi64(nines, 32), by_ten_thousand), 13);
  const __m256i fives = _mm256_blend_epi32(even, odd, 0xAA);
  const __m256i firsts = _mm256_srli_epi16(_mm256_mulhi_epu16(_mm256_srli_epi32(fives, 4), each(6711)), 6);
  const __m256i fours = remainder(_mm256_blend_epi16(fives, _mm256_slli_epi32(nines, 16), 0xAA),
                                  firsts | _mm256_slli_epi32(fives, 16), 10'000);
  const __m256i hundreds = _mm256_srli_epi16(_mm256_mulhi_epu16(fours, _mm256_set1_epi16(5243)), 3);
  const __m256i leading = spell_pairs(hundreds);
  const __m256i trailing = spell_pairs(remainder(fours, hundreds, 100));
  const __m256i others = firsts | each(0x2D2E3030);
  store_four(_mm256_unpacklo_epi16(leading, trailing), _mm256_unpacklo_epi32(others, spellings), to);
  store_four(_mm256_unpackhi_epi16(leading, trailing), _mm256_unpackhi_epi32(others, spellings), to + 2);
}

TF_AVX2 char* spell(const Digits& digits, char* to) {
  const Spelling& spelling = kSpellings[digits.spelling];
  const auto rest = std::bit_cast<std::uint64_t>(digits.rest) & 0x0F0F0F0F0F0F0F0F;
  store128(to, _mm_shuffle_epi8(load128(&digits), load128(spelling.shuffle.data())));
  to += spelling.length[(std::bit_width(rest) + 7) / 8];
  std::memcpy(to, reinterpret_cast<const char*>(&spelling) + offsetof(Spelling, suffix), 8);  // as one move
  return to + spelling.suffix_length;
}

}  // namespace

TF_AVX2 char* print(const std::byte* from, std::size_t count, char* to) {
  // Several short loops, because one long chain of dependent steps would leave the processor waiting.
  std::array<std::int32_t, kBatch> numbers, spellings;
  std::array<Digits, kBatch> digits;
  while (count >= 8) {
    const std::size_t size = std::min(kBatch, count & ~std::size_t{7});
    for (std::size_t i = 0; i < size; i += 4) store128(&numbers[i], shortest_digits(from + 4 * i));
    for (std::size_t i = 0; i < size; i += 8) store256(&spellings[i], pad_digits(from + 4 * i, &numbers[i]));
    for (std::size_t i = 0; i < size; i += 8)
      spread_digits(load256(&numbers[i]), load256(&spellings[i]), &digits[i]);
    for (std::size_t i = 0; i < size; ++i) {
      to = digits[i].spelling < 0 ? portable::print<float>(from + 4 * i, 1, to) : spell(digits[i], to);
    }
    from += 4 * size;
    count -= size;
  }
  return portable::print<float>(from, count, to);
}

}  // namespace tf::avx2
