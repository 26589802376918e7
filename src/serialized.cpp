// Protobuf, msgpack and TensorFlow's tables: encodings whose payloads stay spans of the file.

#include "bindings.hpp"
#include "formats/msgpack.hpp"
#include "formats/protobuf.hpp"
#include "formats/tensorflow.hpp"
#include "tensor/small_codes.hpp"

namespace tf::python {
namespace {

/// Builds the Python value of msgpack data. Binary data is a span, and `extension` makes the rest.
class MsgpackBuilder {
 public:
  MsgpackBuilder(Cursor& cursor, py::object extension) : in_(cursor), extension_(std::move(extension)) {}

  py::object next() {
    objects_.check(++count_, in_.source()->label());
    depth_limit_.check(++depth_, in_.source()->label());
    py::object value = std::visit(*this, msgpack::read_item(in_));
    --depth_;
    return value;
  }

  template <class Plain>
  py::object operator()(const Plain& value) const {
    return py::cast(value);
  }
  py::object operator()(std::monostate /*nil*/) const { return py::none(); }
  py::object operator()(const std::string& text) const { return decode(text); }
  py::object operator()(const msgpack::Extension& item) const {
    return extension_(static_cast<int>(item.type), item.payload);
  }
  py::object operator()(msgpack::Array array) {
    py::list items;
    while (items.size() < array.count) items.append(next());
    return items;
  }
  py::object operator()(msgpack::Map map) {
    py::dict entries;
    while (entries.size() < map.count) {
      const py::object key = next();
      if (!py::isinstance<py::str>(key) && !py::isinstance<py::int_>(key))
        in_.fail("it is damaged: a key is neither a string nor an integer");
      if (entries.contains(key))
        in_.fail("it is damaged: the key ", printable(py::repr(key)), " is repeated");
      entries[key] = next();
    }
    return entries;
  }

 private:
  Cursor& in_;
  py::object extension_;
  Limit objects_ = Limit::named("objects"), depth_limit_ = Limit::named("depth");
  std::uint64_t count_ = 0, depth_ = 0;
};

py::object read_msgpack(const SpanPtr& span, const py::object& extension) {
  Cursor cursor(span);
  py::object value = MsgpackBuilder(cursor, extension).next();
  if (!cursor.at_end()) cursor.fail("it is damaged: ", cursor.remaining(), " bytes follow its msgpack value");
  return value;
}

void bind_protobuf(py::module_& module) {
  using protobuf::Message;
  py::class_<Message>(module, "Message")
      .def(py::init<const SpanPtr&>())
      .def("has", &Message::has)
      .def("integer", &Message::integer)
      .def("integers", &Message::integers)
      .def("text", [](const Message& message, std::uint32_t number) { return decode(message.text(number)); })
      .def("texts",
           [](const Message& message, std::uint32_t number) {
             py::list texts;
             for (const std::string& text : message.texts(number)) texts.append(decode(text));
             return texts;
           })
      .def("message", &Message::message)
      .def("messages", &Message::messages)
      .def("span", &Message::span)
      .def("packed", &Message::packed);
  module.def("decode_varints", protobuf::decode_varints, WithoutGil());
}

void bind_tensorflow(py::module_& module) {
  module.def("read_tensorflow_table", [](const SpanPtr& span) {
    py::list entries;
    for (const auto& [key, value] : tensorflow::read_table(span))
      entries.append(py::make_tuple(py::bytes(key), value));
    return entries;
  });
  module.def("tensorflow_checked", [](const SpanPtr& span, std::uint32_t masked_crc, const py::str& name) {
    return tensorflow::checked(span, masked_crc, printable(name));
  });
  module.def("verify_tensorflow_strings",
             [](const SpanPtr& span, std::int64_t count, std::uint32_t masked_crc, const py::str& name) {
               std::string record = printable(name);
               const py::gil_scoped_release release;
               tensorflow::verify_strings(span, count, masked_crc, std::move(record));
             });
}

}  // namespace

void bind_serialized(py::module_& module) {
  bind_protobuf(module);
  bind_tensorflow(module);
  module.def("read_msgpack", read_msgpack);
  module.def("widen_codes", widen_codes);
}

}  // namespace tf::python
