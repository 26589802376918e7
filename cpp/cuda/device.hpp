#pragma once

#include "tensor/view.hpp"

namespace tf::cuda {

/// Whether this build has the CUDA path.
bool built();

struct Devices {
  int count = 0;
  std::string problem;  // why there are none
};
/// The GPUs that can be used.
Devices devices();
/// Fails, saying what is missing, unless GPU number `device` can be used.
void require(int device);

/// As `tf::visit_values`, with the permute and the cast done on a GPU.
void visit_values(const View& tensor, int device, const Visitor& visitor);

/// Computes a tensor in C order into memory on a GPU, which no other work may be using, and waits for that.
void upload(const View& tensor, int device, void* to);

}  // namespace tf::cuda
