#include "formats/zip.hpp"

#include "bindings.hpp"
#include "formats/zip_writer.hpp"

namespace tf::python {
namespace {

/// The inverse of `decode`.
std::string encode(const py::str& text) {
  PyObject* bytes = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
  if (bytes == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::bytes>(bytes);
}

py::tuple as_tuple(const ZipEntry& entry) {
  return py::make_tuple(decode(entry.name), entry.flags, entry.method, entry.crc, entry.offset,
                        entry.stored_size, entry.size);
}

}  // namespace

void bind_zip(py::module_& module) {
  py::class_<ZipArchive>(module, "ZipArchive")
      .def(py::init<SpanPtr>())
      .def("__len__", [](const ZipArchive& archive) { return archive.entries().size(); })
      .def("__getitem__",
           [](const ZipArchive& archive, std::size_t index) { return as_tuple(archive.entries().at(index)); })
      .def("find", [](const ZipArchive& archive, const py::str& name) { return archive.find(encode(name)); })
      .def("ending_with", [](const ZipArchive& archive,
                             const py::str& suffix) { return archive.ending_with(encode(suffix)); })
      .def("open", &ZipArchive::open)
      .def("unopened", &ZipArchive::unopened);

  py::class_<ZipWriter>(module, "ZipWriter")
      .def(py::init())
      .def(
          "add",
          [](ZipWriter& writer, const py::str& name, const py::bytes& data, const View* values,
             const py::str& label) {
            writer.add(encode(name), std::string_view(data), values, printable(label));
          },
          py::arg("name"), py::arg("data") = py::bytes(), py::arg("values") = nullptr, py::arg("label") = "")
      .def("finish", &ZipWriter::finish);
}

}  // namespace tf::python
