#pragma once

#include <span>
#include <vector>

#include "tensor/view.hpp"

// Questions about all the tensors of a model at once. Each gives, in order, the indexes that need a closer
// look, and a null view always does.
namespace tf {

using Views = std::span<const View* const>;

/// The views that start at the same byte as another. Only those can be tied.
std::vector<std::size_t> perhaps_tied(Views views);

/// The pairs that are not known to be equal. Small pairs of one dtype and shape are read and compared.
std::vector<std::size_t> perhaps_different(Views first, Views second);

}  // namespace tf
