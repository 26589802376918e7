#include <algorithm>

#include "base/buffer.hpp"
#include "kernels/strided_copy.hpp"
#include "tensor/element_span.hpp"
#include "tensor/read.hpp"

namespace tf {
namespace {

/// Tensors side by side: row r of the result is row r of each part in turn.
class ConcatSpan final : public ElementSpan {
 public:
  ConcatSpan(std::vector<View> parts, std::int64_t rows, std::int64_t count)
      : ElementSpan(parts[0].source()->label(), count, parts[0].dtype()->size),
        parts_(std::move(parts)),
        item_size_(parts_[0].dtype()->size) {
    for (const View& part : parts_)
      starts_.push_back(starts_.back() + part.count() / std::max<std::int64_t>(rows, 1));
  }

  void find_checksums(std::vector<const CrcSpan*>& found) const override {
    for (const View& part : parts_) part.source()->find_checksums(found);
  }
  void will_read(std::uint64_t /*offset*/, std::uint64_t amount) const override {
    if (amount == size()) std::ranges::for_each(parts_, &View::will_read);
  }

 private:
  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    const std::int64_t width = starts_.back();
    while (count > 0) {
      const std::int64_t row = first / width;
      const std::int64_t column = first % width;
      const bool several_rows = column == 0 && count >= 2 * width;
      const std::int64_t taken =
          several_rows ? read_rows(row, count / width, to) : read_run(row, column, count, to);
      first += taken;
      count -= taken;
      to += taken * item_size_;
    }
  }

  std::int64_t read_run(std::int64_t row, std::int64_t column, std::int64_t most, std::byte* to) const {
    const std::size_t part = std::ranges::upper_bound(starts_, column) - starts_.begin() - 1;
    const std::int64_t count = std::min(most, starts_[part + 1] - column);
    read_range(parts_[part], row * (starts_[part + 1] - starts_[part]) + column - starts_[part], count, to);
    return count;
  }

  std::int64_t read_rows(std::int64_t row, std::int64_t rows, std::byte* to) const {
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      const std::int64_t width = starts_[part + 1] - starts_[part];
      if (width == 0) continue;
      const Scratch block(rows * width * item_size_);
      read_range(parts_[part], row * width, rows * width, block.data());
      strided_copy(block.data(), to + starts_[part] * item_size_,
                   {{rows, width * item_size_, starts_.back() * item_size_}, {width, item_size_, item_size_}},
                   item_size_);
    }
    return rows * starts_.back();
  }

  std::vector<View> parts_;
  std::int64_t item_size_;
  Shape starts_ = {0};
};

}  // namespace

View concat(const std::vector<View>& parts, std::size_t axis) {
  if (parts.empty()) fail_input("there is nothing to concatenate");
  const View& first = parts[0];
  if (axis >= first.rank()) fail_input("shape ", describe(first.shape()), " has no axis ", axis);
  if (parts.size() == 1) return first;
  Shape shape = first.shape();
  shape[axis] = 0;
  for (const View& part : parts) {
    Shape expected = first.shape();
    if (part.rank() == first.rank()) expected[axis] = part.shape()[axis];
    if (part.shape() != expected || part.dtype() != first.dtype()) {
      fail_input("cannot concatenate ", first.dtype()->name, " ", describe(first.shape()), " and ",
                 part.dtype()->name, " ", describe(part.shape()), " on axis ", axis);
    }
    shape[axis] = checked_add(shape[axis], expected[axis]);
  }
  const std::int64_t rows = element_count({shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(axis)});
  return {std::make_shared<ConcatSpan>(parts, rows, element_count(shape)), first.dtype(), shape};
}

SpanPtr as_span(const View& tensor) {
  if (tensor.steps().empty() && tensor.is_contiguous())
    return slice(tensor.source(), tensor.offset(), tensor.size());
  return std::make_shared<ConcatSpan>(std::vector{tensor}, 1, tensor.count());
}

}  // namespace tf
