#include "tensor/tensor.hpp"

#include <algorithm>
#include <numeric>

namespace tf {

std::int64_t element_count(const Shape& shape) {
  if (shape.size() > kMostDimensions)
    fail_input("a tensor has ", shape.size(), " dimensions; the most is ", kMostDimensions);
  // Counted in the widest elements and without the zeros, so that no stride can overflow later.
  std::int64_t bytes = 16;
  for (const std::int64_t size : shape) {
    if (size < 0) fail_input("the shape ", describe(shape), " has a negative size");
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail_input("the shape ", describe(shape), " is impossibly large");
    }
  }
  return std::ranges::count(shape, 0) != 0 ? 0 : bytes / 16;
}

Shape dense_strides(const Shape& shape, std::int64_t item_size) {
  element_count(shape);
  Shape strides(shape.size());
  for (std::size_t i = shape.size(); i-- > 0;) {
    strides[i] = item_size;
    item_size *= std::max<std::int64_t>(shape[i], 1);
  }
  return strides;
}

std::string describe(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return join('[', text, ']');
}

Tensor::Tensor(StoragePtr storage, DType dtype, Shape shape, Shape strides, std::int64_t offset)
    : storage_(std::move(storage)),
      stored_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      offset_(offset),
      count_(element_count(shape_)) {
  if (strides_.size() != rank()) {
    fail_input(storage_->label(), ": a tensor has ", rank(), " sizes but ", strides_.size(), " strides");
  }
  // A stride that no two elements differ by can be anything; make it harmless.
  const Shape dense = dense_strides(shape_, dtype->size);
  for (std::size_t i = 0; i < rank(); ++i) {
    if (shape_[i] == 1 || count_ == 0) strides_[i] = dense[i];
  }
  if (count_ == 0) offset_ = 0;
  const auto [begin, end] = extent();
  if (begin < 0 || static_cast<std::uint64_t>(end) > storage_->size()) {
    fail_input(storage_->label(), ": a ", dtype->name, " tensor of shape ", describe(shape_), " needs bytes ",
               begin, " to ", end, " of a storage that has ", storage_->size());
  }
}

Tensor::Tensor(StoragePtr storage, DType dtype, const Shape& shape)
    : Tensor(std::move(storage), dtype, shape, dense_strides(shape, dtype->size), 0) {}

bool Tensor::is_contiguous() const {
  std::int64_t expected = stored_->size;
  for (std::size_t i = rank(); i-- > 0 && count_ != 0; expected *= shape_[i]) {
    if (shape_[i] != 1 && strides_[i] != expected) return false;
  }
  return true;
}

std::pair<std::int64_t, std::int64_t> Tensor::extent() const {
  if (count_ == 0) return {0, 0};
  std::int64_t begin = offset_;
  std::int64_t end = checked_add(offset_, stored_->size);
  for (std::size_t i = 0; i < rank(); ++i) {
    std::int64_t& edge = strides_[i] < 0 ? begin : end;
    edge = checked_add(edge, checked_mul(shape_[i] - 1, strides_[i]));
  }
  return {begin, end};
}

Tensor Tensor::permute(const Shape& axes) const {
  Shape all(rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) {
    fail_input("cannot permute shape ", describe(shape_), " by axes ", describe(axes));
  }
  Tensor result = *this;
  for (std::size_t i = 0; i < rank(); ++i) {
    result.shape_[i] = shape_[axes[i]];
    result.strides_[i] = strides_[axes[i]];
  }
  return result;
}

Tensor Tensor::reshape(const Shape& shape) const {
  if (element_count(shape) != count_)
    fail_input("cannot reshape ", describe(shape_), " to ", describe(shape));
  // It stays a view if the new axes only split up the coalesced ones.
  const Tensor runs = coalesced();
  Tensor result = runs;
  result.shape_ = shape;
  result.strides_ = dense_strides(shape, stored_->size);
  if (is_contiguous()) return result;
  std::size_t run = runs.rank() - 1;
  std::int64_t covered = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    if (covered == runs.shape_[run]) {
      --run;
      covered = 1;
    }
    result.strides_[i] = runs.strides_[run] * covered;
    covered *= shape[i];
    if (runs.shape_[run] % covered != 0) return {as_storage(*this), dtype(), shape};
  }
  return result;
}

Tensor Tensor::slice(std::size_t axis, std::int64_t start, std::int64_t count, std::int64_t step) const {
  if (axis >= rank()) fail_input("shape ", describe(shape_), " has no axis ", axis);
  const auto inside = [&](std::int64_t index) { return index >= 0 && index < shape_[axis]; };
  if (count < 0 ||
      (count > 0 && !(inside(start) && inside(checked_add(start, checked_mul(count - 1, step)))))) {
    fail_input("cannot take ", count, " elements from ", start, " on axis ", axis, " of shape ",
               describe(shape_));
  }
  Tensor result = *this;
  result.shape_[axis] = count;
  result.count_ = element_count(result.shape_);
  if (count > 1) result.strides_[axis] *= step;
  result.offset_ = result.count_ == 0 ? 0 : offset_ + start * strides_[axis];
  return result;
}

Tensor Tensor::then(Step step) const {
  step.validate();
  Tensor result = *this;
  if (step.kind == Step::Kind::reinterpret && steps_.empty()) {
    result.stored_ = step.to;
  } else {
    result.steps_.push_back(std::move(step));
  }
  return result;
}

Tensor Tensor::coalesced() const {
  Tensor result = *this;
  result.shape_.clear();
  result.strides_.clear();
  for (std::size_t i = 0; i < rank() && count_ > 1; ++i) {
    if (shape_[i] == 1) continue;
    if (!result.shape_.empty() && result.strides_.back() == strides_[i] * shape_[i]) {
      result.shape_.back() *= shape_[i];
      result.strides_.back() = strides_[i];
    } else {
      result.shape_.push_back(shape_[i]);
      result.strides_.push_back(strides_[i]);
    }
  }
  if (result.shape_.empty()) {
    result.shape_ = {count_};
    result.strides_ = {stored_->size};
  }
  return result;
}

Tensor Tensor::stored() const {
  Tensor result = *this;
  result.steps_.clear();
  return result;
}

}  // namespace tf
