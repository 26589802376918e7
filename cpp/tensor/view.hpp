#pragma once

#include <string>
#include <vector>

#include "io/span.hpp"
#include "tensor/step.hpp"

namespace tf {

using Shape = std::vector<std::int64_t>;

inline constexpr std::size_t kMostDimensions = 64;

/// The number of elements, after checking the rank, the signs and for overflow.
std::int64_t element_count(const Shape& shape);
/// C-order strides.
Shape dense_strides(const Shape& shape, std::int64_t item_size);
std::string describe(const Shape& shape);

/// A lazy, immutable tensor: a strided view of a span, and element-wise steps to run on what is read.
/// Construction proves that the view lies inside the span, and no operation reads anything.
class View {
 public:
  /// Offset and strides are in bytes.
  View(SpanPtr source, DType dtype, Shape shape, Shape strides, std::int64_t offset);
  View(SpanPtr source, DType dtype, const Shape& shape);

  DType dtype() const { return steps().empty() ? stored_dtype() : steps().back().to; }
  const Shape& shape() const { return layout_->shape; }
  std::size_t rank() const { return shape().size(); }
  std::int64_t count() const { return layout_->count; }
  std::int64_t size() const { return count() * dtype()->size; }

  const SpanPtr& source() const { return source_; }
  DType stored_dtype() const { return layout_->stored; }
  const Shape& strides() const { return layout_->strides; }
  std::int64_t offset() const { return offset_; }
  const std::vector<Step>& steps() const { return layout_->steps; }
  bool is_contiguous() const;
  /// The first and one past the last byte that the view touches.
  std::pair<std::int64_t, std::int64_t> extent() const;
  /// Tells the source that all of the view is about to be read.
  void will_read() const;

  View permute(const Shape& axes) const;
  View reshape(const Shape& shape) const;
  /// `count` elements of one axis, from `start`, `step` apart. A negative step reverses.
  View slice(std::size_t axis, std::int64_t start, std::int64_t count, std::int64_t step = 1) const;
  View then(Step step) const;
  /// The same elements in the same order, with as few axes as the strides allow (and at least one).
  View coalesced() const;
  /// The view alone, without the steps.
  View stored() const;

 private:
  /// All but where the bytes are. Copies of a view share it, and so do the equal layers of a large model.
  struct Layout {
    DType stored;
    Shape shape;
    Shape strides;
    std::int64_t count;
    std::vector<Step> steps = {};
  };

  static std::shared_ptr<const Layout> shared(Layout layout);
  /// A view of the same source.
  View with(Layout layout) const;

  SpanPtr source_;
  std::shared_ptr<const Layout> layout_;
  std::int64_t offset_;
};

View concat(const std::vector<View>& parts, std::size_t axis);
/// The tensor's values in C order, as a span that computes them when read.
SpanPtr as_span(const View& tensor);

}  // namespace tf
