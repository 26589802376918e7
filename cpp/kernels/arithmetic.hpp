#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"

namespace tf {

/// What each of the 256 byte codes stands for. A lookup is slow in SIMD, so the usual tables are recognised.
struct Levels {
  enum class Form : std::uint8_t { any, sixteen, consecutive, int8, e4m3 };

  /// Fewer values than 256 are repeated.
  explicit Levels(std::span<const float> given);

  std::array<float, 256> values;
  Form form = Form::any;
};

/// Part of a row of byte codes, in groups that share a scale: (level - zero) * scale.
struct CodeRun {
  const std::byte* codes;
  std::int64_t count;
  const Levels* levels;
  const float* scales;
  const float* zeros;
  std::int64_t group_size;
  std::int64_t skipped;        // codes of the first group that come before the run
  const std::int32_t* groups;  // if not null, each code's group, in place of the two above
};

/// Groups of small integers that stand for scale * integer - minimum. A group is 16 or 32 long.
struct IntegerGroups {
  const std::int8_t* integers;
  const float* scales;
  const float* minimums;
  std::int64_t count;  // of groups
  std::int64_t group_size;
};

/// A box of the product of two float32 matrices. Strides are in elements, between rows.
struct ProductBox {
  const std::byte* left;   // rows x depth, with no gaps
  const std::byte* right;  // depth x columns
  std::int64_t right_stride;
  std::byte* to;  // rows x columns
  std::int64_t to_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

/// The hot loops of computed tensors. Results are float32 unless the name says otherwise.
/// Every implementation does the same operations in the same order, and so gives the same bits.
struct Arithmetic {
  /// sums = sums * sum_weight + terms * term_weight
  template <class T>
  using AddWeighted = void (*)(std::byte* sums, T sum_weight, const std::byte* terms, T term_weight,
                               std::int64_t count);

  void (*scale_codes)(const CodeRun&, std::byte* to);
  /// The same rounded to bfloat16, if there is a shorter way for this run and the rounding loses no value.
  bool (*try_scale_to_bfloat)(const CodeRun&, std::byte* to);
  void (*scale_integers)(const IntegerGroups&, std::byte* to);
  /// Each element is summed from +0, in order of depth, by fused multiply-adds. They round once on any CPU.
  void (*multiply)(const ProductBox&);
  AddWeighted<float> add_weighted;
  AddWeighted<double> add_weighted_doubles;
};

const Arithmetic& portable_arithmetic();
/// Null on a build or a CPU without AVX2.
const Arithmetic* avx2_arithmetic();
/// The ones for the instruction set that `kernels()` chose.
const Arithmetic& arithmetic_kernels();

namespace portable {

void scale_codes(const CodeRun& run, std::byte* to);
void multiply(const ProductBox& box);

template <class T>
void add_weighted(std::byte* sums, T sum_weight, const std::byte* terms, T term_weight, std::int64_t count) {
  for (std::size_t at = 0; at < count * sizeof(T); at += sizeof(T)) {
    store<T>(sums + at, load<T>(sums + at) * sum_weight + load<T>(terms + at) * term_weight);
  }
}

}  // namespace portable
}  // namespace tf
