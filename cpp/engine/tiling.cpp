#include "engine/tiling.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "tensor/read.hpp"

namespace tf {
namespace {

// A streamed piece stays in the core's own cache from being read to being written.
constexpr std::int64_t kStreamedPiece = MiB;
// A transposed piece should be large, so that both its reads and its writes are long.
constexpr std::int64_t kLargestPiece = 16 * MiB;
constexpr std::int64_t kAllPieces = 48 * MiB;
constexpr std::int64_t kShortestRead = 4 * KiB;

}  // namespace

Tiling::Tiling(const View& tensor, Options options) : tensor_(tensor.coalesced()) {
  if (tensor_.count() == 0) return;
  const Shape& shape = tensor_.shape();
  const std::int64_t item_size = tensor_.dtype()->size;
  const std::int64_t widest = std::max(item_size, tensor_.stored_dtype()->size);
  const bool transposed = tensor_.rank() > 1 && !std::ranges::is_sorted(storage_order(tensor_));
  std::int64_t bytes = options.piece_size;
  if (bytes == 0)
    bytes =
        transposed ? std::clamp(kAllPieces / thread_count(), kStreamedPiece, kLargestPiece) : kStreamedPiece;
  const std::int64_t elements = std::max<std::int64_t>(bytes / widest, 1);

  std::int64_t per_index = tensor_.count() / shape[0];
  while (per_index > elements) {
    outer_ *= shape[axis_];
    per_index /= shape[++axis_];
  }
  slab_ = elements / per_index;

  const std::int64_t least_rows =
      std::min({shape[0], elements, kShortestRead / tensor_.stored_dtype()->size});
  if (options.scattered && transposed && tensor_.rank() == 2 && elements / shape[1] < least_rows) {
    axis_ = 0;
    outer_ = 1;
    slab_ = least_rows;
    tile_ = elements / slab_;
    tiles_ = ceil_div(shape[1], tile_);
  } else if (transposed && slab_ > 64 && slab_ < shape[axis_]) {
    slab_ -= slab_ % 64;
  } else if (tensor_.rank() == 1 && shape[0] > slab_) {
    short_by_ = static_cast<std::int64_t>(options.file_offset / item_size % slab_);
  }
  slabs_ = ceil_div(shape[axis_] + short_by_, slab_);
}

Piece Tiling::operator[](std::size_t index) const {
  const Shape& shape = tensor_.shape();
  const Shape strides = dense_strides(shape, 1);
  Piece piece = {.box = tensor_, .first = 0, .runs = 1, .run_stride = 0};
  const auto narrow = [&](std::size_t axis, std::int64_t begin, std::int64_t end) {
    begin = std::max<std::int64_t>(begin, 0);
    piece.box = piece.box.slice(axis, begin, std::min(end, shape[axis]) - begin);
    piece.first += begin * strides[axis];
  };

  const auto number = static_cast<std::int64_t>(index);
  const std::int64_t slab_start = number / tiles_ % slabs_ * slab_ - short_by_;
  narrow(axis_, slab_start, slab_start + slab_);
  std::int64_t outer = number / tiles_ / slabs_;
  for (std::size_t axis = axis_; axis-- > 0; outer /= shape[axis])
    narrow(axis, outer % shape[axis], outer % shape[axis] + 1);
  if (tile_ != 0) {
    narrow(1, number % tiles_ * tile_, (number % tiles_ + 1) * tile_);
    piece.runs = piece.box.shape()[0];
    piece.run_stride = shape[1];
  }
  return piece;
}

}  // namespace tf
