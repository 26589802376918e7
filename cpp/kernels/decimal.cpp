#include "kernels/decimal.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <memory>

#include "base/integer.hpp"

namespace tf {
namespace {

/// For a number that is out of range: whether it is too small rather than too large.
bool is_below_one(std::string_view word) {
  const std::size_t mark = std::min(word.find_first_of("eE"), word.size());
  const std::string_view digits = word.substr(0, mark);
  const auto point = static_cast<std::int64_t>(std::min(digits.find('.'), digits.size()));
  const auto leading = static_cast<std::int64_t>(digits.find_first_of("123456789"));
  if (mark == word.size()) return point < leading;
  const auto exponent = parse_number<std::int64_t>(word.substr(mark + 1));
  return exponent ? *exponent < leading - point : word[mark + 1] == '-';
}

template <class T>
std::optional<T> parse_real(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  const char* begin = std::to_address(word.begin());
  const char* end = begin + word.size();
  T value = 0;
  const auto [stop, error] = std::from_chars(begin, end, value);
  if (stop != end) return std::nullopt;
  if (error == std::errc::result_out_of_range && is_below_one(word)) return word[0] == '-' ? -T{0} : T{0};
  return error == std::errc() ? std::optional(value) : std::nullopt;
}

}  // namespace

template <class T>
std::optional<T> parse_number(std::string_view word) {
  if constexpr (std::is_integral_v<T>) {
    return parse_integer<T>(word);
  } else {
    return parse_real<T>(word);
  }
}

template <class T>
char* print_number(T value, char* to) {
  std::array<char, 32> buffer;
  const char* end = std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::scientific).ptr;
  std::string_view text(buffer.data(), end - buffer.data());
  const std::size_t mark = std::isfinite(value) ? text.find('e') : std::string_view::npos;
  if (mark == std::string_view::npos) return std::ranges::copy(text, to).out;
  const std::int64_t power = parse_number<std::int64_t>(text.substr(mark + 1)).value_or(0);
  if (power < kLowestPlainPower || power > kHighestPlainPower) return std::ranges::copy(text, to).out;

  text = text.substr(0, mark);
  if (text[0] == '-') *to++ = '-';
  if (power < 0) to = std::copy_n("0.000", 1 - power, to);
  std::int64_t place = power;
  for (const char digit : text) {
    if (digit == '-' || digit == '.') continue;
    if (place-- == -1 && power >= 0) *to++ = '.';
    *to++ = digit;
  }
  return place >= 0 ? std::fill_n(to, place + 1, '0') : to;
}

namespace portable {

std::size_t scan(std::string_view text, char terminator, TextScan& state) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char byte = text[i];
    if (byte == terminator) return i;
    if (byte == '\n' || byte == ';') state.row_ends.push_back(state.words);
    const bool in_word = !is_separator(byte);
    state.words += static_cast<unsigned>(in_word && !state.in_word);
    state.in_word = in_word;
  }
  return text.size();
}

template <class T>
Parsed parse(std::string_view text, std::byte* to, std::size_t count) {
  std::size_t end = 0;
  for (std::size_t i = 0; i < count; ++i) {
    std::size_t begin = end;
    while (begin < text.size() && is_separator(text[begin])) ++begin;
    end = begin;
    while (end < text.size() && !is_separator(text[end])) ++end;
    const std::optional<T> value = parse_number<T>(text.substr(begin, end - begin));
    if (!value) return {i, begin};
    store(to + i * sizeof(T), *value);
  }
  return {count, end};
}

template <class T>
char* print(const std::byte* from, std::size_t count, char* to) {
  for (std::size_t i = 0; i < count; ++i) {
    to = print_number(load<T>(from + i * sizeof(T)), to);
    *to++ = ' ';
  }
  return to;
}

template Parsed parse<float>(std::string_view, std::byte*, std::size_t);
template Parsed parse<double>(std::string_view, std::byte*, std::size_t);
template Parsed parse<std::int64_t>(std::string_view, std::byte*, std::size_t);
template char* print<float>(const std::byte*, std::size_t, char*);
template char* print<double>(const std::byte*, std::size_t, char*);

}  // namespace portable

template std::optional<float> parse_number(std::string_view);
template std::optional<double> parse_number(std::string_view);
template std::optional<std::int64_t> parse_number(std::string_view);
template char* print_number(float, char*);
template char* print_number(double, char*);

}  // namespace tf
