#include "kernels/kernels.hpp"

#include "base/environment.hpp"
#include "kernels/cast.hpp"
#include "kernels/crc32.hpp"
#include "kernels/decimal.hpp"
#include "kernels/strided_copy.hpp"

namespace tf {
namespace {

const Kernels& choose_kernels() {
  const std::string wanted = environment("TENSORFERRY_SIMD");
  const Kernels* avx2 = avx2_kernels();
  if (wanted.empty()) return avx2 != nullptr ? *avx2 : portable_kernels();
  if (wanted == "portable") return portable_kernels();
  if (wanted != "avx2") fail_usage("TENSORFERRY_SIMD must be 'portable' or 'avx2', not '", wanted, "'");
  if (avx2 == nullptr) fail_usage("TENSORFERRY_SIMD=avx2, but this CPU or build has no AVX2");
  return *avx2;
}

}  // namespace

const Kernels& portable_kernels() {
  static constexpr Kernels kPortable = {
      .name = "portable",
      .transpose = portable::transpose,
      .float_to_half = portable::cast<Float32, Float16>,
      .float_to_bfloat = portable::cast<Float32, BFloat16>,
      .half_to_float = portable::cast<Float16, Float32>,
      .bfloat_to_float = portable::cast<BFloat16, Float32>,
      .float_to_double = portable::cast<Float32, Float64>,
      .double_to_float = portable::cast<Float64, Float32>,
      .crc32 = portable::crc32,
      .scan = portable::scan,
      .parse = portable::parse<float>,
      .print = portable::print<float>,
  };
  return kPortable;
}

const Kernels& kernels() {
  static const Kernels& chosen = choose_kernels();
  return chosen;
}

}  // namespace tf
