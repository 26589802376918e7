// Stands in for avx2/ on processors other than x86-64.

#include "kernels/kernels.hpp"

namespace tf {

const Kernels* avx2_kernels() { return nullptr; }

}  // namespace tf
