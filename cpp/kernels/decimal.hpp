#pragma once

#include <optional>

#include "kernels/kernels.hpp"

namespace tf {

/// What lies between the numbers of a text: white space, and the ';' that may end a Kaldi row.
constexpr bool is_separator(char byte) {
  return byte == ' ' || (byte >= '\t' && byte <= '\r') || byte == ';';
}

/// Printed numbers use plain notation when their leading digit has one of these powers of ten.
inline constexpr int kLowestPlainPower = -4;
inline constexpr int kHighestPlainPower = 8;

/// One whole word as a float, a double or an int64, correctly rounded. Too small is zero; too large fails.
template <class T>
std::optional<T> parse_number(std::string_view word);

/// Prints one value in its shortest round-trip form, and returns the end.
template <class T>
char* print_number(T value, char* to);

namespace portable {

std::size_t scan(std::string_view text, char terminator, TextScan& state);

template <class T>
Parsed parse(std::string_view text, std::byte* to, std::size_t count);

template <class T>
char* print(const std::byte* from, std::size_t count, char* to);

}  // namespace portable
}  // namespace tf
