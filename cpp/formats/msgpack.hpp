#pragma once

#include <string>
#include <variant>

#include "io/cursor.hpp"

namespace tf::msgpack {

/// The start of an array. Its items follow.
struct Array {
  std::uint64_t count;
};
/// The start of a map. Its keys and values follow in turn.
struct Map {
  std::uint64_t count;
};
struct Extension {
  std::int8_t type;
  SpanPtr payload;
};

/// Binary data is a span, and stays unread.
using Item = std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string, SpanPtr,
                          Extension, Array, Map>;

Item read_item(Cursor& cursor);

}  // namespace tf::msgpack
