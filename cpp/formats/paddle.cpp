#include "formats/paddle.hpp"

#include <map>

#include "formats/protobuf.hpp"

namespace tf {
namespace {

void expect_version(Cursor& cursor) {
  if (const auto version = cursor.read<std::uint32_t>(); version != 0) {
    cursor.fail("expected a Paddle tensor record, of version 0, but found version ", version);
  }
}

View read_tensor(Cursor& cursor) {
  constexpr std::uint32_t kDTypeField = 1, kShapeField = 2;
  expect_version(cursor);
  const protobuf::Message description(cursor.span(cursor.require(cursor.read<std::int32_t>(), 1)));
  if (!description.has(kDTypeField)) cursor.fail("a tensor description is malformed");
  const std::int64_t code = description.integer(kDTypeField);
  const DType dtype = paddle_dtype(code);
  if (dtype == nullptr) cursor.fail("Paddle's type number ", code, " is not an element type");
  const Shape shape = description.integers(kShapeField);
  return {cursor.span(cursor.require(element_count(shape), dtype->size)), dtype, shape};
}

std::vector<PaddleRecord> read_dense_records(Cursor cursor) {
  std::vector<PaddleRecord> records;
  const Limit objects = Limit::named("objects");
  do {
    expect_version(cursor);
    // The levels of detail describe sequences and do not affect the values.
    for (auto levels = cursor.read<std::uint64_t>(); levels > 0; --levels)
      cursor.skip(cursor.read<std::uint64_t>());
    records.push_back({.tensor = read_tensor(cursor), .rows = {}});
    objects.check(records.size(), cursor.source()->label());
  } while (!cursor.at_end());
  return records;
}

std::optional<PaddleRecord> read_selected_rows(Cursor cursor) try {
  expect_version(cursor);
  const auto count = cursor.read<std::int64_t>();
  const View rows(cursor.span(cursor.require(count, 8)), dtypes::int64, {count});
  const auto height = cursor.read<std::int64_t>();
  const View tensor = read_tensor(cursor);
  if (!cursor.at_end() || tensor.rank() == 0 || tensor.shape()[0] != count) return std::nullopt;
  return PaddleRecord{.tensor = tensor, .rows = rows, .height = height};
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

DType paddle_dtype(std::uint64_t code) {
  static const std::map<std::uint64_t, std::string_view> kNames = {
      {0, "bool"},      {1, "int16"},      {2, "int32"},       {3, "int64"},          {4, "float16"},
      {5, "float32"},   {6, "float64"},    {19, "uint64"},     {20, "uint8"},         {21, "int8"},
      {22, "bfloat16"}, {23, "complex64"}, {24, "complex128"}, {32, "float8_e4m3fn"}, {33, "float8_e5m2"},
      {36, "uint16"},   {37, "uint32"},    {38, "uint64"},
  };
  const auto found = kNames.find(code);
  return found != kNames.end() ? dtype_named(found->second) : nullptr;
}

std::vector<PaddleRecord> read_paddle_records(const SpanPtr& file) {
  try {
    return read_dense_records(Cursor(file));
  } catch (const Error&) {
    // The two layouts begin alike; the right one ends exactly where the file does.
    if (const auto sparse = read_selected_rows(Cursor(file))) return {*sparse};
    throw;
  }
}

}  // namespace tf
