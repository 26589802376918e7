#include "bindings.hpp"
#include "formats/gguf.hpp"
#include "tensor/algebra.hpp"
#include "tensor/codes.hpp"

namespace tf::python {
namespace {

py::object gguf_value(const gguf::Value& value) {
  return std::visit(
      []<class T>(const T& content) -> py::object {
        if constexpr (std::is_same_v<T, std::vector<gguf::Value>>) {
          py::list items;
          for (const gguf::Value& item : content) items.append(gguf_value(item));
          return items;
        } else if constexpr (std::is_same_v<T, std::string>) {
          return decode(content);
        } else {
          return py::cast(content);
        }
      },
      value.content);
}

py::tuple read_gguf(const SpanPtr& span) {
  const gguf::File file = gguf::read(span);
  py::list metadata, tensors;
  for (const gguf::Entry& entry : file.metadata) {
    metadata.append(py::make_tuple(decode(entry.key), entry.value, entry.length));
  }
  for (const gguf::Tensor& tensor : file.tensors) {
    tensors.append(py::make_tuple(decode(tensor.name), tensor.type->name, tensor.shape, tensor.stored));
  }
  return py::make_tuple(metadata, tensors);
}

}  // namespace

void bind_computed(py::module_& module) {
  using namespace py::literals;
  module.def(
      "unpack_codes",
      [](const View& packed, std::int64_t columns, std::int64_t bits, bool high_first, std::uint32_t addend) {
        return unpack_codes(packed, columns, {bits, high_first, addend});
      },
      "packed"_a, "columns"_a, "bits"_a, "high_first"_a = false, "addend"_a = 0);
  module.def("scale_codes", [](const View& codes, const View& table, const View& scales,
                               std::int64_t block_rows, std::int64_t block_columns, std::optional<View> zeros,
                               std::optional<View> groups, float divisor) {
    return scale_codes(
        codes, {table, scales, block_rows, block_columns, std::move(zeros), std::move(groups), divisor});
  });
  module.def("weighted_sum", weighted_sum, "terms"_a, "weights"_a, "divisor"_a = 1.0);
  module.def("matrix_product", matrix_product);
  module.def("scale_to_lengths", scale_to_lengths);
  module.def("decode_blocks", ggml::decode);
  module.def("read_gguf", read_gguf);
  module.def("read_gguf_value", [](const SpanPtr& value) { return gguf_value(gguf::read_value(value)); });
}

}  // namespace tf::python
