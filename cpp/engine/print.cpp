#include "engine/print.hpp"

#include <algorithm>

#include "base/buffer.hpp"
#include "kernels/decimal.hpp"

namespace tf {

void print_values(const View& tensor, const TextStyle& style, std::int64_t first, Bytes values,
                  const Visitor& visitor) {
  const bool narrow = tensor.dtype() == dtypes::float32;
  const auto print = narrow ? kernels().print : portable::print<double>;
  const std::int64_t item_size = tensor.dtype()->size;
  const std::int64_t total = std::ssize(values) / item_size;
  const std::size_t longest_row_end = std::max(style.row_end.size(), style.last_row_end.size());
  const Scratch text(total * (narrow ? kPrintedFloat + 1 : kPrintedDouble) +
                     (total / style.row_length + 1) * longest_row_end + kPrintSlack);
  char* to = text.chars();
  for (const std::int64_t end = first + total; first < end;) {
    const std::int64_t count = std::min(end - first, style.row_length - first % style.row_length);
    to = print(values.data(), count, to);
    values = values.subspan(count * item_size);
    first += count;
    if (first % style.row_length != 0) continue;
    to = std::ranges::copy(first == tensor.count() ? style.last_row_end : style.row_end, to - 1).out;
  }
  visitor(text.bytes().first(to - text.chars()));
}

}  // namespace tf
