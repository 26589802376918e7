#pragma once

#include <string>

#include "io/span.hpp"

namespace tf {

/// One byte for each of `count` codes of 2 or 4 bits, which fill each byte of `packed` from its low end.
/// `table` has the byte for each code, so its 4 or 16 entries also give the width.
SpanPtr widen_codes(SpanPtr packed, std::int64_t count, std::string table);

}  // namespace tf
