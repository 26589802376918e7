#include <array>
#include <map>
#include <optional>

#include "bindings.hpp"
#include "tensor/text.hpp"

namespace tf::python {
namespace {

Tensor make_tensor(const Span& span, std::string_view dtype_name, const Shape& shape,
                   std::optional<Shape> strides, std::int64_t offset) {
  const DType dtype = dtype_named(dtype_name);
  if (!strides) strides = dense_strides(shape, 1);
  for (std::int64_t& stride : *strides) stride = checked_mul(stride, dtype->size);
  return {span.storage, dtype, shape, *strides, checked_mul(offset, dtype->size)};
}

Tensor add_step(const Tensor& tensor, std::string_view kind, std::optional<std::string_view> dtype,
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
py::bytes identity(const Tensor& tensor) {
  std::string key;
  const auto add = [&key](auto field) { key += as_text(std::as_bytes(std::span(&field, 1))); };
  const auto [root, offset] = tensor.storage()->origin();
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

py::dict dtype_table() {
  constexpr std::array kKinds = {"bool", "int", "uint", "float", "complex", "opaque"};
  py::dict table;
  for (const DTypeInfo& dtype : all_dtypes()) {
    table[py::str(dtype.name)] = py::make_tuple(kKinds.at(static_cast<std::size_t>(dtype.kind)), dtype.size);
  }
  return table;
}

}  // namespace

void bind_tensor(py::module_& module) {
  module.attr("dtypes") = dtype_table();

  py::class_<CastTally, std::shared_ptr<CastTally>>(module, "CastTally")
      .def(py::init([](bool allow_overflow) {
        auto tally = std::make_shared<CastTally>();
        tally->allow_overflow = allow_overflow;
        return tally;
      }))
      .def_property_readonly("overflowed", [](const CastTally& tally) { return tally.overflowed.load(); })
      .def_property_readonly("zeroed", [](const CastTally& tally) { return tally.zeroed.load(); });

  py::class_<Tensor>(module, "View")
      .def(py::init(&make_tensor), py::arg("span"), py::arg("dtype"), py::arg("shape"),
           py::arg("strides") = py::none(), py::arg("offset") = 0)
      .def_property_readonly("dtype", [](const Tensor& tensor) { return tensor.dtype()->name; })
      .def_property_readonly("shape",
                             [](const Tensor& tensor) { return py::tuple(py::cast(tensor.shape())); })
      .def_property_readonly("count", &Tensor::count)
      .def_property_readonly("nbytes", &Tensor::size)
      .def_property_readonly("identity", identity)
      .def_property_readonly("source", [](const Tensor& tensor) { return Span{tensor.storage()}; })
      .def("values", [](const Tensor& tensor) { return Span{as_storage(tensor)}; })
      .def("reparsed_as_doubles", reparse_as_doubles)
      .def("permute", &Tensor::permute)
      .def("reshape", &Tensor::reshape)
      .def("slice", &Tensor::slice)
      .def("then", add_step, py::arg("kind"), py::arg("dtype") = py::none(), py::arg("operand") = 0.0,
           py::arg("tally") = py::none());
  module.def("concat", concat);
}

}  // namespace tf::python
