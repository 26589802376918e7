#include "formats/pickle.hpp"

#include <array>

#include "bindings.hpp"

namespace tf::python {
namespace {

/// Builds plain values itself, and asks a Python handler about everything that needs judgement.
class PythonBuilder {
 public:
  using Value = py::object;
  using Values = std::vector<Value>;

  explicit PythonBuilder(py::object handler) : handler_(std::move(handler)) {}

  static Value none() { return py::none(); }
  static Value boolean(bool flag) { return py::bool_(flag); }
  static Value integer(std::int64_t number) { return py::int_(number); }
  static Value real(double number) { return py::float_(number); }
  static Value list() { return py::list(); }
  static Value dict() { return py::dict(); }
  static Value set() { return py::set(); }
  static Value tuple(const Values& items) {
    py::tuple made(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) made[i] = items[i];
    return made;
  }

  Value long_integer(std::string_view bytes) const { return handler_.attr("long_integer")(py::bytes(bytes)); }
  Value decimal_integer(std::string_view digits) const {
    return handler_.attr("decimal_integer")(py::bytes(digits));
  }

  Value string(Spelling spelling, std::string_view bytes) const {
    if (spelling == Spelling::bytes) return py::bytes(bytes);
    if (spelling == Spelling::text) return decode(bytes, "surrogatepass");
    return handler_.attr("string")(name_of(spelling), py::bytes(bytes));
  }
  Value span(Spelling spelling, StoragePtr storage) const {
    return handler_.attr("span")(name_of(spelling), Span{std::move(storage)});
  }

  void extend(const Value& target, const Values& items) const {
    if (PyList_CheckExact(target.ptr()) == 0) {
      handler_.attr("extend")(target, items);
      return;
    }
    for (const Value& item : items) py::reinterpret_borrow<py::list>(target).append(item);
  }
  void update(const Value& target, const Values& keys_and_values) const {
    handler_.attr("update")(target, keys_and_values);
  }

  Value global(const Value& module, const Value& name) const { return handler_.attr("name")(module, name); }
  Value call(const Value& callable, const Value& arguments) const { return call_(callable, arguments); }
  Value build(const Value& target, const Value& state) const { return handler_.attr("build")(target, state); }
  Value persistent(const Value& id) const { return handler_.attr("persistent")(id); }

 private:
  static const char* name_of(Spelling spelling) {
    constexpr std::array kNames = {"bytes", "text", "python2", "python2_escaped", "text_escaped"};
    return kNames.at(static_cast<std::size_t>(spelling));
  }

  py::object handler_;
  py::object call_ = handler_.attr("call");
};

}  // namespace

void bind_pickle(py::module_& module) {
  module.def("unpickle", [](Cursor& cursor, const py::object& handler) {
    PythonBuilder builder(handler);
    return unpickle(cursor, builder);
  });
}

}  // namespace tf::python
