#pragma once

#include "io/cursor.hpp"
#include "tensor/view.hpp"

namespace tf {

struct PaddleRecord {
  View tensor;
  /// For selected rows: which rows of how tall a matrix the tensor holds.
  std::optional<View> rows;
  std::int64_t height = 0;
};

/// Reads a file that holds tensor records back to back, or one record of selected rows.
std::vector<PaddleRecord> read_paddle_records(const SpanPtr& file);

/// The element type with this number in Paddle's enumeration, or null.
DType paddle_dtype(std::uint64_t code);

}  // namespace tf
