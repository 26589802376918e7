// Decimal text to float32.
//
// A word's first 15 digits are an integer that a double holds exactly. Multiplied by a power of ten,
// it is within a known distance of the true value. Rounding that to float32 is right unless it lies
// that close to the midpoint of two floats; those words, and all unusual ones, go to the reference.
//
// Nearly all weights are written like -0.0123, and four such words are parsed with no work on any one alone.

#include <algorithm>
#include <array>

#include "kernels/avx2/decimal.hpp"
#include "kernels/decimal.hpp"

namespace tf::avx2 {
namespace {

constexpr unsigned kMostDigits = 15;
constexpr int kMostPower = 64;
constexpr std::size_t kLookahead = 48;  // bytes that the fast path may read from the start of a word
constexpr std::size_t kMostMisses = 2;  // in a row, before the rest of a block is taken not to be plain

// kAlign[p][n] moves the first n characters to the right end and leaves out the point at p.
constexpr auto kAlign = [] {
  std::array<std::array<std::array<std::int8_t, 16>, 32>, kMostDigits + 1> masks = {};
  for (int point = 0; point <= int{kMostDigits}; ++point) {
    for (int length = 0; length < 32; ++length) {
      auto& mask = masks[point][length];
      mask.fill(-1);
      int slot = 16;
      for (int i = std::min(length, 16) - 1; i >= 0; --i) {
        if (i != point) mask[--slot] = static_cast<std::int8_t>(i);
      }
    }
  }
  return masks;
}();

// kScale[2 * (kMostPower + e) + negative] is plus or minus 10^e.
constexpr auto kScale = [] {
  std::array<double, 4 * kMostPower + 2> scales = {};
  for (int i = 0; i < std::ssize(scales); ++i)
    scales[i] = static_cast<double>(power_of_ten(i / 2 - kMostPower)) * (i % 2 != 0 ? -1 : 1);
  return scales;
}();

constexpr auto kIsSeparator = [] {
  std::array<bool, 256> table = {};
  for (int byte = 0; byte < 128; ++byte) table[byte] = is_separator(static_cast<char>(byte));
  return table;
}();

TF_AVX2 std::uint64_t to_mask(__m256i low, __m256i high) {
  return static_cast<std::uint32_t>(_mm256_movemask_epi8(low)) |
         std::uint64_t{static_cast<std::uint32_t>(_mm256_movemask_epi8(high))} << 32;
}

TF_AVX2 __m256i equals(__m256i bytes, char value) {
  return _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(value));
}

// Each white-space character has a low nibble of its own.
TF_AVX2 __m256i spaces(__m256i bytes) {
  const __m128i by_nibble = _mm_setr_epi8(' ', 0, 0, 0, 0, 0, 0, 0, 0, '\t', '\n', '\v', '\f', '\r', 0, 0);
  return _mm256_cmpeq_epi8(bytes, _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(by_nibble), bytes));
}

TF_AVX2 __m256i separators(__m256i bytes) { return spaces(bytes) | equals(bytes, ';'); }

/// The bits at which words start in 64 bytes.
TF_AVX2 std::uint64_t word_starts(__m256i low, __m256i high, bool& in_word) {
  const std::uint64_t inside = ~to_mask(separators(low), separators(high));
  const std::uint64_t starts = inside & ~((inside << 1) | static_cast<std::uint64_t>(in_word));
  in_word = (inside >> 63) != 0;
  return starts;
}

TF_AVX2 std::size_t find_words(const char* text, std::size_t size, std::uint16_t* starts) {
  bool in_word = false;
  std::size_t count = 0;
  for (std::size_t at = 0; at < size; at += 64) {
    prefetch_ahead(text + at);
    std::uint64_t bits = word_starts(load256(text + at), load256(text + at + 32), in_word);
    std::uint16_t* out = starts + count;
    count += std::popcount(bits);
    do {  // Writing a few too many is cheaper than a branch on how many there are.
      for (int i = 0; i < 8; ++i, bits = _blsr_u64(bits))
        *out++ = static_cast<std::uint16_t>(at + _tzcnt_u64(bits));
    } while (bits != 0);
  }
  return count;
}

struct SplitWord {
  __m128i values;  // right-aligned, 0 to 9 each
  double scale;    // NaN if the word needs the reference
};

/// Reads "e-05" and the separator after it.
[[gnu::always_inline]] TF_AVX2 inline bool add_exponent(const unsigned char* text, int& power) {
  const unsigned tens = text[2] - '0';
  const unsigned ones = text[3] - '0';
  const bool has_sign = ((text[1] - '+') & ~2) == 0;
  if ((text[0] | 0x20) != 'e' || !has_sign || tens > 9 || ones > 9 || !kIsSeparator[text[4]]) return false;
  power += (',' - text[1]) * static_cast<int>(10 * tens + ones);  // ',' lies between '+' and '-'
  return power >= -kMostPower && power <= kMostPower;
}

[[gnu::always_inline]] TF_AVX2 inline SplitWord split_word(const char* word) {
  const SplitWord unusual = {_mm_setzero_si128(), __builtin_nan("")};
  const unsigned negative = word[0] == '-' ? 1 : 0;
  const auto* text = reinterpret_cast<const unsigned char*>(word + negative);
  const __m256i values = _mm256_sub_epi8(load256(text), _mm256_set1_epi8('0'));
  const std::uint32_t others = _mm256_movemask_epi8(_mm256_adds_epu8(values, _mm256_set1_epi8(127 - 9)));

  const unsigned point = _tzcnt_u32(others);
  if (point - 1 >= kMostDigits) [[unlikely]]
    return unusual;
  const unsigned end = text[point] == '.' ? _tzcnt_u32(_blsr_u32(others)) : point;
  int power = std::min(0, static_cast<int>(point + 1 - end));
  if (end > 16) [[unlikely]] {
    // Cutting digits off is harmless only if those that are kept are all significant.
    if (end == 32 || text[0] == '0') return unusual;
    power = static_cast<int>(point) - 15;
  }
  if (!kIsSeparator[text[end]] && !add_exponent(text + end, power)) [[unlikely]]
    return unusual;
  return {_mm_shuffle_epi8(_mm256_castsi256_si128(values), load128(kAlign[point][end].data())),
          kScale[2 * (kMostPower + power) + negative]};
}

/// The integers that four words' digits spell, exactly. Words a and c are in one vector, b and d in the
/// other.
TF_AVX2 __m256d to_integers(__m256i a_and_c, __m256i b_and_d) {
  const __m256i by_ten = _mm256_set1_epi16(0x010A);
  const __m256i by_hundred = _mm256_set1_epi32(0x00010064);
  const __m256i fours =
      _mm256_packus_epi32(_mm256_madd_epi16(_mm256_maddubs_epi16(a_and_c, by_ten), by_hundred),
                          _mm256_madd_epi16(_mm256_maddubs_epi16(b_and_d, by_ten), by_hundred));
  const __m256i eights = _mm256_madd_epi16(fours, _mm256_set1_epi32(0x00012710));
  const __m256i integers = _mm256_add_epi64(_mm256_mul_epu32(eights, _mm256_set1_epi64x(100'000'000)),
                                            _mm256_srli_epi64(eights, 32));
  const __m256d offset = _mm256_set1_pd(0x1p52);  // Its fraction bits count in ones.
  return _mm256_castsi256_pd(integers | _mm256_castpd_si256(offset)) - offset;
}

TF_AVX2 __m256d near_midpoint(__m256d values) {
  const __m256i low_bits = _mm256_add_epi64(_mm256_castpd_si256(values), _mm256_set1_epi64x(kMidpointOffset));
  return _mm256_castsi256_pd(
      _mm256_cmpeq_epi64(low_bits & _mm256_set1_epi64x(kMidpointBits), _mm256_setzero_si256()));
}

/// Stores four values and returns a bit for each that cannot be trusted.
[[gnu::always_inline]] TF_AVX2 inline unsigned parse_four(const char* text, const std::uint16_t* starts,
                                                          std::byte* to) {
  const SplitWord a = split_word(text + starts[0]);
  const SplitWord b = split_word(text + starts[1]);
  const SplitWord c = split_word(text + starts[2]);
  const SplitWord d = split_word(text + starts[3]);
  const __m256d values =
      to_integers(_mm256_set_m128i(c.values, a.values), _mm256_set_m128i(d.values, b.values)) *
      _mm256_setr_pd(a.scale, b.scale, c.scale, d.scale);
  store128(to, _mm_castps_si128(_mm256_cvtpd_ps(values)));

  const __m256d magnitude = _mm256_andnot_pd(_mm256_set1_pd(-0.0), values);
  const __m256d tiny = _mm256_and_pd(_mm256_cmp_pd(magnitude, _mm256_set1_pd(0x1p-125), _CMP_LT_OQ),
                                     _mm256_cmp_pd(magnitude, _mm256_setzero_pd(), _CMP_NEQ_OQ));
  const __m256d huge_or_nan = _mm256_cmp_pd(magnitude, _mm256_set1_pd(0x1p127), _CMP_NLT_UQ);
  return _mm256_movemask_pd(_mm256_or_pd(near_midpoint(values), _mm256_or_pd(tiny, huge_or_nan)));
}

struct PlainPair {
  __m256i digits;    // left-aligned, so that every word has the same scale
  __m256i negative;  // all ones in the half of a word with a minus sign
  int well_formed;   // how many of the two are one digit, a point, digits and a space
};

[[gnu::always_inline]] TF_AVX2 inline PlainPair split_plain(const char* first, const char* second) {
  const __m256i words = _mm256_set_m128i(load128(second), load128(first));
  const __m256i negative = _mm256_shuffle_epi8(equals(words, '-'), _mm256_setzero_si256());
  // The point changes places with the digit before it, and then counts as a leading zero.
  const __m256i order =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(1, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
  const __m256i text = _mm256_shuffle_epi8(words, _mm256_sub_epi8(order, negative));
  const __m256i values = _mm256_sub_epi8(text, _mm256_setr_epi64x(0x303030303030302E, 0x3030303030303030,
                                                                  0x303030303030302E, 0x3030303030303030));
  const __m256i most =
      _mm256_setr_epi64x(0x0909090909090900, 0x0909090909090909, 0x0909090909090900, 0x0909090909090909);
  const __m256i all = _mm256_set1_epi8(-1);
  const __m256i others = _mm256_cmpeq_epi8(_mm256_min_epu8(values, most), values) ^ all;
  // Subtracting 1 from each 128-bit mask sets the bytes before its first non-digit, and leaves 0xFE in that
  // one.
  const __m256i borrow = _mm256_alignr_epi8(_mm256_cmpeq_epi64(others, _mm256_setzero_si256()), all, 8);
  const __m256i lowered = _mm256_add_epi64(others, borrow);
  const std::uint32_t proper_ends = _mm256_movemask_epi8(equals(lowered, '\xFE') & spaces(text));
  return {values & _mm256_andnot_si256(others, lowered), negative, std::popcount(proper_ends & 0xFFFCFFFC)};
}

TF_AVX2 std::size_t parse_plain(const char* text, const std::uint16_t* starts, std::size_t count,
                                std::byte* to) {
  for (std::size_t i = 0; i < count; i += 4) {
    const PlainPair even = split_plain(text + starts[i], text + starts[i + 2]);
    const PlainPair odd = split_plain(text + starts[i + 1], text + starts[i + 3]);
    const __m256d values = to_integers(even.digits, odd.digits) * 1e-14;
    if (even.well_formed + odd.well_formed - _mm256_movemask_pd(near_midpoint(values)) != 4) return i;
    const __m256i signs = _mm256_slli_epi64(_mm256_unpacklo_epi64(even.negative, odd.negative), 63);
    store128(to + 4 * i, _mm_castps_si128(_mm256_cvtpd_ps(_mm256_or_pd(values, _mm256_castsi256_pd(signs)))));
  }
  return count;
}

}  // namespace

TF_AVX2 std::size_t scan(std::string_view text, char terminator, TextScan& state) {
  std::size_t at = 0;
  std::uint64_t words = state.words;
  bool in_word = state.in_word;
  for (; at + 64 <= text.size(); at += 64) {
    prefetch_ahead(&text[at]);
    const __m256i low = load256(&text[at]);
    const __m256i high = load256(&text[at + 32]);
    const __m256i low_ends = equals(low, '\n') | equals(low, ';');
    const __m256i high_ends = equals(high, '\n') | equals(high, ';');
    const __m256i last = equals(low, terminator) | equals(high, terminator);
    const bool plain = _mm256_movemask_epi8(low_ends | high_ends | last) == 0;
    if (!plain && _mm256_movemask_epi8(last) != 0) break;
    const std::uint64_t starts = word_starts(low, high, in_word);
    for (std::uint64_t ends = plain ? 0 : to_mask(low_ends, high_ends); ends != 0; ends = _blsr_u64(ends)) {
      state.row_ends.push_back(words + std::popcount<std::uint64_t>(starts & _blsmsk_u64(ends)));
    }
    words += std::popcount(starts);
  }
  state.words = words;
  state.in_word = in_word;
  return at + portable::scan(text.substr(at), terminator, state);
}

Parsed parse(std::string_view text, std::byte* to, std::size_t count) {
  return parse_with({.find_words = find_words, .parse_plain = parse_plain}, text, to, count);
}

TF_AVX2 Parsed parse_with(FastSteps steps, std::string_view text, std::byte* to, std::size_t count) {
  std::array<std::uint16_t, kTextBlock / 2 + 32> starts;
  std::size_t done = 0;
  std::size_t at = 0;
  while (count - done >= 4 && text.size() - at >= 64 + kLookahead) {
    const char* block = &text[at];
    const std::size_t size = std::min(kTextBlock, (text.size() - at - kLookahead) & ~std::size_t{63});
    const std::size_t found = steps.find_words(block, size, starts.data());
    // At least one word is left over, and the next block starts with it.
    const std::size_t usable =
        std::min(found - std::min<std::size_t>(found, 1), count - done) & ~std::size_t{3};
    if (usable == 0) break;
    for (std::size_t i = 0, misses = 0; i < usable; i += 4) {
      if (misses < kMostMisses) {
        const std::size_t plain = steps.parse_plain(block, &starts[i], usable - i, to + 4 * (done + i));
        misses = plain == 0 ? misses + 1 : 0;
        i += plain;
        if (i == usable) break;
      }
      for (unsigned redo = parse_four(block, &starts[i], to + 4 * (done + i)); redo != 0; redo &= redo - 1) {
        const std::size_t word = i + std::countr_zero(redo);
        if (portable::parse<float>(text.substr(at + starts[word]), to + 4 * (done + word), 1).count == 0) {
          return {done + word, at + starts[word]};
        }
      }
    }
    done += usable;
    at += starts[usable];
  }
  const Parsed rest = portable::parse<float>(text.substr(at), to + 4 * done, count - done);
  return {done + rest.count, at + rest.length};
}

}  // namespace tf::avx2
