#include "formats/safetensors.hpp"

#include "bindings.hpp"
#include "io/cursor.hpp"

namespace tf::python {
namespace {

py::object decode_name(std::string_view quoted) try {
  if (quoted.find('\\') == std::string_view::npos)
    return decode(quoted.substr(1, quoted.size() - 2), "strict");
  return py::module_::import("json").attr("loads")(decode(quoted, "strict"));
} catch (const py::error_already_set& error) {
  if (!error.matches(PyExc_ValueError)) throw;
  fail_input("the header is invalid JSON: the name ", quote(quoted), " is not text");
}

/// The metadata as JSON text, and the tensors by name, each made by `wrap` from its view.
py::tuple read_safetensors(const SpanPtr& file, const py::object& wrap) {
  const SafetensorsHeader header(file);
  const py::dict tensors;
  std::vector<py::object> names;
  for (std::size_t i = 0; i < header.count(); ++i) {
    tensors[names.emplace_back(decode_name(header.quoted_name(i)))] = py::none();
    if (tensors.size() != names.size())
      fail_input("the safetensors header has the name ", printable(py::repr(names.back())), " twice");
  }
  auto name = names.begin();
  header.for_each_tensor([&](View view) { tensors[*name++] = wrap(std::move(view)); });
  return py::make_tuple(py::bytes(header.metadata()), tensors);
}

/// The text is valid for as long as the str is.
std::string_view utf8(py::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw py::error_already_set();
  return {data, static_cast<std::size_t>(size)};
}

Plan lay_out(const py::dict& metadata, const py::list& names, const py::list& views) {
  Metadata pairs;
  for (const auto& [key, value] : metadata) pairs.emplace_back(utf8(key), utf8(value));
  std::vector<NamedView> tensors(names.size());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    tensors[i] = {utf8(names[i]), &views[i].cast<const View&>()};
  return plan_safetensors(pairs, tensors);
}

}  // namespace

void bind_safetensors(py::module_& module) {
  module.attr("safetensors_dtypes") = py::frozenset(py::cast(safetensors_dtypes()));
  module.def("read_safetensors", read_safetensors);
  module.def("plan_safetensors", lay_out);
}

}  // namespace tf::python
