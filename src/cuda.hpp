#pragma once

#include "bindings.hpp"

namespace tf::python {

void bind_cuda(py::module_& module);

}  // namespace tf::python
