// Stands in for the CUDA path in an ordinary build.

#include "cuda/device.hpp"

namespace tf::cuda {
namespace {

constexpr const char* kProblem =
    "this build of tensorferry has no CUDA path; install it where nvcc is on the PATH with "
    "`pip install -C cmake.define.TENSORFERRY_CUDA=ON .`";

}  // namespace

bool built() { return false; }
Devices devices() { return {.count = 0, .problem = kProblem}; }
void require(int /*device*/) { fail_usage(kProblem, ", or use --device cpu"); }
void visit_values(const View& /*tensor*/, int device, const Visitor& /*visitor*/) { require(device); }
void upload(const View& /*tensor*/, int device, void* /*to*/) { require(device); }

}  // namespace tf::cuda
