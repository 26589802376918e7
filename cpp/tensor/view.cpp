#include "tensor/view.hpp"

#include <algorithm>
#include <array>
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

std::shared_ptr<const View::Layout> View::shared(Layout layout) {
  constexpr std::size_t kRemembered = 61;
  thread_local std::array<std::shared_ptr<const Layout>, kRemembered> recent;
  auto hash = static_cast<std::size_t>(layout.stored->size);
  for (const std::int64_t size : layout.shape) hash = 31 * hash + size;
  std::shared_ptr<const Layout>& slot = recent.at(hash % kRemembered);
  if (!slot || slot->stored != layout.stored || slot->shape != layout.shape ||
      slot->strides != layout.strides)
    slot = std::make_shared<const Layout>(std::move(layout));
  return slot;
}

View View::with(Layout layout) const {
  View result = *this;
  result.layout_ = std::make_shared<const Layout>(std::move(layout));
  return result;
}

View::View(SpanPtr source, DType dtype, Shape shape, Shape strides, std::int64_t offset)
    : source_(std::move(source)), offset_(offset) {
  const std::int64_t elements = element_count(shape);
  if (strides.size() != shape.size()) {
    fail_input(source_->label(), ": a tensor has ", shape.size(), " sizes but ", strides.size(), " strides");
  }
  // A stride that no two elements differ by can be anything; make it harmless.
  std::int64_t dense = dtype->size;
  for (std::size_t i = shape.size(); i-- > 0; dense *= std::max<std::int64_t>(shape[i], 1)) {
    if (shape[i] == 1 || elements == 0) strides[i] = dense;
  }
  if (elements == 0) offset_ = 0;
  layout_ = shared({dtype, std::move(shape), std::move(strides), elements});
  const auto [begin, end] = extent();
  if (begin < 0 || static_cast<std::uint64_t>(end) > source_->size()) {
    fail_input(source_->label(), ": a ", dtype->name, " tensor of shape ", describe(this->shape()),
               " needs bytes ", begin, " to ", end, " of a storage that has ", source_->size());
  }
}

View::View(SpanPtr source, DType dtype, const Shape& shape)
    : View(std::move(source), dtype, shape, dense_strides(shape, dtype->size), 0) {}

bool View::is_contiguous() const {
  std::int64_t expected = stored_dtype()->size;
  for (std::size_t i = rank(); i-- > 0 && count() != 0; expected *= shape()[i]) {
    if (shape()[i] != 1 && strides()[i] != expected) return false;
  }
  return true;
}

std::pair<std::int64_t, std::int64_t> View::extent() const {
  if (count() == 0) return {0, 0};
  std::int64_t begin = offset_;
  std::int64_t end = checked_add(offset_, stored_dtype()->size);
  for (std::size_t i = 0; i < rank(); ++i) {
    std::int64_t& edge = strides()[i] < 0 ? begin : end;
    edge = checked_add(edge, checked_mul(shape()[i] - 1, strides()[i]));
  }
  return {begin, end};
}

void View::will_read() const {
  if (count() == 0) return;
  const auto [begin, end] = extent();
  source_->will_read(begin, end - begin);
}

View View::permute(const Shape& axes) const {
  Shape all(rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) {
    fail_input("cannot permute shape ", describe(shape()), " by axes ", describe(axes));
  }
  Layout permuted = *layout_;
  for (std::size_t i = 0; i < rank(); ++i) {
    permuted.shape[i] = shape()[axes[i]];
    permuted.strides[i] = strides()[axes[i]];
  }
  return with(std::move(permuted));
}

View View::reshape(const Shape& shape) const {
  if (element_count(shape) != count())
    fail_input("cannot reshape ", describe(layout_->shape), " to ", describe(shape));
  Layout reshaped = {stored_dtype(), shape, dense_strides(shape, stored_dtype()->size), count(), steps()};
  if (is_contiguous()) return with(std::move(reshaped));
  // It stays a view if the new axes only split up the coalesced ones.
  const View runs = coalesced();
  std::size_t run = runs.rank() - 1;
  std::int64_t covered = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    if (covered == runs.shape()[run]) {
      --run;
      covered = 1;
    }
    reshaped.strides[i] = runs.strides()[run] * covered;
    covered *= shape[i];
    if (runs.shape()[run] % covered != 0) return {as_span(*this), dtype(), shape};
  }
  return with(std::move(reshaped));
}

View View::slice(std::size_t axis, std::int64_t start, std::int64_t count, std::int64_t step) const {
  if (axis >= rank()) fail_input("shape ", describe(shape()), " has no axis ", axis);
  const auto inside = [&](std::int64_t index) { return index >= 0 && index < shape()[axis]; };
  if (count < 0 ||
      (count > 0 && !(inside(start) && inside(checked_add(start, checked_mul(count - 1, step)))))) {
    fail_input("cannot take ", count, " elements from ", start, " on axis ", axis, " of shape ",
               describe(shape()));
  }
  Layout sliced = *layout_;
  sliced.shape[axis] = count;
  sliced.count = element_count(sliced.shape);
  if (count > 1) sliced.strides[axis] *= step;
  View result = with(std::move(sliced));
  result.offset_ = result.count() == 0 ? 0 : offset_ + start * strides()[axis];
  return result;
}

View View::then(Step step) const {
  step.validate();
  Layout extended = *layout_;
  if (step.kind == Step::Kind::reinterpret && steps().empty()) {
    extended.stored = step.to;
  } else {
    extended.steps.push_back(std::move(step));
  }
  return with(std::move(extended));
}

View View::coalesced() const {
  Layout runs = {stored_dtype(), {}, {}, count(), steps()};
  for (std::size_t i = 0; i < rank() && count() > 1; ++i) {
    if (shape()[i] == 1) continue;
    if (!runs.shape.empty() && runs.strides.back() == strides()[i] * shape()[i]) {
      runs.shape.back() *= shape()[i];
      runs.strides.back() = strides()[i];
    } else {
      runs.shape.push_back(shape()[i]);
      runs.strides.push_back(strides()[i]);
    }
  }
  if (runs.shape.empty()) {
    runs.shape = {count()};
    runs.strides = {stored_dtype()->size};
  }
  return with(std::move(runs));
}

View View::stored() const {
  return steps().empty() ? *this : with({stored_dtype(), shape(), strides(), count()});
}

}  // namespace tf
