#pragma once

// The GPU kernel's index and tile logic. It compiles for the host too, where tests run it thread by thread.

#include <cstdint>

#include "kernels/floats.hpp"

namespace tf::cuda {

inline constexpr int kTile = 32;      // a tile's side, and a block's width in threads
inline constexpr int kBlockRows = 8;  // a block's height; each thread moves kTile / kBlockRows elements
inline constexpr int kMostBatchAxes = 32;

/// Strides are in elements.
struct Axis {
  std::int64_t size = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
};

/// A batch of matrices to move. `columns` is contiguous in the source; `rows` or `columns` is in the target.
struct Permutation {
  Axis rows;
  Axis columns;
  Axis batch[kMostBatchAxes];
  int batch_rank = 0;

  TF_HOST_DEVICE std::int64_t tiles_across() const { return (columns.size + kTile - 1) / kTile; }
  TF_HOST_DEVICE std::int64_t tiles_down() const { return (rows.size + kTile - 1) / kTile; }
  TF_HOST_DEVICE std::int64_t tile_count() const {
    std::int64_t count = tiles_across() * tiles_down();
    for (int i = 0; i < batch_rank; ++i) count *= batch[i].size;
    return count;
  }
};

/// Where one tile starts on each side, and how much of it lies inside the matrix.
struct Tile {
  std::int64_t from;
  std::int64_t to;
  std::int64_t height;
  std::int64_t width;
};

TF_HOST_DEVICE inline Tile locate_tile(const Permutation& job, std::int64_t index) {
  const std::int64_t left = index % job.tiles_across() * kTile;
  index /= job.tiles_across();
  const std::int64_t top = index % job.tiles_down() * kTile;
  index /= job.tiles_down();
  Tile tile = {top * job.rows.from + left * job.columns.from, top * job.rows.to + left * job.columns.to,
               job.rows.size - top, job.columns.size - left};
  for (int i = job.batch_rank; i-- > 0; index /= job.batch[i].size) {
    tile.from += index % job.batch[i].size * job.batch[i].from;
    tile.to += index % job.batch[i].size * job.batch[i].to;
  }
  return tile;
}

struct Loss {
  unsigned long long overflowed = 0;
  unsigned long long zeroed = 0;
};

struct Bits128 {
  std::uint64_t low, high;
};

template <class Word>
struct Move {
  using In = Word;
  using Out = Word;
  TF_HOST_DEVICE static Out apply(In value, Loss& /*loss*/) { return value; }
};

template <class From, class To>
struct Cast {
  using In = typename From::Bits;
  using Out = typename To::Bits;
  TF_HOST_DEVICE static Out apply(In value, Loss& loss) {
    const Out result = convert<From, To>(value);
    loss.overflowed += overflowed<From, To>(value, result);
    loss.zeroed += zeroed<From, To>(value, result);
    return result;
  }
};

/// The spare column keeps the threads that read a column out of each other's memory banks.
template <class Operation>
using SharedTile = typename Operation::Out[kTile][kTile + 1];

/// Thread (x, y)'s part of reading a tile: neighbours in x read neighbours in the source.
template <class Operation>
TF_HOST_DEVICE void load_tile(const Permutation& job, const Tile& tile, int x, int y,
                              const typename Operation::In* from, SharedTile<Operation>& shared, Loss& loss) {
  for (; x < tile.width && y < kTile && y < tile.height; y += kBlockRows) {
    shared[y][x] = Operation::apply(from[tile.from + y * job.rows.from + x * job.columns.from], loss);
  }
}

/// Its part of writing the tile, after a barrier: neighbours in x write neighbours in the target.
template <class Operation>
TF_HOST_DEVICE void store_tile(const Permutation& job, const Tile& tile, int x, int y,
                               const SharedTile<Operation>& shared, typename Operation::Out* to) {
  const bool transposed = job.columns.to != 1;
  for (; y < kTile; y += kBlockRows) {
    const int row = transposed ? x : y;
    const int column = transposed ? y : x;
    if (row < tile.height && column < tile.width) {
      to[tile.to + row * job.rows.to + column * job.columns.to] = shared[row][column];
    }
  }
}

enum class Float : std::uint8_t { none, float16, bfloat16, float32, float64 };

/// A cast between two formats, or with `none` a plain move of elements of `item_size` bytes.
struct ElementOperation {
  Float from = Float::none;
  Float to = Float::none;
  std::int64_t item_size = 1;
};

template <class Body>
void with_format(Float format, const Body& body) {
  if (format == Float::float16) return body(Float16());
  if (format == Float::bfloat16) return body(BFloat16());
  if (format == Float::float32) return body(Float32());
  body(Float64());
}

/// Calls `body` with the `Move` or `Cast` that does the operation.
template <class Body>
void with_operation(const ElementOperation& operation, const Body& body) {
  if (operation.from != Float::none) {
    return with_format(operation.from, [&](auto from) {
      with_format(operation.to, [&](auto to) { body(Cast<decltype(from), decltype(to)>()); });
    });
  }
  if (operation.item_size == 1) return body(Move<std::uint8_t>());
  if (operation.item_size == 2) return body(Move<std::uint16_t>());
  if (operation.item_size == 4) return body(Move<std::uint32_t>());
  if (operation.item_size == 8) return body(Move<std::uint64_t>());
  body(Move<Bits128>());
}

}  // namespace tf::cuda
