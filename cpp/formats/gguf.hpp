#pragma once

#include <variant>

#include "formats/ggml_blocks.hpp"
#include "io/cursor.hpp"

namespace tf::gguf {

/// A value of the metadata.
struct Value {
  std::variant<bool, std::int64_t, std::uint64_t, float, double, std::string, std::vector<Value>> content;
};

/// A key, and its value still unread: a tokenizer's arrays take megabytes, and few conversions need them.
struct Entry {
  std::string key;
  SpanPtr value;
  std::optional<std::uint64_t> length;  // if it is an array
};

struct Tensor {
  std::string name;
  const ggml::Type* type;
  /// In PyTorch's order of axes.
  Shape shape;
  /// The values of a plain type; otherwise the bytes of each row's blocks.
  View stored;
};

struct File {
  std::vector<Entry> metadata;
  std::vector<Tensor> tensors;
};

File read(const SpanPtr& file);
Value read_value(const SpanPtr& value);

}  // namespace tf::gguf
