#pragma once

#include <string>
#include <vector>

#include "io/storage.hpp"
#include "tensor/step.hpp"

namespace tf {

using Shape = std::vector<std::int64_t>;

inline constexpr std::size_t kMostDimensions = 64;

/// The number of elements, after checking the rank, the signs and for overflow.
std::int64_t element_count(const Shape& shape);
/// C-order strides.
Shape dense_strides(const Shape& shape, std::int64_t item_size);
std::string describe(const Shape& shape);

/// A lazy, immutable tensor: a strided view of a storage, and element-wise steps to run on what is read.
/// Construction proves that the view lies inside the storage, and no operation reads anything.
class Tensor {
 public:
  /// Offset and strides are in bytes.
  Tensor(StoragePtr storage, DType dtype, Shape shape, Shape strides, std::int64_t offset);
  Tensor(StoragePtr storage, DType dtype, const Shape& shape);

  DType dtype() const { return steps_.empty() ? stored_ : steps_.back().to; }
  const Shape& shape() const { return shape_; }
  std::size_t rank() const { return shape_.size(); }
  std::int64_t count() const { return count_; }
  std::int64_t size() const { return count_ * dtype()->size; }

  const StoragePtr& storage() const { return storage_; }
  DType stored_dtype() const { return stored_; }
  const Shape& strides() const { return strides_; }
  std::int64_t offset() const { return offset_; }
  const std::vector<Step>& steps() const { return steps_; }
  bool is_contiguous() const;
  /// The first and one past the last byte that the view touches.
  std::pair<std::int64_t, std::int64_t> extent() const;

  Tensor permute(const Shape& axes) const;
  Tensor reshape(const Shape& shape) const;
  /// `count` elements of one axis, from `start`, `step` apart. A negative step reverses.
  Tensor slice(std::size_t axis, std::int64_t start, std::int64_t count, std::int64_t step = 1) const;
  Tensor then(Step step) const;
  /// The same elements in the same order, with as few axes as the strides allow (and at least one).
  Tensor coalesced() const;
  /// The view alone, without the steps.
  Tensor stored() const;

 private:
  StoragePtr storage_;
  DType stored_;
  Shape shape_;
  Shape strides_;
  std::int64_t offset_;
  std::int64_t count_;
  std::vector<Step> steps_;
};

Tensor concat(const std::vector<Tensor>& parts, std::size_t axis);
/// The tensor's values in C order, as a storage that computes them when read.
StoragePtr as_storage(const Tensor& tensor);

}  // namespace tf
