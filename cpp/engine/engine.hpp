#pragma once

#include "engine/plan.hpp"
#include "io/output.hpp"
#include "tensor/read.hpp"

namespace tf {

struct RunOptions {
  /// What computes the values of each piece: the CPU, unless a device's function is put here.
  std::function<void(const View&, const Visitor&)> compute = visit_values;
  /// Called now and then on the calling thread, with how much of the plans' `size()` is done.
  std::function<void(std::uint64_t)> progress;
};

struct PlannedFile {
  const Plan* plan;
  const Output* output;
};

/// Fills several files at once, checks the sources' CRCs, and returns the sum of the files' sizes.
std::uint64_t write_plans(std::span<const PlannedFile> files, const RunOptions& options);

/// Computes a tensor into memory, in C order, and checks its sources' CRCs.
void materialize(const View& tensor, std::byte* to);

/// Checks the stored CRCs that cover these tensors' sources, reading what has not been read yet.
void verify_sources(std::initializer_list<const View*> tensors);

}  // namespace tf
