#pragma once

#include <charconv>
#include <memory>
#include <optional>
#include <string_view>

namespace tf {

/// The integer that all of `text` spells, or nothing if it spells none or one that does not fit in `T`.
/// A decimal integer may start with a plus sign.
template <class T>
std::optional<T> parse_integer(std::string_view text, int base = 10) {
  if (base == 10 && text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value = 0;
  const char* begin = std::to_address(text.begin());
  const char* end = begin + text.size();
  const auto [stop, error] = std::from_chars(begin, end, value, base);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace tf
