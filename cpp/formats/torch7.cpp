#include "formats/torch7.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "kernels/decimal.hpp"
#include "tensor/text.hpp"

namespace tf::torch7 {
namespace {

enum Tag : std::uint8_t {
  kNil,
  kNumber,
  kString,
  kTable,
  kObject,
  kBoolean,
  kOldFunction,
  kFunction2014,
  kFunction
};

/// The primitives, in any of the three encodings.
class Stream {
 public:
  Stream(const SpanPtr& file, bool ascii, std::int64_t long_size) : cursor(file), long_size_(long_size) {
    cursor.set_text(ascii);
    if (ascii) crlf_ = cursor.lookahead(3).find('\r') != std::string_view::npos;
  }

  std::int64_t int32() { return cursor.is_text() ? ended(cursor.decimal()) : cursor.read<std::int32_t>(); }
  std::int64_t long_integer() {
    if (cursor.is_text()) return ended(cursor.decimal());
    if (long_size_ == 8) return cursor.read<std::int64_t>();
    const auto number = cursor.read<std::int32_t>();
    if (!first_long_is_narrow)
      first_long_is_narrow = cursor.lookahead(4).find_first_not_of('\0') != std::string_view::npos;
    return number;
  }
  double number() {
    if (!cursor.is_text()) return cursor.read<double>();
    cursor.skip_space();
    const std::string word = cursor.word();
    const std::optional<double> value = parse_number<double>(word);
    if (!value) cursor.fail("expected a number but found ", quote(word));
    return ended(*value);
  }
  std::string string() {
    const std::uint64_t length = cursor.require(int32(), 1);
    std::string text(cursor.take(length));
    return length == 0 ? text : ended(std::move(text));
  }

  View elements(DType dtype) {
    const std::int64_t count = long_integer();
    if (!cursor.is_text() || dtype->size == 1 || count == 0) {
      const DType stored = dtype == dtypes::int64 && long_size_ == 4 ? dtype_named("int32") : dtype;
      const View raw(cursor.span(cursor.require(count, stored->size)), stored, {count});
      return cast(count == 0 ? raw : ended(raw), dtype);
    }
    const DType parsed = dtype->is_integer()        ? dtypes::int64
                         : dtype == dtypes::float64 ? dtype
                                                    : dtypes::float32;
    const View values = read_text_array(cursor, '\n', parsed).values;
    if (values.count() != count)
      cursor.fail("a storage should have ", count, " numbers but has ", values.count());
    return cast(values, dtype);
  }

  bool finished() {
    if (cursor.is_text()) cursor.skip_space();
    return cursor.at_end();
  }

  Cursor cursor;
  /// Whether the bytes after the first 4-byte long could not be the upper half of an 8-byte one.
  std::optional<bool> first_long_is_narrow;

 private:
  static View cast(const View& values, DType dtype) {
    return values.dtype() == dtype ? values : values.then({Step::Kind::cast, values.dtype(), dtype});
  }

  /// In ASCII an item is followed by one newline at most: the next raw byte may be white space too.
  template <class T>
  T ended(T value) {
    if (cursor.is_text() && !(crlf_ && cursor.accept("\r\n"))) cursor.accept("\n");
    return value;
  }

  std::int64_t long_size_;
  bool crlf_ = false;
};

/// The element type of torch.[Cuda]<T><suffix>, or null for any other class.
DType element_type(std::string_view name, std::string_view suffix) {
  static const std::map<std::string_view, std::string_view> kTypes = {
      {"Byte", "uint8"}, {"Char", "int8"},    {"Short", "int16"},   {"Int", "int32"},
      {"Long", "int64"}, {"Half", "float16"}, {"Float", "float32"}, {"Double", "float64"},
  };
  if (!name.starts_with("torch.") || !name.ends_with(suffix)) return nullptr;
  name = name.substr(6, name.size() - 6 - suffix.size());
  if (name == "Cuda") return dtypes::float32;
  const auto found = kTypes.find(name.starts_with("Cuda") ? name.substr(4) : name);
  return found != kTypes.end() ? dtype_named(found->second) : nullptr;
}

// Nesting follows the paths of a graph and has no useful bound, so the parser keeps its own stack.
class Parser {
 public:
  explicit Parser(Stream stream) : in_(std::move(stream)) {}

  File parse() && {
    while (!in_.finished() || !open_.empty()) {
      if (!open_.empty() && open_.back().values_left == 0) {
        close();
        continue;
      }
      const bool is_root = open_.empty();
      const std::size_t parent = is_root ? 0 : open_.back().node;
      if (!is_root) --open_.back().values_left;
      Value value = read_value();
      (is_root ? file_.roots : file_.nodes[parent].values).push_back(std::move(value));
      objects_.check(++value_count_, in_.cursor.source()->label());
    }
    if (in_.first_long_is_narrow == false && !fits_narrow_longs())
      in_.cursor.fail("its longs do not have 4 bytes");
    return std::move(file_);
  }

 private:
  struct OpenNode {
    std::size_t node;
    std::int64_t values_left;
    Shape layout = {};  // a tensor's sizes, strides and offset, until its storage has been read
  };

  /// A damaged file with 8-byte longs can parse with 4-byte ones, since their upper halves pass for sizes of
  /// 0 and for nil. That never gives a tensor with values, and it shifts whatever follows.
  bool fits_narrow_longs() const {
    bool has_arrays = false;
    bool has_nil_key = false;
    for (const Node& node : file_.nodes) {
      if (node.kind == Node::Kind::tensor && node.tensor && node.tensor->count() > 0) return true;
      has_arrays = has_arrays || node.tensor;
      for (std::size_t i = 0; node.kind == Node::Kind::table && i < node.values.size(); i += 2)
        has_nil_key = has_nil_key || std::holds_alternative<std::monostate>(node.values[i]);
    }
    return file_.roots.size() == 1 && !has_arrays && !has_nil_key;
  }

  Value read_value() {
    const std::int64_t tag = in_.int32();
    if (expects_fields() && tag != kTable) {
      in_.cursor.fail("class ", quote(file_.nodes[open_.back().node].class_name),
                      " is stored in a private layout, which cannot be read or skipped");
    }
    switch (tag) {
      case kNil:
        return {};
      case kNumber:
        return in_.number();
      case kString:
        return in_.string();
      case kBoolean:
        return in_.int32() == 1;
      case kOldFunction:
        return begin_function(tag);
      case kTable:
      case kObject:
      case kFunction2014:
      case kFunction:
        break;
      default:
        in_.cursor.fail("expected a Torch7 value but found type ", tag, last_class());
    }
    const auto [entry, is_new] = node_of_id_.try_emplace(in_.int32(), file_.nodes.size());
    if (!is_new) return Reference{entry->second};
    if (tag == kObject) return begin_object();
    if (tag != kTable) return begin_function(tag);
    return begin({.kind = Node::Kind::table}, 2 * checked_count(in_.int32()));
  }

  bool expects_fields() const {
    if (open_.empty() || open_.back().values_left != 0) return false;
    const Node& node = file_.nodes[open_.back().node];
    return node.kind == Node::Kind::object && !node.class_name.starts_with("tds");
  }

  std::string last_class() const {
    const auto last =
        std::ranges::find(file_.nodes.rbegin(), file_.nodes.rend(), Node::Kind::object, &Node::kind);
    if (last == file_.nodes.rend()) return "";
    return join("; the last class before it, ", quote(last->class_name), ", may have a private layout");
  }

  std::int64_t checked_count(std::int64_t count) const {
    return static_cast<std::int64_t>(in_.cursor.require(count, 1));
  }

  Reference begin(Node node, std::int64_t values, Shape layout = {}) {
    file_.nodes.push_back(std::move(node));
    open_.push_back({file_.nodes.size() - 1, values, std::move(layout)});
    return {file_.nodes.size() - 1};
  }

  Reference begin_function(std::int64_t tag) {
    return begin({.kind = Node::Kind::function, .version = tag, .values = {in_.string()}}, 1);
  }

  Reference begin_object() {
    Node node = {.kind = Node::Kind::object, .class_name = in_.string()};
    if (node.class_name.starts_with("V ")) {
      node.version = parse_number<std::int64_t>(node.class_name.substr(2)).value_or(0);
      node.class_name = in_.string();
    }
    const std::string name = node.class_name;
    if (const DType dtype = element_type(name, "Storage")) {
      node.kind = Node::Kind::storage;
      node.tensor = in_.elements(dtype);
      return begin(std::move(node), 0);
    }
    if (element_type(name, "Tensor") != nullptr) {
      const std::int64_t rank = in_.int32();
      if (rank < 0 || rank > std::int64_t{kMostDimensions})
        in_.cursor.fail("a tensor claims ", rank, " dimensions");
      Shape layout(2 * rank + 1);
      for (std::int64_t& number : layout) number = in_.long_integer();
      node.kind = Node::Kind::tensor;
      return begin(std::move(node), 1, std::move(layout));
    }
    if (name == "tds.AtomicCounter") {
      node.values.emplace_back(static_cast<double>(in_.long_integer()));
      return begin(std::move(node), 0);
    }
    std::int64_t values = name == "nn.GPU" || (name == "nn.DataParallelTable" && node.version >= 2) ? 2 : 1;
    if (name == "tds.Vec") values = checked_count(in_.long_integer());
    if (name == "tds.Hash" || name == "tds_hash") values = 2 * checked_count(in_.long_integer());
    return begin(std::move(node), values);
  }

  void close() {
    Node& node = file_.nodes[open_.back().node];
    // No dimensions means empty, not a scalar: such a tensor has no shape, and its layout is only an offset.
    const Shape& layout = open_.back().layout;
    if (node.kind == Node::Kind::tensor && layout.size() > 1) node.tensor = make_tensor(node, layout);
    open_.pop_back();
  }

  View make_tensor(const Node& node, const Shape& layout) const {
    const DType dtype = element_type(node.class_name, "Tensor");
    const std::ptrdiff_t rank = std::ssize(layout) / 2;
    const Shape shape(layout.begin(), layout.begin() + rank);
    if (element_count(shape) == 0) return {copy_memory({}), dtype, shape};

    const auto* reference = std::get_if<Reference>(node.values.data());
    const Node* storage = reference != nullptr ? &file_.nodes[reference->node] : nullptr;
    if (storage == nullptr || storage->kind != Node::Kind::storage || !storage->tensor ||
        storage->tensor->dtype() != dtype) {
      in_.cursor.fail("a ", node.class_name, " of shape ", describe(shape), " has no storage of its type");
    }
    const View& elements = *storage->tensor;
    const DType stored = elements.stored_dtype();
    Shape strides(layout.begin() + rank, layout.end() - 1);
    for (std::int64_t& stride : strides) stride = checked_mul(stride, stored->size);
    const View view(elements.source(), stored, shape, strides,
                    checked_mul(checked_add(layout.back(), -1), stored->size));
    return elements.steps().empty() ? view : view.then(elements.steps()[0]);
  }

  Stream in_;
  File file_;
  std::vector<OpenNode> open_;
  std::unordered_map<std::int64_t, std::size_t> node_of_id_;
  std::uint64_t value_count_ = 0;
  Limit objects_ = Limit::named("objects");
};

}  // namespace

File read(const SpanPtr& file) {
  if (Cursor(file).peek() >= '0') return Parser(Stream(file, true, 8)).parse();
  try {
    return Parser(Stream(file, false, 8)).parse();
  } catch (const Error& with_wide_longs) {
    if (with_wide_longs.kind() != Error::Kind::input) throw;
    try {
      return Parser(Stream(file, false, 4)).parse();
    } catch (const Error&) {
      throw Error(with_wide_longs);
    }
  }
}

}  // namespace tf::torch7
