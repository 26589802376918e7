#include "kernels/strided_copy.hpp"

#include <algorithm>

namespace tf {
namespace {

template <class Body>
void for_each_index(std::span<const CopyAxis> axes, const std::byte* from, std::byte* to, const Body& body) {
  if (axes.empty()) return body(from, to);
  const CopyAxis& axis = axes.front();
  for (std::int64_t i = 0; i < axis.size; ++i) {
    for_each_index(axes.subspan(1), from + i * axis.from, to + i * axis.to, body);
  }
}

}  // namespace

void simplify(std::vector<CopyAxis>& axes) {
  std::erase_if(axes, [](const CopyAxis& axis) { return axis.size == 1; });
  std::ranges::sort(axes, std::greater(), &CopyAxis::to);
  for (std::size_t i = axes.size(); i-- > 1;) {
    const CopyAxis inner = axes[i];
    CopyAxis& outer = axes[i - 1];
    if (outer.from != inner.from * inner.size || outer.to != inner.to * inner.size) continue;
    outer = {outer.size * inner.size, inner.from, inner.to};
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

void strided_copy(const std::byte* from, std::byte* to, std::vector<CopyAxis> axes, std::int64_t item_size) {
  simplify(axes);
  if (axes.empty()) axes.push_back({1, item_size, item_size});
  const CopyAxis inner = axes.back();
  axes.pop_back();

  if (inner.from == item_size && inner.to == item_size) {
    return for_each_index(axes, from, to, [&](const std::byte* source, std::byte* target) {
      std::memcpy(target, source, inner.size * item_size);
    });
  }
  if (const auto found = std::ranges::find(axes, item_size, &CopyAxis::from);
      found != axes.end() && inner.to == item_size) {
    const CopyAxis along = *found;
    axes.erase(found);
    const auto transpose = kernels().transpose;
    return for_each_index(axes, from, to, [&](const std::byte* source, std::byte* target) {
      transpose({source, inner.from, target, along.to, inner.size, along.size, item_size});
    });
  }
  with_item_size(item_size, [&](auto size) {
    for_each_index(axes, from, to, [&](const std::byte* source, std::byte* target) {
      for (std::int64_t i = 0; i < inner.size; ++i)
        std::memcpy(target + i * inner.to, source + i * inner.from, size);
    });
  });
}

void portable::transpose(const Transposition& job) {
  constexpr std::ptrdiff_t kTile = 32;
  with_item_size(job.item_size, [job](auto size) {
    for (std::ptrdiff_t top = 0; top < job.rows; top += kTile) {
      const std::ptrdiff_t bottom = std::min(job.rows, top + kTile);
      for (std::ptrdiff_t column = 0; column < job.columns; ++column) {
        for (std::ptrdiff_t row = top; row < bottom; ++row) {
          std::memcpy(job.to + column * job.to_stride + row * size,
                      job.from + row * job.from_stride + column * size, size);
        }
      }
    }
  });
}

}  // namespace tf
