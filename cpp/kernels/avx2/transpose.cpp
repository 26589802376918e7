#include <algorithm>

#include "kernels/avx2/avx2.hpp"
#include "kernels/strided_copy.hpp"

namespace tf::avx2 {
namespace {

constexpr std::ptrdiff_t kLine = 64;

template <std::ptrdiff_t Size>
TF_AVX2 void interleave(__m256i a, __m256i b, __m256i* to) {
  if constexpr (Size == 1) to[0] = _mm256_unpacklo_epi8(a, b), to[1] = _mm256_unpackhi_epi8(a, b);
  if constexpr (Size == 2) to[0] = _mm256_unpacklo_epi16(a, b), to[1] = _mm256_unpackhi_epi16(a, b);
  if constexpr (Size == 4) to[0] = _mm256_unpacklo_epi32(a, b), to[1] = _mm256_unpackhi_epi32(a, b);
  if constexpr (Size == 8) to[0] = _mm256_unpacklo_epi64(a, b), to[1] = _mm256_unpackhi_epi64(a, b);
}

/// Transposes 2N rows of N elements (16 bytes), a line apart, into N vectors: log2(N) perfect shuffles.
template <std::ptrdiff_t Size, std::ptrdiff_t N = 16 / Size>
[[gnu::always_inline]] TF_AVX2 inline void transpose_strip(const std::byte* from, __m256i (&out)[N]) {
  for (std::ptrdiff_t i = 0; i < N; ++i) {
    out[i] = _mm256_set_m128i(load128(from + (i + N) * kLine), load128(from + i * kLine));
  }
#pragma GCC unroll 4
  for (std::ptrdiff_t round = 1; round < N; round *= 2) {
    __m256i shuffled[N];
    for (std::ptrdiff_t i = 0; i < N / 2; ++i) interleave<Size>(out[i], out[i + N / 2], &shuffled[2 * i]);
    for (std::ptrdiff_t i = 0; i < N; ++i) out[i] = shuffled[i];
  }
}

template <bool Stream>
TF_AVX2 void put(std::byte* to, __m256i value) {
  if constexpr (Stream) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to), value);
  } else {
    store256(to, value);
  }
}

// Works in tiles one cache line wide, so that each line is read once and written whole. The tile is
// first copied together, because rows a power of two apart would evict each other from the cache.
template <std::ptrdiff_t Size, std::ptrdiff_t Height, bool Stream>
TF_AVX2 void transpose_tiles(const Transposition job) {
  constexpr std::ptrdiff_t kWidth = kLine / Size;
  constexpr std::ptrdiff_t kStrip = 16 / Size;
  alignas(kLine) std::byte tile[Height * kLine];
  for (std::ptrdiff_t top = 0; top < job.rows; top += Height) {
    for (std::ptrdiff_t left = 0; left < job.columns; left += kWidth) {
      const std::byte* from = job.from + top * job.from_stride + left * Size;
      for (std::ptrdiff_t row = 0; row < Height; ++row, from += job.from_stride) {
        __builtin_prefetch(from + 3 * kLine, 0, 2);
        store256(tile + row * kLine, load256(from));
        store256(tile + row * kLine + 32, load256(from + 32));
      }
      for (std::ptrdiff_t column = 0; column < kWidth; column += kStrip) {
        for (std::ptrdiff_t row = 0; row < Height; row += kWidth) {
          __m256i upper[kStrip];
          __m256i lower[kStrip];
          transpose_strip<Size>(tile + row * kLine + column * Size, upper);
          transpose_strip<Size>(tile + (row + 2 * kStrip) * kLine + column * Size, lower);
          std::byte* to = job.to + (left + column) * job.to_stride + (top + row) * Size;
          for (std::ptrdiff_t i = 0; i < kStrip; ++i, to += job.to_stride) {
            put<Stream>(to, upper[i]);
            put<Stream>(to + 32, lower[i]);
          }
        }
      }
    }
  }
  if constexpr (Stream) _mm_sfence();
}

Transposition part(Transposition job, std::ptrdiff_t top, std::ptrdiff_t rows, std::ptrdiff_t left,
                   std::ptrdiff_t columns) {
  job.from += top * job.from_stride + left * job.item_size;
  job.to += left * job.to_stride + top * job.item_size;
  job.rows = rows;
  job.columns = columns;
  return job;
}

template <std::ptrdiff_t Size>
void transpose_items(const Transposition& job) {
  constexpr std::ptrdiff_t kWidth = kLine / Size;
  constexpr std::ptrdiff_t kHeight = std::max<std::ptrdiff_t>(kWidth, 32);
  const std::ptrdiff_t rows = job.rows - job.rows % kHeight;
  const std::ptrdiff_t columns = job.columns - job.columns % kWidth;
  // A target that outgrows the cache is written around it, which saves reading each line first.
  const bool aligned = (reinterpret_cast<std::intptr_t>(job.to) | job.to_stride) % kLine == 0;
  const bool stream = aligned && job.columns * job.to_stride > std::ptrdiff_t{MiB};
  (stream ? transpose_tiles<Size, kHeight, true>
          : transpose_tiles<Size, kHeight, false>)(part(job, 0, rows, 0, columns));
  if (columns < job.columns) portable::transpose(part(job, 0, rows, columns, job.columns - columns));
  if (rows < job.rows) portable::transpose(part(job, rows, job.rows - rows, 0, job.columns));
}

}  // namespace

void transpose(const Transposition& job) {
  with_item_size(job.item_size, [&](auto size) { transpose_items<decltype(size)::value>(job); });
}

}  // namespace tf::avx2
