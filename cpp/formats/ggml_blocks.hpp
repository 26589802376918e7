#pragma once

#include "tensor/view.hpp"

// The tensor types of GGUF files. Most store each row as blocks of small integers with their scales.
namespace tf::ggml {

struct Unpacked;

struct Type {
  std::uint32_t id;
  std::string_view name;
  std::int64_t block_length;  // elements
  std::int64_t block_size;    // bytes
  /// For a type that is a plain array, its dtype.
  std::string_view dtype = {};
  /// How many elements share a scale, and the function that takes a block apart; null if we have none.
  std::int64_t group_size = 0;
  void (*unpack)(const std::uint8_t* block, Unpacked to) = nullptr;
};

/// Null if no type has this number.
const Type* type_with_id(std::uint32_t id);

/// The float32 values of uint8 `blocks`, whose last axis holds whole blocks of the type called `name`.
/// A type that we cannot decode is refused at once, and a scale that is not finite when it is read.
View decode(std::string_view name, const View& blocks);

}  // namespace tf::ggml
