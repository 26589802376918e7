#pragma once

#include "tensor/tensor.hpp"

namespace tf::cuda {

/// Whether this build has the CUDA path.
bool built();
/// The number of usable GPUs; 0 without the build or without a driver.
int device_count();
/// Fails, saying what is missing, unless a GPU can be used.
void require();

/// As `tf::visit_values`, with the permute and the cast done on the GPU.
void visit_values(const Tensor& tensor, const Visitor& visitor);

/// Computes a tensor into new memory on GPU number `device`, in C order.
std::shared_ptr<void> upload(const Tensor& tensor, int device);

}  // namespace tf::cuda
