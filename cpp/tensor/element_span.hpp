#pragma once

#include <algorithm>
#include <array>

#include "io/span.hpp"

namespace tf {

/// A span that is computed a whole element at a time.
class ElementSpan : public Span {
 public:
  ElementSpan(std::string label, std::int64_t count, std::int64_t item_size)
      : Span(std::move(label), count * item_size), item_size_(item_size) {}

  void read(std::uint64_t offset, MutableBytes out) const final {
    while (!out.empty()) {
      const auto first = static_cast<std::int64_t>(offset / item_size_);
      const std::size_t within = offset % item_size_;
      std::size_t taken = std::min(out.size() - out.size() % item_size_, kWindow);
      if (within == 0 && taken != 0) {
        compute(first, static_cast<std::int64_t>(taken / item_size_), out.data());
      } else {
        std::array<std::byte, 16> element;
        compute(first, 1, element.data());
        taken = std::min(out.size(), item_size_ - within);
        std::copy_n(&element[within], taken, out.data());
      }
      offset += taken;
      out = out.subspan(taken);
    }
  }

 private:
  virtual void compute(std::int64_t first, std::int64_t count, std::byte* to) const = 0;

  std::size_t item_size_;
};

}  // namespace tf
