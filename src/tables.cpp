// Kaldi's tables, an entry at a time. Python supplies the pipes and the files.

#include "tables.hpp"

#include <algorithm>
#include <set>

#include "engine/engine.hpp"
#include "formats/kaldi_table.hpp"

namespace tf::python {
namespace {

using kaldi::TableReader;
using kaldi::TableWriter;

Visitor writing_to(const py::object& write) {
  if (write.is_none()) return {};
  return [write = write](Bytes bytes) {
    const py::gil_scoped_acquire gil;
    write(py::memoryview::from_memory(bytes.data(), std::ssize(bytes)));
  };
}

Stream pipe_stream(const py::function& read, const py::str& label) {
  const auto fill = [read](MutableBytes buffer) {
    const py::gil_scoped_acquire gil;
    const py::bytes arrived = read(buffer.size());
    return std::string_view(arrived).copy(reinterpret_cast<char*>(buffer.data()), buffer.size());
  };
  return {fill, printable(label)};
}

/// `open` returns a span, or the reason why there is none.
std::function<SpanPtr(std::string_view)> opening_with(const py::object& open) {
  if (open.is_none()) return {};
  return [open = open](std::string_view path) {
    const py::gil_scoped_acquire gil;
    const py::object found = open(decode(path));
    if (py::isinstance<py::str>(found)) fail_input(printable(found));
    return found.cast<SpanPtr>();
  };
}

std::unique_ptr<TableReader> make_reader(Stream& input, const py::object& open, const py::object& skipped,
                                         bool lasting, bool only_arrays) {
  TableReader::Options options = {
      .open = opening_with(open), .skipped = {}, .lasting = lasting, .content = {}};
  if (only_arrays) options.content = kaldi::Content::arrays;
  if (!skipped.is_none()) {
    options.skipped = [skipped = skipped](const std::string& key, const std::string& reason) {
      const py::gil_scoped_acquire gil;
      skipped(decode(key), decode(reason));
    };
  }
  return std::make_unique<TableReader>(std::move(input), std::move(options));
}

View in_own_memory(const View& view) {
  const auto buffer = std::make_shared<Buffer>(view.size());
  materialize(view, buffer->data());
  return {borrow_memory({.owner = buffer, .data = buffer->data()}, view.size()), view.dtype(), view.shape()};
}

py::object next_entry(TableReader& reader) {
  std::string key;
  std::vector<View> values;
  const auto keep = [&](const kaldi::Entry& entry) {
    key = entry.key;
    values = reader.values(entry);
    if (!reader.is_lasting()) std::ranges::transform(values, values.begin(), in_own_memory);
  };
  if (const py::gil_scoped_release release; !reader.next(keep)) values.clear();
  return values.empty() ? py::object(py::none()) : py::make_tuple(decode(key), std::move(values));
}

/// Where each key's line starts, how many lines there are, and the files that they name.
py::tuple index_script(const SpanPtr& script) {
  Stream input(script, 0);
  kaldi::ScriptReader reader(input);
  py::dict starts;
  std::set<std::string, std::less<>> paths;
  std::uint64_t count = 0;
  for (std::uint64_t start = 0; const auto line = reader.next(); start = input.offset(), ++count) {
    starts[decode(line->key)] = start;
    if (!paths.contains(line->path)) paths.emplace(line->path);
  }
  py::list names;
  for (const std::string& path : paths) names.append(decode(path));
  return py::make_tuple(starts, count, names);
}

}  // namespace

void bind_tables(py::module_& module) {
  py::class_<Stream>(module, "Stream")
      .def(py::init<SpanPtr, std::uint64_t>())
      .def_static("of_pipe", pipe_stream);

  py::class_<TableReader>(module, "TableReader")
      .def(py::init(&make_reader), py::arg("input"), py::arg("open") = py::none(),
           py::arg("skipped") = py::none(), py::arg("lasting") = false, py::arg("only_arrays") = false)
      .def("next", next_entry)
      .def_property_readonly("offset", &TableReader::offset)
      .def_property_readonly("is_text", &TableReader::is_text)
      .def_property_readonly("holds_arrays", [](const TableReader& reader) {
        return reader.content() == kaldi::Content::arrays;
      });

  py::class_<TableWriter>(module, "TableWriter")
      .def(py::init([](bool binary, const py::object& archive, const py::object& script,
                       const py::bytes& path, const py::object& log) {
        return TableWriter({binary, writing_to(archive), writing_to(script), path, writing_to(log)});
      }))
      .def("add", &TableWriter::add, WithoutGil())
      .def(
          "copy",
          [](TableWriter& writer, TableReader& reader, std::size_t most) {
            while (most > 0 && writer.add_next(reader)) --most;
            return most == 0;
          },
          WithoutGil())
      .def("flush", &TableWriter::flush, WithoutGil());

  module.attr("posterior_parts") = py::tuple(py::cast(kaldi::kPosteriorParts));
  module.def("index_script", index_script);
  module.def("plan_table_object", kaldi::plan_object, WithoutGil());
  module.def(
      "table_object_size",
      [](const std::vector<View>& values, bool binary) {
        std::uint64_t size = 0;
        kaldi::encode_object(values, binary, [&](Bytes bytes) { size += bytes.size(); });
        return size;
      },
      WithoutGil());
}

}  // namespace tf::python
