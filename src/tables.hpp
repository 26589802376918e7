#pragma once

#include "bindings.hpp"

namespace tf::python {

void bind_tables(py::module_& module);

}  // namespace tf::python
