#include <algorithm>

#include "bindings.hpp"
#include "io/crc_storage.hpp"
#include "io/cursor.hpp"
#include "io/escaped.hpp"
#include "io/file.hpp"

namespace tf::python {
namespace {

py::bytes read_span(const Span& span, std::uint64_t offset, std::optional<std::uint64_t> most) {
  const Storage& storage = *span.storage;
  offset = std::min(offset, storage.size());
  const std::size_t size = std::min(most.value_or(storage.size()), storage.size() - offset);
  Limit::named("header").check(size, storage.label() + ": a record");
  py::bytes bytes(nullptr, size);
  storage.read(offset, {reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr())), size});
  return bytes;
}

/// Memory that belongs to a Python object. The last reference to it may be dropped on any thread.
Span borrow(const py::object& owner, std::uintptr_t address, std::uint64_t size, bool writable) {
  const std::shared_ptr<void> keeper(owner.inc_ref().ptr(), [](void* object) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_DecRef(static_cast<PyObject*>(object));
    PyGILState_Release(gil);
  });
  return {borrow_memory({.owner = keeper, .data = std::bit_cast<std::byte*>(address), .writable = writable},
                        size)};
}

Span unescape_span(const Span& span, std::string_view escaping) {
  return {unescape(span.storage, escaping == "utf8"          ? Escaping::utf8
                                 : escaping == "python_repr" ? Escaping::python_repr
                                                             : Escaping::raw_unicode)};
}

void verify(const std::vector<Span>& spans) {
  std::vector<const CrcStorage*> stored;
  for (const Span& span : spans) span.storage->find_checksums(stored);
  verify_checksums(std::move(stored));
}

}  // namespace

void bind_storage(py::module_& module) {
  py::class_<Span>(module, "Span")
      .def_static("open", [](const py::bytes& path) { return Span{open_file(path)}; })
      .def_static(
          "adopt",
          [](int descriptor, const py::str& label) { return Span{adopt_file(descriptor, printable(label))}; })
      .def_static(
          "copy",
          [](const py::bytes& bytes, const py::str& label) {
            return Span{copy_memory(as_bytes(std::string_view(bytes)), printable(label))};
          },
          py::arg("data"), py::arg("label") = "memory")
      .def_static("absent", [](std::uint64_t size,
                               const std::string& reason) { return Span{absent_storage(size, reason)}; })
      .def_static("borrow", borrow)
      .def_property_readonly("size", [](const Span& span) { return span.storage->size(); })
      .def_property_readonly("label", [](const Span& span) { return decode(span.storage->label()); })
      .def("read", read_span, py::arg("offset") = 0, py::arg("most") = py::none())
      .def("slice", [](const Span& span, std::uint64_t offset,
                       std::uint64_t size) { return Span{slice(span.storage, offset, size)}; })
      .def("checked",
           [](const Span& span, std::uint64_t offset, std::uint64_t size, std::uint32_t crc,
              const py::str& record) {
             return Span{std::make_shared<CrcStorage>(span.storage, offset, size, crc, printable(record))};
           })
      .def("unescape", unescape_span, WithoutGil());
  module.def("verify", verify, WithoutGil());

  py::class_<Cursor>(module, "Cursor")
      .def(py::init([](const Span& span, std::uint64_t offset) { return Cursor(span.storage, offset); }),
           py::arg("span"), py::arg("offset") = 0)
      .def_property("offset", &Cursor::offset, &Cursor::seek)
      .def_property("is_text", &Cursor::is_text, &Cursor::set_text)
      .def_property_readonly("remaining", &Cursor::remaining)
      .def_property_readonly("place", [](const Cursor& cursor) { return decode(cursor.place()); })
      .def("lookahead", [](Cursor& cursor, std::size_t count) { return py::bytes(cursor.lookahead(count)); })
      .def("take", [](Cursor& cursor, std::uint64_t count) { return py::bytes(cursor.take(count)); })
      .def(
          "span",
          [](Cursor& cursor, std::int64_t count, std::size_t item_size) {
            return Span{cursor.span(cursor.require(count, item_size))};
          },
          py::arg("count"), py::arg("item_size") = 1)
      .def("line", [](Cursor& cursor) { return decode(cursor.line()); })
      .def("accept", &Cursor::accept)
      .def("skip_space", &Cursor::skip_space);
}

}  // namespace tf::python
