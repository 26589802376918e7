#pragma once

#include "tensor/text.hpp"

namespace tf {

/// Reads the items of a Kaldi stream, in either mode. Which item is due is for the caller to say.
class KaldiReader {
 public:
  /// What the next item looks like. In binary, `number` also begins an int vector.
  enum class Ahead : std::uint8_t { end, token, array, number, wide_number, boolean, word };

  struct Array {
    View values;  // two-dimensional if it is written as a matrix
    bool ragged = false;
    bool packed = false;  // the lower triangle of a square matrix, row after row
  };

  explicit KaldiReader(Cursor cursor) : cursor_(std::move(cursor)) {}

  Cursor& cursor() { return cursor_; }
  bool binary() const { return !cursor_.is_text(); }
  /// Starts an object: binary if the "\0B" header comes next, and otherwise text.
  void read_header();

  Ahead ahead();
  std::string token();
  std::int64_t integer();
  /// In text, `wide` chooses between rounding to float64 and to float32.
  double real(bool wide);
  bool boolean();
  /// `count` integers, each with its own size byte.
  Shape integers(std::int64_t count);
  /// An int vector, or with `width` 2 a vector of pairs, flattened.
  Shape int_vector(std::int64_t width);
  /// A matrix, a packed matrix or a vector. Text records no dtype, so the caller gives one.
  Array array(DType text_dtype);

 private:
  void skip_space();
  void size_byte(int size, const char* what);
  Array binary_array();

  Cursor cursor_;
};

/// Decodes a compressed matrix lazily. The cursor is just past its token, which is CM, CM2 or CM3.
View read_compressed_matrix(Cursor& cursor, std::string_view token);

}  // namespace tf
