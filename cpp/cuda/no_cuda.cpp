// Stands in for the CUDA path in an ordinary build.

#include "cuda/device.hpp"

namespace tf::cuda {
namespace {

[[noreturn]] void refuse() {
  fail_usage(
      "this build of tensorferry has no CUDA path; install it where nvcc is on the PATH with "
      "`pip install -C cmake.define.TENSORFERRY_CUDA=ON .`, or use --device cpu");
}

}  // namespace

bool built() { return false; }
int device_count() { return 0; }
void require() { refuse(); }
void visit_values(const Tensor& /*tensor*/, const Visitor& /*visitor*/) { refuse(); }
std::shared_ptr<void> upload(const Tensor& /*tensor*/, int /*device*/) { refuse(); }

}  // namespace tf::cuda
