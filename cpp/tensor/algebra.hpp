#pragma once

#include "tensor/view.hpp"

// Lazy arithmetic on whole tensors. Every sum runs in a fixed order, so no result depends on how it is cut
// up.
namespace tf {

/// (terms[0] * weights[0] + terms[1] * weights[1] + ...) / divisor, from left to right.
/// The terms have one shape, and are all float32 or all float64, as the arithmetic then is.
View weighted_sum(const std::vector<View>& terms, const std::vector<double>& weights, double divisor = 1);

/// The product of two float32 matrices whose shared axis is short, such as the factors of a low-rank update.
View matrix_product(const View& left, const View& right);

/// A float32 matrix with each row (axis 0) or column (axis 1) scaled to the Euclidean length in `lengths`.
View scale_to_lengths(const View& matrix, const View& lengths, std::size_t axis);

}  // namespace tf
