// Describes the values of a table's entry as views.

#include <algorithm>

#include "base/integer.hpp"
#include "formats/kaldi.hpp"
#include "formats/kaldi_entry.hpp"

namespace tf::kaldi {
namespace {

using Layout = Entry::Layout;

template <class T>
View copied(const std::vector<T>& values, DType dtype, const Shape& shape) {
  return {copy_memory(std::as_bytes(std::span(values))), dtype, shape};
}

std::int32_t read_int32(KaldiReader& reader) {
  const std::int64_t value = reader.binary() ? reader.integer() : reader.cursor().decimal("]");
  if (!std::in_range<std::int32_t>(value)) reader.cursor().fail(value, " does not fit in 32 bits");
  return static_cast<std::int32_t>(value);
}

View read_number(KaldiReader& reader, Content content) {
  if (content == Content::integers) return copied(std::vector{read_int32(reader)}, dtype_named("int32"), {});
  if (reader.ahead() == KaldiReader::Ahead::wide_number)
    return copied(std::vector{reader.real(true)}, dtypes::float64, {});
  return copied(std::vector{static_cast<float>(reader.real(false))}, dtypes::float32, {});
}

std::vector<View> read_posterior(KaldiReader& reader) {
  std::vector<std::int32_t> counts;
  std::vector<std::int32_t> ids;
  std::vector<float> weights;
  const auto read_pair = [&] {
    ids.push_back(read_int32(reader));
    weights.push_back(static_cast<float>(reader.real(false)));
    ++counts.back();
  };
  Cursor& cursor = reader.cursor();
  if (reader.binary()) {
    for (std::int64_t frames = reader.integer(); frames > 0; --frames) {
      counts.push_back(0);
      for (std::int64_t pairs = reader.integer(); pairs > 0; --pairs) read_pair();
    }
  } else {
    for (cursor.skip_space(); !cursor.at_end(); cursor.skip_space()) {
      if (!cursor.accept("[")) cursor.fail("expected '[' to open a frame but found ", quote(cursor.word()));
      counts.push_back(0);
      for (cursor.skip_space(); !cursor.accept("]"); cursor.skip_space()) read_pair();
    }
  }
  const DType int32 = dtype_named("int32");
  return {copied(counts, int32, {std::ssize(counts)}), copied(ids, int32, {std::ssize(ids)}),
          copied(weights, dtypes::float32, {std::ssize(weights)})};
}

/// Cuts one axis to "first:last", where both are included.
View cut_axis(const View& array, std::size_t axis, std::string_view bounds) {
  if (bounds.empty() || bounds == ":") return array;
  const std::size_t colon = bounds.find(':');
  const auto first = parse_integer<std::int32_t>(bounds.substr(0, colon));
  const auto last = parse_integer<std::int32_t>(bounds.substr(colon + 1));
  if (colon == std::string_view::npos || !first || !last)
    fail_input(quote(bounds), " is not a range like 0:9");
  const std::int64_t size = axis < array.rank() ? array.shape()[axis] : 0;
  // Like Kaldi, let the rows end up to three frames late: segment times are rounded.
  if (*first < 0 || *first > *last || *first >= size || *last >= size + (axis == 0 ? 3 : 0)) {
    fail_input("the range ", bounds, " does not lie in the shape ", describe(array.shape()));
  }
  return array.slice(axis, *first, std::min<std::int64_t>(*last, size - 1) - *first + 1);
}

View cut(const View& array, std::string_view range) {
  const std::size_t comma = range.find(',');
  const View rows = cut_axis(array, 0, range.substr(0, comma));
  return comma == std::string_view::npos ? rows : cut_axis(rows, 1, range.substr(comma + 1));
}

std::vector<View> whole_values(const Entry& entry, const SpanPtr& source, std::int64_t offset) {
  if (entry.layout == Layout::plain) {
    const auto header = static_cast<std::int64_t>(3 + entry.shape.size() * kItem);
    return {View(source, entry.dtype, entry.shape, dense_strides(entry.shape, entry.dtype->size),
                 offset + header)};
  }
  if (entry.layout == Layout::items && entry.content == Content::arrays) {
    const auto count = static_cast<std::int64_t>(entry.size / kItem - 1);
    return {View(source, dtype_named("int32"), {count}, {kItem}, count == 0 ? offset : offset + 6)};
  }
  // The slice starts where the file does, so that messages count its lines.
  Cursor cursor(slice(source, 0, offset + entry.size), offset);
  cursor.set_text(!entry.binary());
  KaldiReader reader(std::move(cursor));
  if (entry.content == Content::posteriors) return read_posterior(reader);
  if (entry.content != Content::arrays) return {read_number(reader, entry.content)};
  if (entry.layout == Layout::line) {
    const View wide = read_text_array(reader.cursor(), '\n', dtypes::int64).values;
    return {wide.then({Step::Kind::cast, dtypes::int64, dtype_named("int32")})};
  }
  const KaldiReader::Array array = reader.array(dtypes::float32);
  if (array.ragged) reader.cursor().fail("the matrix that ends here has rows of different lengths");
  if (array.values.count() == 0 && entry.layout == Layout::brackets && entry.is_matrix == true)
    return {array.values.reshape({0, 0})};
  return {array.values};
}

}  // namespace

std::vector<View> entry_values(const Entry& entry, bool lasting) {
  std::vector<View> values;
  if (entry.file && (lasting || entry.body.empty())) {
    values = whole_values(entry, entry.file, static_cast<std::int64_t>(entry.offset));
  } else {
    const Bytes body = as_bytes(entry.body);
    const Exposed borrowed = {.owner = {}, .data = const_cast<std::byte*>(body.data()), .writable = false};
    values = whole_values(
        entry, lasting ? copy_memory(body, "its value") : borrow_memory(borrowed, body.size(), "its value"),
        0);
  }
  if (entry.range.empty()) return values;
  if (entry.content != Content::arrays) fail_input("a range can be taken only of a matrix or a vector");
  return {cut(values[0], entry.range)};
}

}  // namespace tf::kaldi
