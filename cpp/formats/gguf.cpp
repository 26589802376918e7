#include "formats/gguf.hpp"

#include <algorithm>
#include <array>
#include <set>

namespace tf::gguf {
namespace {

// NOLINTNEXTLINE(performance-enum-size): this is its size in the file.
enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};
constexpr std::array<std::size_t, 13> kLeastSizes = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

std::string_view take_string(Cursor& cursor) { return cursor.take(cursor.read<std::uint64_t>()); }

/// Reads values, or only passes over them.
class ValueReader {
 public:
  ValueReader(Cursor& cursor, bool keep_arrays) : cursor_(cursor), keep_arrays_(keep_arrays) {}

  ValueType type() {
    const auto code = cursor_.read<std::uint32_t>();
    if (code >= kLeastSizes.size()) cursor_.fail("a metadata value has the unknown type ", code);
    return static_cast<ValueType>(code);
  }

  Value value(ValueType kind, std::uint64_t depth = 0) {
    switch (kind) {
      case ValueType::u8:
        return integer<std::uint8_t>();
      case ValueType::i8:
        return integer<std::int8_t>();
      case ValueType::u16:
        return integer<std::uint16_t>();
      case ValueType::i16:
        return integer<std::int16_t>();
      case ValueType::u32:
        return integer<std::uint32_t>();
      case ValueType::i32:
        return integer<std::int32_t>();
      case ValueType::i64:
        return integer<std::int64_t>();
      case ValueType::u64:
        return {cursor_.read<std::uint64_t>()};
      case ValueType::f32:
        return {cursor_.read<float>()};
      case ValueType::f64:
        return {cursor_.read<double>()};
      case ValueType::boolean:
        return {cursor_.read<std::uint8_t>() != 0};
      case ValueType::string:
        return {std::string(take_string(cursor_))};
      case ValueType::array:
        break;
    }
    return array(depth);
  }

 private:
  template <class T>
  Value integer() {
    return {std::int64_t{cursor_.read<T>()}};
  }

  Value array(std::uint64_t depth) {
    depth_limit_.check(depth + 1, "a metadata array");
    const ValueType kind = type();
    const auto count = cursor_.read<std::int64_t>();
    const std::uint64_t least_size = cursor_.require(count, kLeastSizes[static_cast<std::size_t>(kind)]);
    object_limit_.check(objects_ += count, "the metadata");
    std::vector<Value> items;
    if (keep_arrays_ || kind == ValueType::array) {
      for (std::int64_t i = 0; i < count; ++i) items.push_back(value(kind, depth + 1));
    } else if (kind == ValueType::string) {
      for (std::int64_t i = 0; i < count; ++i) take_string(cursor_);
    } else {
      cursor_.skip(least_size);
    }
    return {std::move(items)};
  }

  Cursor& cursor_;
  bool keep_arrays_;
  std::uint64_t objects_ = 0;
  Limit depth_limit_ = Limit::named("depth");
  Limit object_limit_ = Limit::named("objects");
};

void check_version(Cursor& cursor) {
  if (!cursor.accept("GGUF")) cursor.fail("this is no GGUF file");
  const auto version = cursor.read<std::uint32_t>();
  if (version == 2 || version == 3) return;
  if (version != 0 && version % 0x1000000 == 0) cursor.fail("big-endian GGUF files are not supported");
  cursor.fail("GGUF version ", version, " is not supported; versions 2 and 3 are");
}

std::string take_new_name(Cursor& cursor, std::set<std::string>& seen, std::string_view what) {
  std::string name(take_string(cursor));
  if (!seen.insert(name).second) cursor.fail("the ", what, " ", quote(name), " appears twice");
  return name;
}

std::vector<Entry> read_metadata(const SpanPtr& file, Cursor& cursor, std::int64_t count) {
  std::vector<Entry> entries;
  std::set<std::string> keys;
  ValueReader reader(cursor, false);
  for (std::int64_t i = 0; i < count; ++i) {
    Entry& entry = entries.emplace_back();
    entry.key = take_new_name(cursor, keys, "key");
    const std::uint64_t start = cursor.offset();
    const ValueType type = reader.type();
    reader.value(type);
    entry.value = slice(file, start, cursor.offset() - start);
    if (type == ValueType::array) entry.length = Cursor(entry.value, 8).read<std::uint64_t>();
  }
  return entries;
}

std::int64_t find_alignment(const std::vector<Entry>& metadata) {
  const auto entry = std::ranges::find(metadata, "general.alignment", &Entry::key);
  if (entry == metadata.end()) return 32;
  const Value value = read_value(entry->value);
  const auto* alignment = std::get_if<std::int64_t>(&value.content);
  if (alignment == nullptr || *alignment <= 0 || (*alignment & (*alignment - 1)) != 0) {
    fail_input(entry->value->label(), ": general.alignment is not a power of two");
  }
  return *alignment;
}

/// A line of the table of tensors.
struct Listing {
  std::string name;
  const ggml::Type* type;
  Shape shape;
  DType stored_dtype;
  Shape stored_shape;
  std::int64_t offset;
  std::int64_t size;
};

Listing read_listing(Cursor& cursor, std::set<std::string>& names) {
  const std::string name = take_new_name(cursor, names, "tensor");
  const auto rank = cursor.read<std::uint32_t>();
  if (rank > kMostDimensions) cursor.fail("tensor ", quote(name), " has ", rank, " dimensions");
  Shape shape(rank);
  for (std::size_t axis = rank; axis-- > 0;) shape[axis] = cursor.read<std::int64_t>();
  element_count(shape);
  const auto id = cursor.read<std::uint32_t>();
  const ggml::Type* type = ggml::type_with_id(id);
  if (type == nullptr) cursor.fail("tensor ", quote(name), " has the unknown type ", id);

  Shape stored_shape = shape;
  if (type->dtype.empty()) {
    if (shape.empty() || shape.back() % type->block_length != 0) {
      cursor.fail("tensor ", quote(name), " has shape ", describe(shape), ", but rows of ", type->name,
                  " are multiples of ", type->block_length, " long");
    }
    stored_shape.back() = shape.back() / type->block_length * type->block_size;
  }
  const DType dtype = type->dtype.empty() ? dtypes::uint8 : dtype_named(type->dtype);
  const auto offset = cursor.read<std::int64_t>();
  return {name, type, shape, dtype, stored_shape, offset, element_count(stored_shape) * dtype->size};
}

/// There is no checksum, so this is what catches a damaged count, shape, type or offset.
void check_layout(const Span& file, std::vector<Listing> listings, std::int64_t data,
                  std::int64_t alignment) {
  std::ranges::sort(listings, {},
                    [](const Listing& listing) { return std::pair(listing.offset, listing.size); });
  std::int64_t due = 0;
  for (const Listing& listing : listings) {
    if (listing.offset != due) {
      fail_input(file.label(), ": tensor ", quote(listing.name), " starts at byte ", listing.offset,
                 " of the data, where ", due, " is due after the tensors before it; the file is damaged");
    }
    due = checked_mul(ceil_div(checked_add(due, listing.size), alignment), alignment);
  }
  if (const std::uint64_t end = checked_add(data, due); file.size() > end) {
    fail_input(file.label(), ": its tensors end at byte ", end, ", and ", file.size() - end,
               " bytes are left over; the file is damaged, or several were written into one");
  }
}

}  // namespace

File read(const SpanPtr& file) {
  Cursor cursor(file);
  check_version(cursor);
  const auto tensor_count = cursor.read<std::int64_t>();
  const auto entry_count = cursor.read<std::int64_t>();
  for (const std::int64_t count : {tensor_count, entry_count}) {
    cursor.require(count, 13);  // The least that an entry or a listing takes.
    Limit::named("objects").check(count, file->label());
  }
  File result = {.metadata = read_metadata(file, cursor, entry_count), .tensors = {}};
  std::vector<Listing> listings;
  std::set<std::string> names;
  while (std::ssize(listings) < tensor_count) listings.push_back(read_listing(cursor, names));

  const std::int64_t alignment = find_alignment(result.metadata);
  const std::int64_t data = ceil_div(static_cast<std::int64_t>(cursor.offset()), alignment) * alignment;
  check_layout(*file, listings, data, alignment);
  for (const Listing& listing : listings) {
    const SpanPtr bytes = slice(file, checked_add(data, listing.offset), listing.size);
    result.tensors.push_back(
        {listing.name, listing.type, listing.shape, View(bytes, listing.stored_dtype, listing.stored_shape)});
  }
  return result;
}

Value read_value(const SpanPtr& value) {
  Cursor cursor(value);
  ValueReader reader(cursor, true);
  return reader.value(reader.type());
}

}  // namespace tf::gguf
