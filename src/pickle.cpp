#include "formats/pickle.hpp"

#include <array>

#include "bindings.hpp"
#include "formats/zip.hpp"

namespace tf::python {
namespace {

// Shorter bytes cannot hold an array, so the handler need not see them.
constexpr std::size_t kShortestBlob = 64;

/// The items of an exact tuple, or none.
std::span<PyObject* const> items_of(py::handle value) {
  if (PyTuple_CheckExact(value.ptr()) == 0) return {};
  return {PySequence_Fast_ITEMS(value.ptr()), static_cast<std::size_t>(PyTuple_GET_SIZE(value.ptr()))};
}

/// A size, stride or offset: an int from 0 up that is safe to multiply by the size of an element.
std::optional<std::int64_t> size_of(PyObject* value) {
  int overflow = 0;
  const std::int64_t number =
      PyLong_CheckExact(value) != 0 ? PyLong_AsLongLongAndOverflow(value, &overflow) : -1;
  return number >= 0 && number < std::int64_t{1} << 58 ? std::optional(number) : std::nullopt;
}

std::optional<Shape> sizes_of(PyObject* tuple, std::int64_t factor) {
  if (PyTuple_CheckExact(tuple) == 0) return {};
  Shape sizes;
  sizes.reserve(items_of(tuple).size());
  for (PyObject* item : items_of(tuple)) {
    const auto size = size_of(item);
    if (!size) return {};
    sizes.push_back(*size * factor);
  }
  return sizes;
}

/// Does what the handler would do for an ordinary PyTorch tensor, which is most of a large checkpoint's
/// pickle. Each method gives a null object for anything unusual or wrong, and leaves that to the handler.
class OrdinaryTensors {
 public:
  explicit OrdinaryTensors(const py::object& handler)
      : element_type_(handler.attr("element_type")),
        make_tensor_(handler.attr("TENSOR")),
        rebuild_(handler.attr("REBUILD_TENSOR")),
        records_(handler.attr("records")) {
    if (!records_.is_none())
      std::tie(archive_, folder_) = records_.cast<std::pair<ZipArchive*, std::string>>();
  }

  /// The elements that ("storage", class, key, device, count) refers to.
  py::object storage(const py::object& id) {
    const auto fields = items_of(id);
    if (archive_ == nullptr || fields.size() != 5 || PyUnicode_CheckExact(fields[2]) == 0 ||
        !PyUnicode_IS_ASCII(fields[2]))
      return {};
    const auto index = archive_->find(folder_ + py::handle(fields[2]).cast<std::string>());
    const auto record = index ? archive_->open(*index) : std::nullopt;
    const auto count = size_of(fields[4]);
    if (!record || !count) return {};
    if (!last_class_.is(py::handle(fields[1]))) {
      last_dtype_ = dtype_named(element_type_(py::handle(fields[1])).cast<std::string>());
      last_class_ = py::reinterpret_borrow<py::object>(fields[1]);
    }
    if (static_cast<std::int64_t>((*record)->size()) != *count * last_dtype_->size) return {};
    return py::cast(View(*record, last_dtype_, {*count}));
  }

  /// The result of _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks).
  py::object tensor(const py::object& callable, const py::object& arguments) const {
    const auto fields = items_of(arguments);
    if (!callable.is(rebuild_) || fields.size() != 6 || !py::type::handle_of(fields[0]).is(view_type_))
      return {};
    const auto& elements = py::handle(fields[0]).cast<const View&>();
    const DType dtype = elements.dtype();
    const auto offset = size_of(fields[1]);
    auto shape = sizes_of(fields[2], 1);
    auto strides = sizes_of(fields[3], dtype->size);
    if (!offset || !shape || !strides || !elements.steps().empty()) return {};
    return make_tensor_(
        View(elements.source(), dtype, *std::move(shape), *std::move(strides), *offset * dtype->size));
  }

 private:
  py::object element_type_, make_tensor_, rebuild_, records_;
  py::handle view_type_ = py::type::handle_of<View>();
  ZipArchive* archive_ = nullptr;
  std::string folder_;
  py::object last_class_;
  DType last_dtype_ = nullptr;
};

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
    for (std::size_t i = 0; i < items.size(); ++i) PyTuple_SET_ITEM(made.ptr(), i, items[i].inc_ref().ptr());
    return made;
  }

  Value long_integer(std::string_view bytes) const { return handler_.attr("long_integer")(py::bytes(bytes)); }
  Value decimal_integer(std::string_view digits) const {
    return handler_.attr("decimal_integer")(py::bytes(digits));
  }

  Value string(Spelling spelling, std::string_view bytes) const {
    if (spelling == Spelling::bytes && bytes.size() < kShortestBlob) return py::bytes(bytes);
    if (spelling == Spelling::text) return decode(bytes, "surrogatepass");
    return handler_.attr("string")(name_of(spelling), py::bytes(bytes));
  }
  Value span(Spelling spelling, SpanPtr bytes) const {
    return handler_.attr("span")(name_of(spelling), std::move(bytes));
  }

  void extend(const Value& target, const Values& items) const {
    if (PyList_CheckExact(target.ptr()) == 0) {
      handler_.attr("extend")(target, items);
      return;
    }
    for (const Value& item : items) py::reinterpret_borrow<py::list>(target).append(item);
  }
  void update(const Value& target, const Values& keys_and_values) const {
    auto next = keys_and_values.begin();
    if (PyDict_CheckExact(target.ptr()) != 0 || py::type::handle_of(target).is(ordered_dict_)) {
      for (; next != keys_and_values.end() && PyUnicode_CheckExact(next->ptr()) != 0; next += 2)
        target[next[0]] = next[1];
    }
    if (next != keys_and_values.end()) handler_.attr("update")(target, Values(next, keys_and_values.end()));
  }
  void discard(const Values& values) const {
    for (const Value& value : values) handler_.attr("discard")(value);
  }

  Value global(const Value& module, const Value& name) const { return handler_.attr("name")(module, name); }
  Value call(const Value& callable, const Value& arguments) const {
    if (callable.is(ordered_dict_name_) && arguments.is(no_arguments_)) return ordered_dict_();
    const Value tensor = tensors_.tensor(callable, arguments);
    return tensor ? tensor : call_(callable, arguments);
  }
  Value build(const Value& target, const Value& state) const { return handler_.attr("build")(target, state); }
  Value persistent(const Value& id) {
    const Value storage = tensors_.storage(id);
    return storage ? storage : handler_.attr("persistent")(id);
  }

 private:
  static const char* name_of(Spelling spelling) {
    constexpr std::array kNames = {"bytes", "text", "python2", "python2_escaped", "text_escaped"};
    return kNames.at(static_cast<std::size_t>(spelling));
  }

  py::object handler_;
  py::object call_ = handler_.attr("call");
  py::object ordered_dict_name_ = handler_.attr("ORDERED_DICT");
  py::object ordered_dict_ = py::module_::import("collections").attr("OrderedDict");
  py::tuple no_arguments_;
  OrdinaryTensors tensors_{handler_};
};

}  // namespace

void bind_pickle(py::module_& module) {
  module.def("unpickle", [](Cursor& cursor, const py::object& handler) {
    PythonBuilder builder(handler);
    return unpickle(cursor, builder);
  });
}

}  // namespace tf::python
