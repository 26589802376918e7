#pragma once

#include "tensor/computed_span.hpp"

namespace tf {

/// Takes `count` values that belong at `position` of a range. It may overwrite them.
using BatchSink = std::function<void(std::int64_t position, std::byte* values, std::int64_t count)>;

/// So many values stay in the nearest cache on their way from one step to the next.
inline constexpr std::int64_t kBatchLength = 2048;

/// A computed span that hands over its values as it makes them, so that a cast or a sum can take each batch
/// while it is in the nearest cache. Batches come in any order.
class BatchedSpan : public ComputedSpan {
 public:
  BatchedSpan(const std::vector<View>& inputs, std::int64_t count, DType dtype)
      : ComputedSpan(inputs, count, dtype), dtype_(dtype) {}

  /// Whether the tensor is a plain range of such a span.
  static bool is_batched(const View& tensor) {
    const auto* span = dynamic_cast<const BatchedSpan*>(tensor.source().get());
    return span != nullptr && tensor.is_contiguous() && tensor.stored_dtype() == span->dtype_ &&
           tensor.offset() % span->dtype_->size == 0;
  }

  /// Gives `sink` the values of a tensor that `is_batched`, before its steps.
  static void produce_stored(const View& tensor, const BatchSink& sink) {
    const auto& span = static_cast<const BatchedSpan&>(*tensor.source());
    span.produce(tensor.offset() / span.dtype_->size, tensor.count(), sink);
  }

  /// Writes the values of a tensor that `is_batched`, after its steps.
  static void read_batched(const View& tensor, std::byte* to) {
    const auto& span = static_cast<const BatchedSpan&>(*tensor.source());
    span.write(tensor.offset() / span.dtype_->size, tensor.count(), tensor.steps(), to);
  }

 protected:
  /// A span may know a shorter way through some steps.
  virtual void write(std::int64_t first, std::int64_t count, std::span<const Step> steps,
                     std::byte* to) const {
    produce(first, count, [&](std::int64_t position, const std::byte* values, std::int64_t length) {
      apply_steps(steps, values, to + position * steps.back().to->size, length);
    });
  }

 private:
  virtual void produce(std::int64_t first, std::int64_t count, const BatchSink& sink) const = 0;

  void compute(std::int64_t first, std::int64_t count, std::byte* to) const final {
    produce(first, count, [&](std::int64_t position, const std::byte* values, std::int64_t length) {
      std::copy_n(values, length * dtype_->size, to + position * dtype_->size);
    });
  }

  DType dtype_;
};

}  // namespace tf
