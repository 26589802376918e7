#include <array>
#include <tuple>

#include "bindings.hpp"
#include "formats/kaldi.hpp"
#include "formats/paddle.hpp"
#include "formats/torch7.hpp"
#include "kernels/decimal.hpp"
#include "tables.hpp"

namespace tf::python {
namespace {

std::string format_real(double value, bool wide) {
  std::array<char, kPrintSlack> text;
  return {text.data(),
          wide ? print_number(value, text.data()) : print_number(static_cast<float>(value), text.data())};
}

void bind_kaldi(py::module_& module) {
  py::class_<KaldiReader>(module, "KaldiReader")
      .def(py::init(
          [](const SpanPtr& span, std::uint64_t offset) { return KaldiReader(Cursor(span, offset)); }))
      .def_property_readonly("cursor", &KaldiReader::cursor)
      .def_property_readonly("binary", &KaldiReader::binary)
      .def("read_header", &KaldiReader::read_header)
      .def("ahead",
           [](KaldiReader& reader) {
             constexpr std::array kNames = {"end",         "token",   "array", "number",
                                            "wide_number", "boolean", "word"};
             return kNames.at(static_cast<std::size_t>(reader.ahead()));
           })
      .def("token", [](KaldiReader& reader) { return decode(reader.token()); })
      .def("integer", &KaldiReader::integer)
      .def("real", &KaldiReader::real)
      .def("boolean", &KaldiReader::boolean)
      .def("integers", &KaldiReader::integers)
      .def("int_vector", &KaldiReader::int_vector)
      .def(
          "array",
          [](KaldiReader& reader, std::string_view text_dtype) {
            const KaldiReader::Array array = reader.array(dtype_named(text_dtype));
            return std::tuple(array.values, array.ragged, array.packed);
          },
          WithoutGil());
}

py::list torch7_values(const std::vector<torch7::Value>& values) {
  struct ToPython {
    py::object operator()(std::monostate /*nil*/) const { return py::none(); }
    py::object operator()(bool flag) const { return py::bool_(flag); }
    py::object operator()(double number) const { return py::float_(number); }
    py::object operator()(const std::string& text) const { return decode(text); }
    py::object operator()(torch7::Reference reference) const { return py::int_(reference.node); }
  };
  py::list converted;
  for (const torch7::Value& value : values) converted.append(std::visit(ToPython(), value));
  return converted;
}

py::tuple read_torch7(const SpanPtr& span) {
  constexpr std::array kKinds = {"table", "object", "function", "tensor", "storage"};
  const torch7::File file = [&] {
    const py::gil_scoped_release release;
    return torch7::read(span);
  }();
  py::list nodes;
  for (const torch7::Node& node : file.nodes) {
    nodes.append(py::make_tuple(kKinds.at(static_cast<std::size_t>(node.kind)), decode(node.class_name),
                                node.version, torch7_values(node.values), node.tensor));
  }
  return py::make_tuple(torch7_values(file.roots), nodes);
}

py::list read_paddle(const SpanPtr& span) {
  py::list records;
  for (const PaddleRecord& record : read_paddle_records(span)) {
    records.append(py::make_tuple(record.tensor, record.rows, record.height));
  }
  return records;
}

std::tuple<View, std::int64_t, bool> read_text(Cursor& cursor, char terminator, bool json_string) {
  const TextArray array = read_text_array(cursor, terminator, dtypes::float32, json_string);
  return {array.values, array.rows, array.ragged};
}

}  // namespace

void bind_formats(py::module_& module) {
  bind_kaldi(module);
  bind_tables(module);
  module.def("format_real", format_real);
  module.def("read_text", read_text, WithoutGil());
  module.def("read_torch7", read_torch7);
  module.def("read_paddle", read_paddle);
  module.def("paddle_dtype", [](std::uint64_t code) {
    const DType dtype = paddle_dtype(code);
    return dtype != nullptr ? std::optional(dtype->name) : std::nullopt;
  });
}

}  // namespace tf::python
