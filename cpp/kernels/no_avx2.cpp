// Stands in for avx2/ and avx512/ on processors other than x86-64.

#include "kernels/arithmetic.hpp"
#include "kernels/kernels.hpp"

namespace tf {

const Kernels* avx2_kernels() { return nullptr; }
const Kernels* avx512_kernels() { return nullptr; }
const Arithmetic* avx2_arithmetic() { return nullptr; }

}  // namespace tf
