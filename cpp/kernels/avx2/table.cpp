#include "kernels/avx2/avx2.hpp"

namespace tf {

const Kernels* avx2_kernels() {
  static constexpr Kernels kAvx2 = {
      .name = "avx2",
      .transpose = avx2::transpose,
      .float_to_half = avx2::float_to_half,
      .float_to_bfloat = avx2::float_to_bfloat,
      .half_to_float = avx2::half_to_float,
      .bfloat_to_float = avx2::bfloat_to_float,
      .float_to_double = avx2::float_to_double,
      .double_to_float = avx2::double_to_float,
      .crc32 = avx2::crc32,
      .crc32c = avx2::crc32c,
      .scan = avx2::scan,
      .parse = avx2::parse,
      .print = avx2::print,
  };
  // Every CPU with these also has BMI1, F16C, LZCNT and POPCNT.
  const bool supported =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("pclmul");
  return supported ? &kAvx2 : nullptr;
}

}  // namespace tf
