#include "kernels/arithmetic.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/avx2/avx2.hpp"

#define TF_AVX2_FMA __attribute__((target("avx2,bmi,bmi2,f16c,fma,lzcnt,pclmul,popcnt")))

namespace tf {
namespace avx2 {
namespace {

TF_AVX2 __m256 load_floats(const void* from) { return _mm256_castsi256_ps(load256(from)); }
TF_AVX2 void store_floats(void* to, __m256 values) { store256(to, _mm256_castps_si256(values)); }
TF_AVX2 __m128i load_eight_bytes(const void* from) {
  return _mm_loadl_epi64(static_cast<const __m128i*>(from));
}

using Form = Levels::Form;

/// The levels of the first eight codes. E4M3's two NaNs are left to the caller.
template <Form Kind>
TF_AVX2 __m256 levels_of(__m128i codes, __m256 first_eight, __m256 next_eight) {
  if constexpr (Kind == Form::e4m3) {
    const __m128i halves = _mm_slli_epi16(_mm_cvtepi8_epi16(codes), 7);  // The sign is now in two bits.
    return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), halves)) * 256;
  } else if constexpr (Kind == Form::int8) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(codes));
  } else if constexpr (Kind == Form::consecutive) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(codes)) + first_eight[0];
  } else {
    const __m256i indices = _mm256_cvtepu8_epi32(codes);
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(first_eight, indices),
                            _mm256_permutevar8x32_ps(next_eight, indices),
                            _mm256_castsi256_ps(_mm256_slli_epi32(indices, 28)));
  }
}

/// `run` is a copy, which the stores cannot alias.
template <Form Kind>
TF_AVX2 void scale_codes_of(const CodeRun run, std::byte* to) {
  const float* levels = run.levels->values.data();
  const __m256 first_eight = load_floats(levels);
  const __m256 next_eight = load_floats(levels + 8);
  for (std::int64_t i = 0, group = 0; i < run.count; ++group) {
    const std::int64_t end = std::min(run.count, (group + 1) * run.group_size - run.skipped);
    const float zero = run.zeros[group];
    const float scale = run.scales[group];
#pragma GCC unroll 2
    for (; i + 8 <= end; i += 8) {
      const __m256 values = levels_of<Kind>(load_eight_bytes(run.codes + i), first_eight, next_eight);
      store_floats(to + 4 * i, (values - zero) * scale);
    }
    for (; i < end; ++i) store(to + 4 * i, (levels[load<std::uint8_t>(run.codes + i)] - zero) * scale);
  }
}

TF_AVX2 bool has_e4m3_nan(const std::byte* codes, std::int64_t count) {
  __m256i largest = _mm256_setzero_si256();
  std::int64_t i = 0;
  for (; i + 32 <= count; i += 32) {
    prefetch_ahead(codes + i);
    largest = _mm256_max_epu8(largest, load256(codes + i) | _mm256_set1_epi8(-128));
  }
  return _mm256_movemask_epi8(_mm256_cmpeq_epi8(largest, _mm256_set1_epi8(-1))) != 0 ||
         std::any_of(codes + i, codes + count, [](std::byte code) { return (~code << 1) == std::byte{0}; });
}

TF_AVX2 void scale_codes(const CodeRun& run, std::byte* to) {
  switch (run.groups == nullptr ? run.levels->form : Form::any) {
    case Form::sixteen:
      return scale_codes_of<Form::sixteen>(run, to);
    case Form::consecutive:
      return scale_codes_of<Form::consecutive>(run, to);
    case Form::int8:
      return scale_codes_of<Form::int8>(run, to);
    case Form::e4m3:
      if (has_e4m3_nan(run.codes, run.count)) break;
      return scale_codes_of<Form::e4m3>(run, to);
    case Form::any:
      break;
  }
  portable::scale_codes(run, to);
}

/// Rounding commutes with a power of two. So the results for an E4M3 group's 16 lowest codes give all the
/// others, by adding to their exponents, and 32 codes are looked up at once.
class E4m3Table {
 public:
  TF_AVX2 E4m3Table(const Levels& levels, float scale) {
    const auto scaled = [&](int first) TF_AVX2 {
      const __m256i floats = _mm256_castps_si256(load_floats(&levels.values[first]) * scale);
      const __m256i odd = _mm256_srli_epi32(floats, 16) & _mm256_set1_epi32(1);
      return _mm256_add_epi32(floats, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
    };
    // Each half of the register gets four low bytes and four high bytes from each of the two.
    const __m256i top_bytes = _mm256_set1_epi64x(0x0F0B07030E0A0602);
    const __m256i bytes = _mm256_blend_epi32(_mm256_shuffle_epi8(scaled(0), top_bytes),
                                             _mm256_shuffle_epi8(scaled(8), top_bytes), 0xCC);
    low_ = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 2, 6, 0, 4, 2, 6));
    high_ = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(1, 5, 3, 7, 1, 5, 3, 7));
  }

  /// Writes 32 bfloat16 values, and returns the codes without their signs.
  TF_AVX2 __m256i decode(const std::byte* from, std::byte* to) const {
    const __m256i codes = _mm256_permute4x64_epi64(load256(from), 0xD8);  // Unpacking restores the order.
    const __m256i unsigned_codes = codes & _mm256_set1_epi8(0x7F);
    const __m256i index =
        _mm256_min_epu8(unsigned_codes, (codes & _mm256_set1_epi8(7)) | _mm256_set1_epi8(8));
    const __m256i low = _mm256_shuffle_epi8(low_, index);
    const __m256i high = _mm256_shuffle_epi8(high_, index);
    const __m256i rest = _mm256_sub_epi8(codes, index);  // the sign, and the exponent above 1
    store256(to, joined(_mm256_unpacklo_epi8(low, high), _mm256_unpacklo_epi8(rest, rest)));
    store256(to + 32, joined(_mm256_unpackhi_epi8(low, high), _mm256_unpackhi_epi8(rest, rest)));
    return unsigned_codes;
  }

 private:
  TF_AVX2 static __m256i joined(__m256i looked_up, __m256i rest_twice) {
    const __m256i sign_and_exponent = _mm256_set1_epi16(static_cast<std::int16_t>(0x8780));
    return _mm256_add_epi16(looked_up, _mm256_srai_epi16(rest_twice, 4) & sign_and_exponent);
  }

  __m256i low_;
  __m256i high_;
};

TF_AVX2 bool try_scale_to_bfloat(const CodeRun& given, std::byte* to) {
  const CodeRun run = given;
  if (run.levels->form != Form::e4m3 || run.groups != nullptr || run.group_size < 32) return false;
  __m256i largest = _mm256_setzero_si256();
  for (std::int64_t i = 0, group = 0; i < run.count; ++group) {
    const std::int64_t end = std::min(run.count, (group + 1) * run.group_size - run.skipped);
    const float scale = run.scales[group];
    const bool stays_normal = std::abs(scale) > 0x1p-100F && std::abs(scale) < 0x1p100F;
    if (!stays_normal || std::bit_cast<std::uint32_t>(run.zeros[group]) != 0 || end - i < 32) return false;
    const E4m3Table table(*run.levels, scale);
    for (; i < end; i += 32) {
      const std::int64_t at = std::min(i, end - 32);  // The last step may overlap the one before.
      prefetch_ahead(run.codes + at);
      largest = _mm256_max_epu8(largest, table.decode(run.codes + at, to + 2 * at));
    }
    i = end;
  }
  return _mm256_movemask_epi8(_mm256_cmpeq_epi8(largest, _mm256_set1_epi8(0x7F))) == 0;  // no NaN
}

/// The products are exact, so fusing them with the subtraction changes nothing.
TF_AVX2_FMA void scale_integers(const IntegerGroups& given, std::byte* to) {
  const IntegerGroups groups = given;  // A copy, which the stores cannot alias.
  const std::int8_t* integers = groups.integers;
  for (std::int64_t group = 0; group < groups.count; ++group) {
    const __m256 scale = _mm256_set1_ps(groups.scales[group]);
    const __m256 minimum = _mm256_set1_ps(groups.minimums[group]);
    const auto next_eight = [&]() TF_AVX2_FMA {
      const __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(load_eight_bytes(integers)));
      store_floats(to, _mm256_fmsub_ps(scale, values, minimum));
      integers += 8;
      to += 32;
    };
    next_eight();
    next_eight();
    if (groups.group_size == 16) continue;
    next_eight();
    next_eight();
  }
}

/// The sums of `Rows` x 16 elements stay in registers over the whole depth.
template <int Rows>
TF_AVX2_FMA void multiply_rows(const ProductBox box) {
  std::int64_t column = 0;
  for (; column + 16 <= box.columns; column += 16) {
    __m256 sums[Rows][2];
#pragma GCC unroll 6
    for (auto& pair : sums) pair[0] = pair[1] = _mm256_setzero_ps();
    const std::byte* right = box.right + 4 * column;
    for (std::int64_t k = 0; k < box.depth; ++k, right += 4 * box.right_stride) {
      const __m256 first = load_floats(right);
      const __m256 second = load_floats(right + 32);
#pragma GCC unroll 6
      for (std::int64_t i = 0; i < Rows; ++i) {
        const __m256 factor = _mm256_set1_ps(load<float>(box.left + 4 * (i * box.depth + k)));
        sums[i][0] = _mm256_fmadd_ps(factor, first, sums[i][0]);
        sums[i][1] = _mm256_fmadd_ps(factor, second, sums[i][1]);
      }
    }
#pragma GCC unroll 6
    for (std::int64_t i = 0; i < Rows; ++i) {
      store_floats(box.to + 4 * (i * box.to_stride + column), sums[i][0]);
      store_floats(box.to + 4 * (i * box.to_stride + column + 8), sums[i][1]);
    }
  }
  if (column == box.columns) return;
  portable::multiply({box.left, box.right + 4 * column, box.right_stride, box.to + 4 * column, box.to_stride,
                      Rows, box.columns - column, box.depth});
}

void multiply(const ProductBox& whole) {
  static constexpr std::array kByRows = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                         multiply_rows<4>, multiply_rows<5>, multiply_rows<6>};
  for (ProductBox box = whole; box.rows > 0;) {
    const std::int64_t rows = std::min(box.rows, std::ssize(kByRows));
    kByRows[rows - 1](box);
    box.left += 4 * rows * box.depth;
    box.to += 4 * rows * box.to_stride;
    box.rows -= rows;
  }
}

/// The portable loop, which the compiler widens when it is inlined here.
template <class T>
TF_AVX2 __attribute__((flatten)) void add_weighted(std::byte* sums, T sum_weight, const std::byte* terms,
                                                   T term_weight, std::int64_t count) {
  portable::add_weighted(sums, sum_weight, terms, term_weight, count);
}

}  // namespace
}  // namespace avx2

const Arithmetic* avx2_arithmetic() {
  static constexpr Arithmetic kAvx2 = {
      .scale_codes = avx2::scale_codes,
      .try_scale_to_bfloat = avx2::try_scale_to_bfloat,
      .scale_integers = avx2::scale_integers,
      .multiply = avx2::multiply,
      .add_weighted = avx2::add_weighted<float>,
      .add_weighted_doubles = avx2::add_weighted<double>,
  };
  return avx2_kernels() != nullptr && __builtin_cpu_supports("fma") ? &kAvx2 : nullptr;
}

}  // namespace tf
