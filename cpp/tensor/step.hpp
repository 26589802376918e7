#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "kernels/kernels.hpp"
#include "tensor/dtype.hpp"

namespace tf {

/// Adds up what the casts that share it have lost, and decides whether an overflow is an error.
struct CastTally {
  bool allow_overflow = false;
  std::atomic<std::uint64_t> overflowed = 0;
  std::atomic<std::uint64_t> zeroed = 0;
};

/// An element-wise operation. These commute with every change of layout, so they always run last.
struct Step {
  enum class Kind : std::uint8_t { swap_bytes, reinterpret, cast, scale, add, negate, conjugate };

  Kind kind;
  DType from;
  DType to;
  double operand = 0;
  std::shared_ptr<CastTally> tally = nullptr;

  /// Fails if the operation is not defined for these types.
  void validate() const;
  /// Counts the loss, and fails on an overflow that is not allowed.
  void account(const CastLoss& loss) const;
};

/// Runs a chain of steps over `count` elements, a cache-sized batch at a time.
void apply_steps(std::span<const Step> steps, const std::byte* from, std::byte* to, std::size_t count);

}  // namespace tf
