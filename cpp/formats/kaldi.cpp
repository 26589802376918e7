#include "formats/kaldi.hpp"

#include <algorithm>

#include "kernels/decimal.hpp"

namespace tf {
namespace {

using namespace std::string_view_literals;

std::int64_t triangle_size(std::int64_t rows) { return rows * (rows + 1) / 2; }

}  // namespace

void KaldiReader::read_header() { cursor_.set_text(!cursor_.accept("\0B"sv)); }

void KaldiReader::skip_space() {
  if (!binary()) cursor_.skip_space();
}

KaldiReader::Ahead KaldiReader::ahead() {
  skip_space();
  const std::string_view next = cursor_.lookahead(24);
  if (next.empty()) return Ahead::end;
  if (next[0] == '<') return Ahead::token;
  const bool flag = next[0] == 'T' || next[0] == 'F';
  if (binary()) {
    if (next[0] == 4) return Ahead::number;
    if (next[0] == 8) return Ahead::wide_number;
    for (const std::string_view token : {"FM ", "DM ", "FV ", "DV ", "FP ", "DP ", "CM ", "CM2 ", "CM3 "}) {
      if (next.starts_with(token)) return Ahead::array;
    }
    return flag ? Ahead::boolean : Ahead::word;
  }
  if (next[0] == '[') return Ahead::array;
  const std::string_view word = next.substr(0, std::ranges::find_if(next, is_space) - next.begin());
  if (flag && word.size() == 1) return Ahead::boolean;
  return parse_number<double>(word) ? Ahead::number : Ahead::word;
}

std::string KaldiReader::token() {
  skip_space();
  if (cursor_.at_end()) cursor_.fail("a token is due but the data ends; the file may be cut off");
  const std::uint64_t start = cursor_.offset();
  std::string text = cursor_.word(cursor_.peek() == '<' && !binary() ? "[" : "");
  if (text.empty() || std::ranges::any_of(text, [](unsigned char byte) { return byte < ' '; })) {
    cursor_.seek(start);
    cursor_.fail("expected a token but found ", quote(cursor_.lookahead(16)));
  }
  if (is_space(cursor_.peek())) cursor_.skip(1);
  return text;
}

void KaldiReader::size_byte(int size, const char* what) {
  if (!cursor_.at_end() && cursor_.peek() != size)
    cursor_.fail("expected ", what, " but found ", quote(cursor_.lookahead(16)));
  cursor_.skip(1);
}

std::int64_t KaldiReader::integer() {
  if (!binary()) return cursor_.decimal("[");
  size_byte(4, "an integer");
  return cursor_.read<std::int32_t>();
}

double KaldiReader::real(bool wide) {
  if (binary()) {
    if (cursor_.accept("\x08")) return cursor_.read<double>();
    size_byte(4, "a real number");
    return cursor_.read<float>();
  }
  cursor_.skip_space();
  const std::string word = cursor_.word("[]");
  if (const auto value = parse_number<double>(word); value && wide) return *value;
  if (const auto value = parse_number<float>(word)) return *value;
  cursor_.fail("expected a real number but found ", cursor_.at_end() ? "the end of the data" : quote(word));
}

bool KaldiReader::boolean() {
  skip_space();
  if (cursor_.accept("T")) return true;
  if (!cursor_.accept("F")) cursor_.fail("expected T or F but found ", quote(cursor_.lookahead(16)));
  return false;
}

Shape KaldiReader::integers(std::int64_t count) {
  cursor_.require(count, 1);
  Limit::named("objects").check(count, cursor_.source()->label() + ": a list of integers");
  Shape values(count);
  for (std::int64_t& value : values) value = integer();
  return values;
}

Shape KaldiReader::int_vector(std::int64_t width) {
  Shape values;
  if (binary()) {
    size_byte(4, "an integer vector");
    const std::string_view raw = cursor_.take(cursor_.require(cursor_.read<std::int32_t>(), 4 * width));
    for (std::size_t at = 0; at < raw.size(); at += 4) values.push_back(load<std::int32_t>(&raw[at]));
    return values;
  }
  cursor_.skip_space();
  if (!cursor_.accept("["))
    cursor_.fail("expected '[' to open an integer vector but found ", quote(cursor_.lookahead(16)));
  const Limit objects = Limit::named("objects");
  for (cursor_.skip_space(); !cursor_.accept("]"); cursor_.skip_space()) {
    values.push_back(cursor_.decimal(",]"));
    objects.check(values.size(), cursor_.source()->label());
    cursor_.accept(",");
  }
  if (values.size() % width != 0) cursor_.fail("a vector of pairs has an odd number of integers");
  return values;
}

KaldiReader::Array KaldiReader::binary_array() {
  if (ahead() != Ahead::array && cursor_.remaining() > 3) {
    cursor_.fail("expected a matrix or a vector but found ", quote(cursor_.lookahead(16)));
  }
  cursor_.require(4, 1);
  const std::string kind = token();
  if (kind[0] == 'C') return {read_compressed_matrix(cursor_, kind)};
  const DType dtype = kind[0] == 'D' ? dtypes::float64 : dtypes::float32;
  Shape shape = integers(kind[1] == 'M' ? 2 : 1);
  if (std::ranges::min(shape) < 0) cursor_.fail("the shape ", describe(shape), " has a negative size");
  const bool packed = kind[1] == 'P';
  if (packed) shape[0] = triangle_size(shape[0]);
  const std::int64_t count = shape.size() == 2 ? shape[0] * shape[1] : shape[0];
  return {{cursor_.span(cursor_.require(count, dtype->size)), dtype, shape}, false, packed};
}

KaldiReader::Array KaldiReader::array(DType text_dtype) {
  if (binary()) return binary_array();
  cursor_.skip_space();
  if (!cursor_.accept("[")) {
    cursor_.fail(
        "expected '[' to open a matrix or a vector but ",
        cursor_.at_end() ? "the data ends; the file may be cut off" : "found " + quote(cursor_.word()));
  }
  const std::string_view opening = cursor_.lookahead(80);
  const std::size_t first = opening.find_first_not_of(" \t\r");
  const bool starts_on_next_line = first != std::string_view::npos && opening[first] == '\n';
  // Kaldi indents the rows of an ordinary matrix, and not those of a packed one.
  const bool unindented = starts_on_next_line && first + 1 < opening.size() && !is_space(opening[first + 1]);
  const auto [values, rows, ragged] = read_text_array(cursor_, ']', text_dtype);
  if (ragged && unindented && rows <= INT32_MAX && values.count() == triangle_size(rows))
    return {values, true, true};
  if (ragged || rows == 0 || (rows == 1 && !starts_on_next_line)) return {values, ragged};
  return {values.reshape({rows, values.count() / rows})};
}

}  // namespace tf
