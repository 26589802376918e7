#pragma once

#include <variant>

#include "io/cursor.hpp"
#include "tensor/view.hpp"

namespace tf::torch7 {

/// An index into `File::nodes`.
struct Reference {
  std::size_t node;
};
using Value = std::variant<std::monostate, bool, double, std::string, Reference>;

/// Anything with an identity. Nodes refer to each other by index, so cycles and depth cost nothing.
struct Node {
  enum class Kind : std::uint8_t { table, object, function, tensor, storage };

  Kind kind;
  std::string class_name = {};
  std::int64_t version = 0;
  /// A table's keys and values in turn; an object's body; a function's bytecode and upvalues.
  std::vector<Value> values = {};
  /// The elements of a storage, or of a tensor that has dimensions.
  std::optional<View> tensor = {};
};

struct File {
  std::vector<Value> roots;
  std::vector<Node> nodes;
};

/// Reads a binary or ASCII file, with longs of whichever width makes it end cleanly. Runs nothing.
File read(const SpanPtr& file);

}  // namespace tf::torch7
