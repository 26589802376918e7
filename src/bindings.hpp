#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "tensor/tensor.hpp"

namespace py = pybind11;

namespace tf::python {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// A storage as Python holds it: pybind11 has no holder for a pointer to const.
struct Span {
  StoragePtr storage;
};

/// A str for bytes that are usually UTF-8, with the others kept as lone surrogates.
inline py::object decode(std::string_view text, const char* errors = "surrogateescape") {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors);
  if (decoded == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(decoded);
}

/// A str as UTF-8 for a message, whatever it holds.
inline std::string printable(const py::str& text) {
  return py::reinterpret_steal<py::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace"));
}

void bind_storage(py::module_& module);
void bind_tensor(py::module_& module);
void bind_array(py::module_& module);
void bind_engine(py::module_& module);
void bind_formats(py::module_& module);
void bind_pickle(py::module_& module);

}  // namespace tf::python
