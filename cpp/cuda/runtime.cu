#include <cuda_runtime.h>
#include <dlfcn.h>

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

/// The driver's calls for a thread's current context. The runtime loads the driver, and offers none like
/// them.
struct Contexts {
  int (*get)(void** context) = nullptr;
  int (*set)(void* context) = nullptr;

  Contexts() {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (driver == nullptr) return;
    get = reinterpret_cast<decltype(get)>(dlsym(driver, "cuCtxGetCurrent"));
    set = reinterpret_cast<decltype(set)>(dlsym(driver, "cuCtxSetCurrent"));
  }
};

/// Makes a GPU current, and then puts back the thread's context, on which PyTorch relies.
///
/// A thread that has no context is left with none. The runtime would say that it is on GPU 0, and selecting
/// that again would open a context there.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    if (contexts().get != nullptr && contexts().get(&previous_) != 0) previous_ = nullptr;
    status_ = cudaSetDevice(device);
  }
  ~OnDevice() {
    if (contexts().set != nullptr) contexts().set(previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  cudaError_t status() const { return status_; }

 private:
  static const Contexts& contexts() {
    static const Contexts instance;
    return instance;
  }

  void* previous_ = nullptr;
  cudaError_t status_;
};

/// Runs `call` with a GPU current, and returns its status.
template <class Call>
cudaError_t on_device(int device, const Call& call) {
  const OnDevice scope(device);
  return scope.status() == cudaSuccess ? call() : scope.status();
}

template <class T>
std::shared_ptr<void> owned(T* resource, int device, cudaError_t (*release)(T*)) {
  return {resource, [=](T* last) { on_device(device, [&] { return release(last); }); }};
}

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

Devices devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return {.count = count, .problem = count == 0 ? "there is no GPU" : ""};
  cudaGetLastError();
  return {.count = 0,
          .problem = join(cudaGetErrorString(status), " (this build uses CUDA ", CUDART_VERSION / 1000, ")")};
}

std::shared_ptr<void> allocate_on_device(std::size_t size, int device) {
  void* memory = nullptr;
  check(on_device(device, [&] { return cudaMalloc(&memory, size); }), "allocate device memory");
  return owned(memory, device, cudaFree);
}

std::shared_ptr<void> allocate_pinned(std::size_t size, int device) {
  void* memory = nullptr;
  check(on_device(device, [&] { return cudaHostAlloc(&memory, size, cudaHostAllocDefault); }),
        "allocate pinned memory");
  return owned(memory, device, cudaFreeHost);
}

Stream::Stream(int device) : device_(device) {
  cudaStream_t stream = nullptr;
  check(on_device(device, [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); }),
        "create a stream");
  handle_ = owned(stream, device, cudaStreamDestroy);
}

void Stream::copy(void* to, const void* from, std::size_t size) const {
  const auto stream = static_cast<cudaStream_t>(handle_.get());
  check(on_device(device_, [&] { return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream); }),
        "copy");
}

void Stream::permute(const Permutation& job, const ElementOperation& operation, const void* from, void* to,
                     Loss* loss) const {
  const auto start = [&] {
    const auto stream = static_cast<cudaStream_t>(handle_.get());
    with_operation(operation, [&](auto chosen) { launch<decltype(chosen)>(job, from, to, loss, stream); });
    return cudaGetLastError();
  };
  check(on_device(device_, start), "start a kernel");
}

void Stream::wait() const {
  const auto stream = static_cast<cudaStream_t>(handle_.get());
  check(on_device(device_, [&] { return cudaStreamSynchronize(stream); }), "finish its work");
}

}  // namespace tf::cuda
