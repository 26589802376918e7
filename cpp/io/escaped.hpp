#pragma once

#include "io/span.hpp"

namespace tf {

/// The ways in which old pickle protocols spell binary data as text.
enum class Escaping : std::uint8_t {
  utf8,         // each byte is one code point, in UTF-8
  python_repr,  // a Python 2 string literal without its quotes
  raw_unicode,  // Latin-1, with \uXXXX for a few code points
};

/// The bytes that `encoded` spells, decoded as they are read. Opening makes one pass to index them.
SpanPtr unescape(SpanPtr encoded, Escaping escaping);

}  // namespace tf
