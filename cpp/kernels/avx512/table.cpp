#include "kernels/avx512/avx512.hpp"

namespace tf {

const Kernels* avx512_kernels() {
  // Every CPU with VBMI2 has the other parts of AVX-512 that these use.
  if (avx2_kernels() == nullptr || !__builtin_cpu_supports("avx512vbmi2")) return nullptr;
  static const Kernels wide = [] {
    Kernels kernels = *avx2_kernels();
    kernels.name = "avx512";
    kernels.parse = avx512::parse;
    kernels.print = avx512::print;
    return kernels;
  }();
  return &wide;
}

}  // namespace tf
