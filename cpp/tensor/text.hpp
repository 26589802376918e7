#pragma once

#include "io/cursor.hpp"
#include "tensor/view.hpp"

namespace tf {

/// A run of decimal numbers in a text, counted but not yet parsed.
struct TextArray {
  View values;        // one-dimensional
  std::int64_t rows;  // non-empty ones
  bool ragged;        // the rows differ in length
};

/// Indexes the numbers from the cursor up to `terminator`, in parallel, and moves the cursor past it.
/// `dtype` is float32, float64 or int64. In a JSON string, escapes such as \n count as what they stand for.
TextArray read_text_array(Cursor& cursor, char terminator, DType dtype, bool json_string = false);

/// Text does not say how precise it is. A plain view of float32 text is read as float64; any other is
/// unchanged.
View reparse_as_doubles(const View& tensor);

}  // namespace tf
