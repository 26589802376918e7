#include <cuda_runtime.h>

#include <algorithm>

#include "base/error.hpp"
#include "cuda/device.hpp"
#include "cuda/runtime.hpp"

namespace tf::cuda {
namespace {

constexpr std::int64_t kMostBlocks = 1 << 16;

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Error(Error::Kind::system, join("CUDA cannot ", action, ": ", cudaGetErrorString(status)));
}

/// The current device belongs to the thread, and PyTorch relies on it: put it back.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "find the current device");
    check(cudaSetDevice(device), "select the device");
  }
  ~OnDevice() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_;
  int previous_ = 0;
};

template <class Operation>
__global__ void permute_tiles(const __grid_constant__ Permutation job, const typename Operation::In* from,
                              typename Operation::Out* to, Loss* total) {
  __shared__ SharedTile<Operation> shared;
  Loss loss;
  for (std::int64_t index = blockIdx.x, count = job.tile_count(); index < count; index += gridDim.x) {
    const Tile tile = locate_tile(job, index);
    load_tile<Operation>(job, tile, threadIdx.x, threadIdx.y, from, shared, loss);
    __syncthreads();
    store_tile<Operation>(job, tile, threadIdx.x, threadIdx.y, shared, to);
    __syncthreads();
  }
  if (loss.overflowed != 0) atomicAdd(&total->overflowed, loss.overflowed);
  if (loss.zeroed != 0) atomicAdd(&total->zeroed, loss.zeroed);
}

template <class Operation>
void launch(const Permutation& job, const void* from, void* to, Loss* loss, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(std::min(job.tile_count(), kMostBlocks));
  permute_tiles<Operation><<<blocks, dim3(kTile, kBlockRows), 0, stream>>>(
      job, static_cast<const typename Operation::In*>(from), static_cast<typename Operation::Out*>(to), loss);
}

}  // namespace

int device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

std::shared_ptr<void> allocate_on_device(std::size_t size, int device) {
  const OnDevice scope(device);
  void* memory = nullptr;
  check(cudaMalloc(&memory, size), "allocate device memory");
  return {memory, cudaFree};
}

std::shared_ptr<void> allocate_pinned(std::size_t size) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, size, cudaHostAllocPortable), "allocate pinned memory");
  return {memory, cudaFreeHost};
}

Stream::Stream(int device) : device_(device) {
  const OnDevice scope(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  handle_ = std::shared_ptr<CUstream_st>(stream, cudaStreamDestroy);
}

void Stream::copy(void* to, const void* from, std::size_t size) const {
  const OnDevice scope(device_);
  check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, static_cast<cudaStream_t>(handle_.get())), "copy");
}

void Stream::permute(const Permutation& job, const ElementOperation& operation, const void* from, void* to,
                     Loss* loss) const {
  const OnDevice scope(device_);
  const auto stream = static_cast<cudaStream_t>(handle_.get());
  with_operation(operation, [&](auto chosen) { launch<decltype(chosen)>(job, from, to, loss, stream); });
  check(cudaGetLastError(), "start a kernel");
}

void Stream::wait() const {
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(handle_.get())), "finish its work");
}

}  // namespace tf::cuda
