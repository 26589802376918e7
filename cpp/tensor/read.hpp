#pragma once

#include "tensor/view.hpp"

namespace tf {

// The only code that turns a tensor into values. It runs on the calling thread, and is meant for
// pieces of a few MiB: the engine cuts larger tensors up first.

/// Writes the values to `to` in C order.
void read_values(const View& tensor, std::byte* to);
/// The same for elements [first, first + count) of the C order.
void read_range(const View& tensor, std::int64_t first, std::int64_t count, std::byte* to);
/// Shows the values in C order, without a copy if they are stored that way.
void visit_values(const View& tensor, const Visitor& visitor);

/// The axes from the largest stride to the smallest.
Shape storage_order(const View& tensor);

}  // namespace tf
