#pragma once

#include <limits>

#include "tensor/view.hpp"

namespace tf {

/// Complex elements count as two values. Everything but the two counts is over the finite values.
struct Statistics {
  std::int64_t finite = 0;
  std::int64_t nan = 0;
  std::int64_t infinite = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double mean = 0;
  double squared_deviation = 0;
};

Statistics statistics(const View& tensor);

struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct Difference {
  std::int64_t count = 0;   // elements that differ
  std::int64_t first = -1;  // the first of them, in C order
  double max_absolute = 0;
  double max_relative = 0;
};

/// Compares tensors of one shape. With no tolerance, elements of one dtype must have the same bits;
/// otherwise they must satisfy |a - b| <= absolute + relative * |b|, or both be NaN.
Difference compare(const View& a, const View& b, Tolerance tolerance);

/// Shows all the values in C order, a piece at a time, on the calling thread.
void stream_values(const View& tensor, const Visitor& visitor);

}  // namespace tf
