#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "tensor/view.hpp"

namespace py = pybind11;

namespace tf::python {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// What a `_core.Span` holds, since pybind11 has no holder for a pointer to const.
/// Bindings take and return plain `SpanPtr`s, through the caster below.
struct SpanHolder {
  SpanPtr span;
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

/// A reference to a Python object that may be dropped on any thread.
inline std::shared_ptr<PyObject> keep(const py::object& object) {
  return {object.inc_ref().ptr(), [](PyObject* kept) {
            const PyGILState_STATE gil = PyGILState_Ensure();
            Py_DecRef(kept);
            PyGILState_Release(gil);
          }};
}

void bind_span(py::module_& module);
void bind_view(py::module_& module);
void bind_array(py::module_& module);
void bind_engine(py::module_& module);
void bind_formats(py::module_& module);
void bind_computed(py::module_& module);
void bind_many(py::module_& module);
void bind_zip(py::module_& module);
void bind_pickle(py::module_& module);
void bind_safetensors(py::module_& module);
void bind_serialized(py::module_& module);

}  // namespace tf::python

template <>
struct py::detail::type_caster<tf::SpanPtr> {
  PYBIND11_TYPE_CASTER(tf::SpanPtr, const_name("Span"));
  using Holder = tf::python::SpanHolder;

  bool load(handle object, bool /*convert*/) {
    make_caster<Holder> holder;
    if (!holder.load(object, false)) return false;
    value = cast_op<Holder&>(holder).span;
    return true;
  }
  static handle cast(tf::SpanPtr span, return_value_policy /*policy*/, handle parent) {
    return make_caster<Holder>::cast(Holder{std::move(span)}, return_value_policy::move, parent);
  }
};
