#pragma once

#include "engine/plan.hpp"
#include "io/output.hpp"

namespace tf {

struct RunOptions {
  /// Whether layouts and casts are done on the GPU.
  bool cuda = false;
  /// Called now and then on the calling thread, with how much of `Plan::size()` is done.
  std::function<void(std::uint64_t)> progress;
};

/// Fills the plan into the file, checks the sources' CRCs, and returns the size of the file.
std::uint64_t write_plan(const Plan& plan, const Output& output, const RunOptions& options);

/// Computes a tensor into memory, in C order, and checks its sources' CRCs.
void materialize(const Tensor& tensor, std::byte* to);

/// Checks the stored CRCs that cover these tensors' sources, reading what has not been read yet.
void verify_sources(std::initializer_list<const Tensor*> tensors);

}  // namespace tf
