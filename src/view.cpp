#include <array>
#include <map>
#include <optional>
#include <utility>

#include "bindings.hpp"
#include "io/file.hpp"
#include "tensor/text.hpp"

namespace tf::python {
namespace {

View make_tensor(const SpanPtr& span, std::string_view dtype_name, const Shape& shape,
                 std::optional<Shape> strides, std::int64_t offset) {
  const DType dtype = dtype_named(dtype_name);
  if (!strides) strides = dense_strides(shape, 1);
  for (std::int64_t& stride : *strides) stride = checked_mul(stride, dtype->size);
  return {span, dtype, shape, *strides, checked_mul(offset, dtype->size)};
}

View add_step(const View& tensor, std::string_view kind, std::optional<std::string_view> dtype,
              double operand, std::shared_ptr<CastTally> tally) {
  using Kind = Step::Kind;
  static const std::map<std::string_view, Kind> kKinds = {
      {"swap_bytes", Kind::swap_bytes},
      {"reinterpret", Kind::reinterpret},
      {"cast", Kind::cast},
      {"scale", Kind::scale},
      {"add", Kind::add},
      {"negate", Kind::negate},
      {"conjugate", Kind::conjugate},
  };
  return tensor.then({kKinds.at(kind), tensor.dtype(), dtype ? dtype_named(*dtype) : tensor.dtype(), operand,
                      std::move(tally)});
}

/// Equal for two tensors exactly when they are the same view of the same bytes.
py::bytes identity(const View& tensor) {
  std::string key;
  const auto add = [&key](auto field) { key += as_text(std::as_bytes(std::span(&field, 1))); };
  const auto [root, offset] = tensor.source()->origin();
  add(root);
  add(offset + tensor.offset());
  add(static_cast<const void*>(tensor.stored_dtype()));
  add(tensor.rank());
  for (std::size_t i = 0; i < tensor.rank(); ++i) {
    add(tensor.shape()[i]);
    add(tensor.shape()[i] > 1 ? tensor.strides()[i] : 0);
  }
  for (const Step& step : tensor.steps()) {
    add(step.kind);
    add(static_cast<const void*>(step.to));
    add(step.operand);
  }
  return {key};
}

// The kind, the resulting type, the operand, and for a cast that counts its losses whether it may overflow.
using StepState = std::tuple<int, std::string, double, std::optional<bool>>;
using ViewState = std::tuple<SpanPtr, std::string, Shape, Shape, std::int64_t, std::vector<StepState>>;

/// A view of a file pickles as it is. Any other pickles as its values, unless its source is the smaller.
ViewState view_state(const View& tensor) {
  const Span& source = *tensor.source();
  const bool as_it_is =
      place_in_file(source) || (source.in_memory() && std::cmp_less(source.size(), tensor.size()));
  const View kept = as_it_is ? tensor : View(as_span(tensor), tensor.dtype(), tensor.shape());
  std::vector<StepState> steps;
  for (const Step& step : kept.steps()) {
    steps.emplace_back(static_cast<int>(step.kind), step.to->name, step.operand,
                       step.tally ? std::optional(step.tally->allow_overflow) : std::nullopt);
  }
  return {kept.source(), std::string(kept.stored_dtype()->name), kept.shape(), kept.strides(), kept.offset(),
          steps};
}

View view_from_state(const ViewState& state) {
  const auto& [source, dtype, shape, strides, offset, steps] = state;
  View tensor(source, dtype_named(dtype), shape, strides, offset);
  for (const auto& [kind, to, operand, allow_overflow] : steps) {
    const auto tally = allow_overflow ? std::make_shared<CastTally>() : nullptr;
    if (allow_overflow) tally->allow_overflow = *allow_overflow;
    tensor = tensor.then({static_cast<Step::Kind>(kind), tensor.dtype(), dtype_named(to), operand, tally});
  }
  return tensor;
}

py::dict dtype_table() {
  constexpr std::array kKinds = {"bool", "int", "uint", "float", "complex", "opaque"};
  py::dict table;
  for (const DTypeInfo& dtype : all_dtypes()) {
    table[py::str(dtype.name)] = py::make_tuple(kKinds.at(static_cast<std::size_t>(dtype.kind)), dtype.size);
  }
  return table;
}

}  // namespace

void bind_view(py::module_& module) {
  module.attr("dtypes") = dtype_table();

  py::class_<CastTally, std::shared_ptr<CastTally>>(module, "CastTally")
      .def(py::init([](bool allow_overflow) {
        auto tally = std::make_shared<CastTally>();
        tally->allow_overflow = allow_overflow;
        return tally;
      }))
      .def_property_readonly("overflowed", [](const CastTally& tally) { return tally.overflowed.load(); })
      .def_property_readonly("zeroed", [](const CastTally& tally) { return tally.zeroed.load(); });

  py::class_<View>(module, "View")
      .def(py::init(&make_tensor), py::arg("span"), py::arg("dtype"), py::arg("shape"),
           py::arg("strides") = py::none(), py::arg("offset") = 0)
      .def(py::pickle(&view_state, &view_from_state))
      .def_property_readonly("dtype", [](const View& tensor) { return tensor.dtype()->name; })
      .def_property_readonly("shape", [](const View& tensor) { return py::tuple(py::cast(tensor.shape())); })
      .def_property_readonly("count", &View::count)
      .def_property_readonly("nbytes", &View::size)
      .def_property_readonly("identity", identity)
      .def_property_readonly("source", [](const View& tensor) { return tensor.source(); })
      .def("values", [](const View& tensor) { return as_span(tensor); })
      .def("reparsed_as_doubles", reparse_as_doubles)
      .def("permute", &View::permute)
      .def("reshape", &View::reshape)
      .def("slice", &View::slice)
      .def("then", add_step, py::arg("kind"), py::arg("dtype") = py::none(), py::arg("operand") = 0.0,
           py::arg("tally") = py::none());
  module.def("concat", concat);
}

}  // namespace tf::python
