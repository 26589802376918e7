#pragma once

#include "engine/plan.hpp"

namespace tf {

/// Shows the text of `values`, which are those of a float32 or float64 `tensor` from element `first` on.
void print_values(const View& tensor, const TextStyle& style, std::int64_t first, Bytes values,
                  const Visitor& visitor);

}  // namespace tf
