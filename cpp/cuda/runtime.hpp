#pragma once

// The few things that the pipeline needs from CUDA. Tests supply a host version of the same.

#include <cstddef>
#include <memory>

#include "cuda/permute.hpp"

namespace tf::cuda {

/// Each of these uses only the GPU that it names, and leaves the thread's own choice of GPU as it was.
std::shared_ptr<void> allocate_on_device(std::size_t size, int device);
std::shared_ptr<void> allocate_pinned(std::size_t size, int device);

/// A queue of work on one GPU. Everything but `wait` returns at once.
class Stream {
 public:
  explicit Stream(int device);

  void copy(void* to, const void* from, std::size_t size) const;
  void permute(const Permutation& job, const ElementOperation& operation, const void* from, void* to,
               Loss* loss) const;
  void wait() const;

 private:
  int device_;
  std::shared_ptr<void> handle_;
};

}  // namespace tf::cuda
