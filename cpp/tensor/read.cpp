#include "tensor/read.hpp"

#include <algorithm>
#include <numeric>

#include "base/buffer.hpp"
#include "kernels/strided_copy.hpp"
#include "tensor/batched_span.hpp"

namespace tf {
namespace {

// Gaps up to this long are cheaper to pass over than to start another read for.
constexpr std::int64_t kHarmlessGap = 8 * KiB;

std::vector<CopyAxis> copy_axes(const Shape& shape, const Shape& from, const Shape& to) {
  std::vector<CopyAxis> axes(shape.size());
  for (std::size_t i = 0; i < axes.size(); ++i) axes[i] = {shape[i], from[i], to[i]};
  return axes;
}

/// Copies a view into memory with the given strides, never looking at more than a window of it.
class Gather {
 public:
  Gather(const View& view, Shape strides) : order_(storage_order(view)), strides_(std::move(strides)) {}

  void run(const View& view, std::byte* to) const {
    const auto [begin, end] = view.extent();
    const std::size_t axis = outermost(view);
    const std::int64_t size = view.shape()[axis];
    const std::int64_t stride = std::abs(view.strides()[axis]);
    const std::int64_t slice_span = end - begin - (size - 1) * stride;
    const std::int64_t window = kWindow;
    const bool has_long_gaps = size > 1 && stride - slice_span > kHarmlessGap;

    if (view.source()->in_memory() || (end - begin <= window && !has_long_gaps)) return copy(view, to);
    if (has_long_gaps && view.size() <= window && transposes(view)) return pack_then_copy(view, to);
    // Slabs of whole slices; a multiple of 64 of them keeps a transpose on its fast path.
    std::int64_t step = (window - slice_span) / std::max<std::int64_t>(stride, 1) + 1;
    if (has_long_gaps) step = transposes(view) ? window / (view.size() / size) : 1;
    step = std::max<std::int64_t>(1, step >= 64 ? step - step % 64 : step);
    for (std::int64_t at = 0; at < size; at += step) {
      run(view.slice(axis, at, std::min(step, size - at)), to + at * strides_[axis]);
    }
  }

 private:
  std::size_t outermost(const View& view) const {
    const auto found =
        std::ranges::find_if(order_, [&](std::int64_t axis) { return view.shape()[axis] > 1; });
    return found != order_.end() ? *found : 0;
  }

  bool transposes(const View& view) const {
    return !std::ranges::is_sorted(order_, std::greater(), [&](std::int64_t axis) {
      return strides_[axis];
    }) && view.count() > view.shape()[outermost(view)];
  }

  void copy(const View& view, std::byte* to) const {
    const auto [begin, end] = view.extent();
    auto axes = copy_axes(view.shape(), view.strides(), strides_);
    const std::int64_t item_size = view.dtype()->size;
    simplify(axes);
    if (axes.size() == 1 && axes[0].from == item_size && axes[0].to == item_size) {
      return view.source()->read(begin, {to, static_cast<std::size_t>(end - begin)});
    }
    const std::int64_t lead = view.offset() - begin;
    view.source()->visit(begin, end - begin,
                         [&](Bytes span) { strided_copy(span.data() + lead, to, axes, item_size); });
  }

  /// Reads scattered runs next to each other first, so that they can be transposed as one block.
  void pack_then_copy(const View& view, std::byte* to) const {
    const Scratch packed(view.size());
    const View ordered = view.permute(order_);
    const Shape dense = dense_strides(ordered.shape(), view.dtype()->size);
    Gather(ordered, dense).run(ordered, packed.data());
    Shape from(order_.size());
    for (std::size_t i = 0; i < order_.size(); ++i) from[order_[i]] = dense[i];
    strided_copy(packed.data(), to, copy_axes(view.shape(), from, strides_), view.dtype()->size);
  }

  Shape order_;
  Shape strides_;
};

void read_stored(const View& view, std::byte* to) {
  if (view.is_contiguous())
    return view.source()->read(view.offset(), {to, static_cast<std::size_t>(view.size())});
  const View runs = view.coalesced();
  Gather(runs, dense_strides(runs.shape(), runs.dtype()->size)).run(runs, to);
}

/// Reads a range as a ragged head, a block of whole slices and a ragged tail.
void read_range_from_axis(const View& tensor, std::size_t axis, std::int64_t first, std::int64_t count,
                          std::byte* to) {
  const std::int64_t per_slice = tensor.count() / tensor.shape()[axis];
  while (count > 0) {
    const std::int64_t index = first / per_slice;
    const std::int64_t within = first % per_slice;
    const bool whole = within == 0 && count >= per_slice;
    const std::int64_t taken = whole ? count - count % per_slice : std::min(count, per_slice - within);
    if (whole) {
      read_values(tensor.slice(axis, index, taken / per_slice), to);
    } else {
      read_range_from_axis(tensor.slice(axis, index, 1), axis + 1, within, taken, to);
    }
    first += taken;
    count -= taken;
    to += taken * tensor.dtype()->size;
  }
}

}  // namespace

Shape storage_order(const View& tensor) {
  Shape order(tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::int64_t axis) { return std::pair(-std::abs(tensor.strides()[axis]), axis); });
  return order;
}

void read_values(const View& tensor, std::byte* to) {
  if (tensor.count() == 0) return;
  if (tensor.steps().empty()) return read_stored(tensor, to);
  if (BatchedSpan::is_batched(tensor)) return BatchedSpan::read_batched(tensor, to);
  visit_values(tensor.stored(),
               [&](Bytes stored) { apply_steps(tensor.steps(), stored.data(), to, tensor.count()); });
}

void read_range(const View& tensor, std::int64_t first, std::int64_t count, std::byte* to) {
  if (count > 0) read_range_from_axis(tensor.coalesced(), 0, first, count, to);
}

void visit_values(const View& tensor, const Visitor& visitor) {
  if (tensor.count() == 0) return visitor({});
  if (tensor.steps().empty() && tensor.is_contiguous()) {
    return tensor.source()->visit(tensor.offset(), tensor.size(), visitor);
  }
  const Scratch values(tensor.size());
  read_values(tensor, values.data());
  visitor(values.bytes());
}

}  // namespace tf
