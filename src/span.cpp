#include <algorithm>

#include "bindings.hpp"
#include "io/crc_span.hpp"
#include "io/cursor.hpp"
#include "io/escaped.hpp"
#include "io/file.hpp"

namespace tf::python {
namespace {

py::bytes read_span(const SpanPtr& span, std::uint64_t offset, std::optional<std::uint64_t> most) {
  offset = std::min(offset, span->size());
  const std::size_t size = std::min(most.value_or(span->size()), span->size() - offset);
  Limit::named("header").check(size, span->label() + ": a record");
  py::bytes bytes(nullptr, size);
  span->read(offset, {reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr())), size});
  return bytes;
}

/// A file on a server, which a Python object fetches: see `RangeReader`.
/// Work on several threads that may read one must release the GIL.
class RemoteSpan final : public Span {
 public:
  RemoteSpan(const py::object& reader, std::uint64_t size, std::string label)
      : Span(std::move(label), size), reader_(keep(reader)) {}

  void read(std::uint64_t offset, MutableBytes out) const override {
    const py::gil_scoped_acquire gil;
    while (!out.empty()) {
      const py::buffer_info got =
          py::buffer(py::handle(reader_.get()).attr("read")(offset, out.size())).request();
      const std::size_t count = std::min<std::size_t>(got.size, out.size());
      std::copy_n(static_cast<const std::byte*>(got.ptr), count, out.data());
      offset += count;
      out = out.subspan(count);
    }
  }
  bool is_remote() const override { return true; }
  void will_read(std::uint64_t offset, std::uint64_t size) const override {
    const py::gil_scoped_acquire gil;
    py::handle(reader_.get()).attr("will_read")(offset, size);
  }

 private:
  std::shared_ptr<PyObject> reader_;
};

/// Memory that belongs to a Python object.
SpanPtr borrow(const py::object& owner, std::uintptr_t address, std::uint64_t size, bool writable) {
  return borrow_memory(
      {.owner = keep(owner), .data = std::bit_cast<std::byte*>(address), .writable = writable}, size);
}

SpanPtr unescape_span(const SpanPtr& span, std::string_view escaping) {
  return unescape(span, escaping == "utf8"          ? Escaping::utf8
                        : escaping == "python_repr" ? Escaping::python_repr
                                                    : Escaping::raw_unicode);
}

void verify(const std::vector<SpanPtr>& spans) {
  std::vector<const CrcSpan*> stored;
  for (const SpanPtr& span : spans) span->find_checksums(stored);
  verify_checksums(std::move(stored));
}

/// A part of a file pickles as its place and its stored CRC, and anything else as its bytes.
py::tuple span_state(const SpanPtr& span) {
  std::vector<const CrcSpan*> checks;
  span->find_checksums(checks);
  if (const std::optional<FilePlace> place = place_in_file(*span)) {
    py::object check = py::none();
    if (!checks.empty()) {
      const CrcSpan& crc = *checks.front();
      check = py::make_tuple(crc.origin().second, crc.size(), crc.expected(), py::bytes(crc.record()),
                             static_cast<int>(crc.polynomial()));
    }
    return py::make_tuple(py::bytes(place->path), place->file_size, place->modified, place->offset,
                          span->size(), check);
  }
  const py::bytes bytes(nullptr, span->size());
  auto* data = reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr()));
  {
    const py::gil_scoped_release release;
    span->read(0, {data, span->size()});
    verify_checksums(std::move(checks));
  }
  return py::make_tuple(bytes);
}

SpanPtr span_from_state(const py::tuple& state) {
  if (state.size() == 1) return copy_memory(as_bytes(state[0].cast<std::string_view>()));
  using Check = std::tuple<std::uint64_t, std::uint64_t, std::uint32_t, std::string, int>;
  const auto [path, file_size, modified, offset, size, check] =
      state.cast<std::tuple<std::string, std::uint64_t, std::int64_t, std::uint64_t, std::uint64_t,
                            std::optional<Check>>>();
  const SpanPtr file =
      reopen_file({.path = path, .file_size = file_size, .modified = modified, .offset = offset});
  if (!check) return slice(file, offset, size);
  const auto& [start, length, crc, record, polynomial] = *check;
  return slice(
      std::make_shared<CrcSpan>(file, start, length, crc, record, static_cast<Polynomial>(polynomial)),
      offset - start, size);
}

}  // namespace

void bind_span(py::module_& module) {
  py::class_<SpanHolder>(module, "Span")
      .def_static("open", [](const py::bytes& path) { return open_file(path); })
      .def_static("adopt", [](int descriptor,
                              const py::str& label) { return adopt_file(descriptor, printable(label)); })
      .def_static(
          "copy",
          [](const py::bytes& bytes, const py::str& label) {
            return copy_memory(as_bytes(std::string_view(bytes)), printable(label));
          },
          py::arg("data"), py::arg("label") = "memory")
      .def_static("absent",
                  [](std::uint64_t size, const std::string& reason) { return absent_span(size, reason); })
      .def(py::pickle([](const SpanHolder& holder) { return span_state(holder.span); },
                      [](const py::tuple& state) { return SpanHolder{span_from_state(state)}; }))
      .def_static("borrow", borrow)
      .def_static("remote",
                  [](const py::object& reader, std::uint64_t size, const py::str& label) -> SpanPtr {
                    return std::make_shared<RemoteSpan>(reader, size, printable(label));
                  })
      .def_property_readonly("is_remote", [](const SpanPtr& span) { return span->is_remote(); })
      .def("will_read", [](const SpanPtr& span) { span->will_read(0, span->size()); })
      .def_property_readonly("size", [](const SpanPtr& span) { return span->size(); })
      .def_property_readonly("label", [](const SpanPtr& span) { return decode(span->label()); })
      .def("read", read_span, py::arg("offset") = 0, py::arg("most") = py::none())
      .def("slice", [](const SpanPtr& span, std::uint64_t offset,
                       std::uint64_t size) { return slice(span, offset, size); })
      .def("checked",
           [](const SpanPtr& span, std::uint64_t offset, std::uint64_t size, std::uint32_t crc,
              const py::str& record) -> SpanPtr {
             return std::make_shared<CrcSpan>(span, offset, size, crc, printable(record));
           })
      .def("unescape", unescape_span, WithoutGil());
  module.def("verify", verify, WithoutGil());

  py::class_<Cursor>(module, "Cursor")
      .def(py::init([](const SpanPtr& span, std::uint64_t offset) { return Cursor(span, offset); }),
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
            return cursor.span(cursor.require(count, item_size));
          },
          py::arg("count"), py::arg("item_size") = 1)
      .def("line", [](Cursor& cursor) { return decode(cursor.line()); })
      .def("accept", &Cursor::accept)
      .def("skip_space", &Cursor::skip_space);
}

}  // namespace tf::python
