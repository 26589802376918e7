#pragma once

#include <type_traits>
#include <vector>

#include "kernels/kernels.hpp"

namespace tf {

/// One axis of a copy. Strides are in bytes; those of the source may be zero or negative.
struct CopyAxis {
  std::int64_t size;
  std::int64_t from;
  std::int64_t to;
};

/// Drops axes of size 1, orders the rest as the target has them, and merges those that follow on.
void simplify(std::vector<CopyAxis>& axes);

/// Copies an N-d array between any two layouts, as runs or as blocked transposes where it can.
void strided_copy(const std::byte* from, std::byte* to, std::vector<CopyAxis> axes, std::int64_t item_size);

/// Calls `body` with the item size as a compile-time constant.
template <class Body>
void with_item_size(std::ptrdiff_t item_size, const Body& body) {
  switch (item_size) {
    case 1:
      return body(std::integral_constant<std::ptrdiff_t, 1>());
    case 2:
      return body(std::integral_constant<std::ptrdiff_t, 2>());
    case 4:
      return body(std::integral_constant<std::ptrdiff_t, 4>());
    case 8:
      return body(std::integral_constant<std::ptrdiff_t, 8>());
    default:
      return body(std::integral_constant<std::ptrdiff_t, 16>());
  }
}

namespace portable {
void transpose(const Transposition& job);
}

}  // namespace tf
