// Spells the objects of a table, in binary and in text.

#include <charconv>

#include "engine/engine.hpp"
#include "engine/print.hpp"
#include "engine/reduce.hpp"
#include "formats/kaldi_entry.hpp"
#include "kernels/decimal.hpp"

namespace tf::kaldi {
namespace {

constexpr std::string_view kArrayEnd = "]\n";

/// Collects numbers that each have a size byte, or in text a space after them.
struct Numbers {
  bool binary;
  std::string bytes = {};

  template <class T>
  void add(T number) {
    std::array<char, kPrintSlack> item = {sizeof(T)};
    char* end = &item[1 + sizeof(T)];
    if (binary) {
      store(&item[1], number);
    } else {
      if constexpr (std::is_integral_v<T>) {
        end = std::to_chars(item.begin(), item.end(), number).ptr;
      } else {
        end = print_number(number, item.data());
      }
      *end++ = ' ';
    }
    bytes.append(item.data(), end);
  }
  /// Only binary has counts, and only text has marks.
  void count(std::int64_t number) {
    if (!std::in_range<std::int32_t>(number)) fail_input("Kaldi cannot store a size of ", number);
    if (binary) add(static_cast<std::int32_t>(number));
  }
  void mark(std::string_view text) {
    if (!binary) bytes += text;
  }
};

template <class T>
std::vector<T> read_all(const View& view) {
  std::vector<T> values(view.count());
  materialize(view, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

template <class T>
void add_all(const View& view, Numbers& numbers) {
  for (const T value : read_all<T>(view)) numbers.add(value);
}

void add_posterior(const std::vector<View>& parts, Numbers& numbers) {
  const auto counts = read_all<std::int32_t>(parts[0]);
  const auto ids = read_all<std::int32_t>(parts[1]);
  const auto weights = read_all<float>(parts[2]);
  const auto refuse = [&] {
    fail_input("a posterior's counts do not add up to its ", ids.size(), " ids and ", weights.size(),
               " weights");
  };
  if (ids.size() != weights.size()) refuse();
  numbers.count(std::ssize(counts));
  std::int64_t pair = 0;
  for (const std::int32_t count : counts) {
    if (count < 0 || count > std::ssize(ids) - pair) refuse();
    numbers.count(count);
    numbers.mark("[ ");
    for (const std::int64_t end = pair + count; pair < end; ++pair) {
      numbers.add(ids[pair]);
      numbers.add(weights[pair]);
    }
    numbers.mark("] ");
  }
  if (pair != std::ssize(ids)) refuse();
}

bool is_float_array(const std::vector<View>& values) {
  return values.size() == 1 && !values[0].dtype()->is_integer() && values[0].rank() != 0;
}

std::string array_start(const View& array, bool binary) {
  const bool is_matrix = array.rank() == 2;
  Numbers header = {.binary = binary};
  if (binary) header.bytes = {array.dtype() == dtypes::float64 ? 'D' : 'F', is_matrix ? 'M' : 'V', ' '};
  for (const std::int64_t size : array.shape()) header.count(size);
  header.mark(is_matrix && array.count() != 0 ? " [\n  " : " [ ");
  return header.bytes;
}

TextStyle row_style(const View& array) { return {array.shape().back(), " \n  ", " "}; }

std::string encode_numbers(const std::vector<View>& values, bool binary) {
  const View& first = values.at(0);
  Numbers numbers = {.binary = binary};
  if (values.size() == kPosteriorParts.size()) {
    add_posterior(values, numbers);
  } else if (first.dtype()->is_integer()) {
    if (first.rank() != 0) numbers.count(first.count());
    add_all<std::int32_t>(first, numbers);
  } else {
    first.dtype() == dtypes::float64 ? add_all<double>(first, numbers) : add_all<float>(first, numbers);
  }
  numbers.mark("\n");
  return numbers.bytes;
}

}  // namespace

void encode_object(const std::vector<View>& values, bool binary, const Visitor& visitor) {
  if (!is_float_array(values)) return visitor(as_bytes(encode_numbers(values, binary)));
  const View& array = values[0];
  visitor(as_bytes(array_start(array, binary)));
  if (binary) return stream_values(array, visitor);
  const TextStyle style = row_style(array);
  std::int64_t first = 0;
  stream_values(array, [&](Bytes piece) {
    if (!piece.empty()) print_values(array, style, first, piece, visitor);
    first += std::ssize(piece) / array.dtype()->size;
  });
  visitor(as_bytes(kArrayEnd));
}

void plan_object(const std::vector<View>& values, bool binary, const std::string& name, Plan& plan) {
  if (!is_float_array(values)) return plan.add_bytes(encode_numbers(values, binary));
  plan.add_bytes(array_start(values[0], binary));
  if (binary) return plan.add_tensor(values[0], name);
  plan.add_text(values[0], name, row_style(values[0]));
  plan.add_bytes(kArrayEnd);
}

}  // namespace tf::kaldi
