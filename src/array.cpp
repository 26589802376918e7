// Values in memory, and the two protocols through which NumPy and PyTorch take them without a copy.

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "base/buffer.hpp"
#include "bindings.hpp"
#include "dlpack.hpp"
#include "engine/engine.hpp"

namespace tf::python {
namespace {

struct Array {
  Exposed memory;
  DType dtype;
  Shape shape;
  Shape strides;  // in elements
};

std::optional<Array> in_place(const View& tensor) {
  const std::int64_t item_size = tensor.dtype()->size;
  const auto awkward = [&](std::int64_t stride) { return stride < 0 || stride % item_size != 0; };
  if (tensor.count() == 0 || !tensor.steps().empty() || std::ranges::any_of(tensor.strides(), awkward))
    return {};
  Array array = {tensor.source()->expose(), tensor.dtype(), tensor.shape(), tensor.strides()};
  if (array.memory.data == nullptr || !array.memory.writable) return {};
  array.memory.data += tensor.offset();
  if (reinterpret_cast<std::intptr_t>(array.memory.data) % item_size != 0) return {};
  for (std::int64_t& stride : array.strides) stride /= item_size;
  return array;
}

Array export_array(const View& tensor, bool copy) {
  if (auto array = copy ? std::nullopt : in_place(tensor)) return *std::move(array);
  const auto buffer = std::make_shared<Buffer>(tensor.size());
  materialize(tensor, buffer->data());
  return {{.owner = buffer, .data = buffer->data()},
          tensor.dtype(),
          tensor.shape(),
          dense_strides(tensor.shape(), 1)};
}

/// Types with no format code, such as bfloat16 and the float8s, are shown as unsigned integers of their size.
std::string buffer_format(DType dtype) {
  using Kind = DTypeInfo::Kind;
  const int width = std::countr_zero(static_cast<unsigned>(dtype->size));
  if (dtype->kind == Kind::boolean) return "?";
  if (dtype->kind == Kind::complex && dtype->size >= 8) return dtype->size == 8 ? "Zf" : "Zd";
  const bool ieee = dtype == dtypes::float16 || dtype == dtypes::float32 || dtype == dtypes::float64;
  return {(ieee ? " efd" : dtype->kind == Kind::signed_integer ? "bhil" : "BHIL")[width]};
}

py::buffer_info describe_buffer(const Array& array) {
  Shape strides = array.strides;
  for (std::int64_t& stride : strides) stride *= array.dtype->size;
  return {array.memory.data,       array.dtype->size, buffer_format(array.dtype),
          std::ssize(array.shape), array.shape,       strides};
}

std::uint8_t dlpack_code(DType dtype) {
  static const std::map<std::string_view, std::uint8_t> kSpecial = {
      {"bfloat16", 4},     {"float8_e4m3fn", 10},   {"float8_e4m3fnuz", 11},
      {"float8_e5m2", 12}, {"float8_e5m2fnuz", 13}, {"float8_e8m0fnu", 14},
  };
  constexpr std::array<std::uint8_t, 6> kByKind = {6, 0, 1, 2, 5, 1};
  const auto special = kSpecial.find(dtype->name);
  return special != kSpecial.end() ? special->second : kByKind.at(static_cast<std::size_t>(dtype->kind));
}

template <class Managed>
py::capsule to_capsule(const Array& source) {
  struct Holder {
    Array array;
    Managed managed = {};
  };
  auto* holder = new Holder{source};
  Array& array = holder->array;
  holder->managed.description = {
      .data = array.memory.data,
      .device_type = dlpack::kCpu,
      .device_number = 0,
      .rank = static_cast<std::int32_t>(array.shape.size()),
      .type_code = dlpack_code(array.dtype),
      .type_bits = static_cast<std::uint8_t>(8 * array.dtype->size),
      .type_lanes = 1,
      .shape = array.shape.data(),
      .strides = array.strides.data(),
      .byte_offset = 0,
  };
  holder->managed.context = holder;
  holder->managed.release = [](Managed* managed) { delete static_cast<Holder*>(managed->context); };
  // A consumer renames the capsule when it takes over; one that still has our name was never used.
  return py::capsule(&holder->managed, Managed::kCapsule, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::kCapsule) == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kCapsule));
    managed->release(managed);
  });
}

// Before Python 3.12 a class written in Python can have the buffer protocol only by inheriting it.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const bool strided = (flags & PyBUF_STRIDES) == PyBUF_STRIDES;
  const auto array = py::reinterpret_steal<py::object>(
      PyObject_CallMethod(self, "_export", "O", strided ? Py_False : Py_True));
  return array ? PyObject_GetBuffer(array.ptr(), view, flags) : -1;
}

}  // namespace

void bind_array(py::module_& module) {
  py::class_<Array>(module, "Array", py::buffer_protocol())
      .def_buffer(describe_buffer)
      .def("dlpack", [](const Array& array, bool versioned) {
        return versioned ? to_capsule<dlpack::Versioned>(array) : to_capsule<dlpack::Legacy>(array);
      });
  module.def("export", export_array, WithoutGil());
  module.def("export_in_place", in_place);

  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
  static PyType_Spec spec = {"tensorferry._core.Exporter", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  module.attr("Exporter") = py::reinterpret_steal<py::object>(PyType_FromSpec(&spec));
}

}  // namespace tf::python
