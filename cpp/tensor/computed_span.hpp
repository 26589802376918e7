#pragma once

#include <algorithm>

#include "tensor/element_span.hpp"
#include "tensor/read.hpp"

namespace tf {

/// A span whose elements are computed from other tensors, and so are covered by their checksums.
class ComputedSpan : public ElementSpan {
 public:
  ComputedSpan(const std::vector<View>& inputs, std::int64_t count, DType dtype)
      : ElementSpan(inputs.at(0).source()->label(), count, dtype->size) {
    for (const View& input : inputs) sources_.push_back(input.source());
  }

  void find_checksums(std::vector<const CrcSpan*>& found) const final {
    for (const SpanPtr& source : sources_) source->find_checksums(found);
  }
  void will_read(std::uint64_t /*offset*/, std::uint64_t amount) const final {
    if (amount != size()) return;
    for (const SpanPtr& source : sources_) source->will_read(0, source->size());
  }

 private:
  std::vector<SpanPtr> sources_;
};

inline View flattened(const View& tensor) { return tensor.reshape({tensor.count()}); }

/// Elements [first, first + count) of a float32 tensor, in C order.
inline std::vector<float> read_floats(const View& tensor, std::int64_t first, std::int64_t count) {
  std::vector<float> values(count);
  read_range(tensor, first, count, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

inline void require_dtype(const View& tensor, DType dtype, std::string_view role) {
  if (tensor.dtype() != dtype) fail_input(role, " must be ", dtype->name, ", not ", tensor.dtype()->name);
}

/// A rectangle of a matrix, and how many elements of a range come before it.
struct MatrixBox {
  std::int64_t row, rows, column, columns, before;
};

/// Cuts a range of a matrix's C order into the end of a row, whole rows, and the start of a row.
template <class Function>
void for_each_box(std::int64_t first, std::int64_t count, std::int64_t width, const Function& function) {
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t column = (first + done) % width;
    const std::int64_t columns = std::min(count - done, width - column);
    const std::int64_t rows = columns == width ? (count - done) / width : 1;
    function(MatrixBox{(first + done) / width, rows, column, columns, done});
    done += rows * columns;
  }
}

/// The same values, arranged so that many short reads of the C order are cheap even if it is transposed.
View read_in_bands(const View& tensor);

}  // namespace tf
