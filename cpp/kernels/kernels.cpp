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
  for (const Kernels* set : supported_kernels()) {
    if (wanted.empty() || wanted == set->name) return *set;
  }
  fail_usage("TENSORFERRY_SIMD must be 'portable', or 'avx2' or 'avx512' on a CPU that has it, not '", wanted,
             "'");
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
      .crc32 = portable::crc<Polynomial::crc32>,
      .crc32c = portable::crc<Polynomial::crc32c>,
      .scan = portable::scan,
      .parse = portable::parse<float>,
      .print = portable::print<float>,
  };
  return kPortable;
}

std::vector<const Kernels*> supported_kernels() {
  std::vector sets = {avx512_kernels(), avx2_kernels(), &portable_kernels()};
  std::erase(sets, nullptr);
  return sets;
}

const Kernels& kernels() {
  static const Kernels& chosen = choose_kernels();
  return chosen;
}

}  // namespace tf
