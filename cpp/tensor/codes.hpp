#pragma once

#include <optional>

#include "tensor/view.hpp"

// The two steps that every quantisation scheme with separate scales is made of.
namespace tf {

/// How small unsigned integers are packed along the rows of a matrix. They run from the lowest bit of the
/// first byte, and may cross bytes.
struct Packing {
  std::int64_t bits = 4;
  /// For 4 bits: the high nibble of each byte comes first.
  bool high_first = false;
  /// Added to each 32-bit word, wrapping, before it is taken apart.
  std::uint32_t addend = 0;
};

/// The first `columns` integers of each row of `packed`, as uint8.
View unpack_codes(const View& packed, std::int64_t columns, Packing packing);

/// What codes stand for: (table[code] - zero) * (scale / divisor), in float32.
/// The last two axes of the codes are cut into blocks, each with a scale. Blocks at the edges may be partial.
struct Scaling {
  View table;   // float32, at most 256 values, which are read at once
  View scales;  // float32, of the rank of the codes
  std::int64_t block_rows = 1;
  std::int64_t block_columns = 1;
  std::optional<View> zeros;  // float32, shaped like the scales
  /// int32: for each column of codes, its column of scales. It takes the place of `block_columns`.
  std::optional<View> groups;
  float divisor = 1;
};

/// The float32 values of one-byte codes. A scale that is not finite is an error when it is read.
View scale_codes(const View& codes, const Scaling& scaling);

}  // namespace tf
