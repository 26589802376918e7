#include "tensor/dtype.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/bytes.hpp"
#include "kernels/floats.hpp"

namespace tf {
namespace {

using Kind = DTypeInfo::Kind;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

template <class T>
double native(const std::byte* at) {
  return static_cast<double>(load<T>(at));
}

template <class Format>
double widened(const std::byte* at) {
  return std::bit_cast<double>(convert<Format, Float64>(load<typename Format::Bits>(at)));
}

/// An 8-bit float with no infinity, whose NaNs are the patterns `Nan` and `Nan` with the sign set.
template <int Fraction, int Bias, unsigned Nan>
double finite_float8(const std::byte* at) {
  const unsigned bits = load<std::uint8_t>(at);
  if ((bits & (Nan | 0x7F)) == Nan) return kNaN;
  const int exponent = static_cast<int>(bits & 0x7F) >> Fraction;
  const unsigned significand = (bits & ((1U << Fraction) - 1)) | (exponent != 0 ? 1U << Fraction : 0);
  return std::ldexp(significand, std::max(exponent, 1) - Bias - Fraction) * (bits >= 0x80 ? -1 : 1);
}

double power_of_two(const std::byte* at) {
  const int bits = load<std::uint8_t>(at);
  return bits == 0xFF ? kNaN : std::ldexp(1, bits - 127);
}

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"bool", 1, Kind::boolean, native<std::uint8_t>},
    {"int8", 1, Kind::signed_integer, native<std::int8_t>},
    {"int16", 2, Kind::signed_integer, native<std::int16_t>},
    {"int32", 4, Kind::signed_integer, native<std::int32_t>},
    {"int64", 8, Kind::signed_integer, native<std::int64_t>},
    {"uint8", 1, Kind::unsigned_integer, native<std::uint8_t>},
    {"uint16", 2, Kind::unsigned_integer, native<std::uint16_t>},
    {"uint32", 4, Kind::unsigned_integer, native<std::uint32_t>},
    {"uint64", 8, Kind::unsigned_integer, native<std::uint64_t>},
    {"float16", 2, Kind::floating, widened<Float16>},
    {"bfloat16", 2, Kind::floating, widened<BFloat16>},
    {"float32", 4, Kind::floating, native<float>},
    {"float64", 8, Kind::floating, native<double>},
    {"float8_e4m3fn", 1, Kind::floating, finite_float8<3, 7, 0x7F>},
    {"float8_e4m3fnuz", 1, Kind::floating, finite_float8<3, 8, 0x80>},
    {"float8_e5m2", 1, Kind::floating, widened<FloatFormat<std::uint8_t, 5>>},
    {"float8_e5m2fnuz", 1, Kind::floating, finite_float8<2, 16, 0x80>},
    {"float8_e8m0fnu", 1, Kind::floating, power_of_two},
    {"complex32", 4, Kind::complex, widened<Float16>},
    {"complex64", 8, Kind::complex, native<float>},
    {"complex128", 16, Kind::complex, native<double>},
    {"float4_e2m1fn_x2", 1, Kind::opaque, nullptr},
    {"bits8", 1, Kind::opaque, nullptr},
    {"bits1x8", 1, Kind::opaque, nullptr},
    {"bits2x4", 1, Kind::opaque, nullptr},
    {"bits4x2", 1, Kind::opaque, nullptr},
    {"bits16", 2, Kind::opaque, nullptr},
    {"void8", 1, Kind::opaque, nullptr},
    {"void16", 2, Kind::opaque, nullptr},
});

constexpr DType find(std::string_view name) { return std::ranges::find(kDTypes, name, &DTypeInfo::name); }

}  // namespace

std::span<const DTypeInfo> all_dtypes() { return kDTypes; }

DType dtype_named(std::string_view name) {
  const DType found = find(name);
  if (found == kDTypes.end())
    fail_usage("unknown dtype '", name, "'; dtypes are spelled as in PyTorch, like float16");
  return found;
}

namespace dtypes {
constexpr DType uint8 = find("uint8");
constexpr DType int64 = find("int64");
constexpr DType float16 = find("float16");
constexpr DType bfloat16 = find("bfloat16");
constexpr DType float32 = find("float32");
constexpr DType float64 = find("float64");
}  // namespace dtypes

}  // namespace tf
