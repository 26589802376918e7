#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tf {

/// An element type, named as in PyTorch. There is one object per type, so pointers compare.
struct DTypeInfo {
  enum class Kind : std::uint8_t { boolean, signed_integer, unsigned_integer, floating, complex, opaque };

  std::string_view name;
  std::int64_t size;
  Kind kind;
  /// The value of one element (the real part, if complex). Null for opaque types.
  double (*to_double)(const std::byte*);

  bool is_integer() const { return kind <= Kind::unsigned_integer; }
  /// The size of the units that byte order and sign apply to.
  std::int64_t scalar_size() const { return kind == Kind::complex ? size / 2 : size; }
};
using DType = const DTypeInfo*;

std::span<const DTypeInfo> all_dtypes();
DType dtype_named(std::string_view name);

namespace dtypes {
extern const DType uint8, int64, float16, bfloat16, float32, float64;
}

}  // namespace tf
