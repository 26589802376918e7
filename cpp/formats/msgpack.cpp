#include "formats/msgpack.hpp"

namespace tf::msgpack {
namespace {

/// A big-endian number of `1 << log_size` bytes.
std::uint64_t read_number(Cursor& cursor, unsigned log_size) {
  std::uint64_t number = 0;
  for (const unsigned char byte : cursor.take(std::uint64_t{1} << log_size)) number = (number << 8) | byte;
  return number;
}

std::int64_t read_signed(Cursor& cursor, unsigned log_size) {
  const unsigned unused = 64 - (8U << log_size);
  return static_cast<std::int64_t>(read_number(cursor, log_size) << unused) >> unused;
}

Extension read_extension(Cursor& cursor, std::uint64_t size) {
  const auto type = cursor.read<std::int8_t>();
  return {type, cursor.span(size)};
}

}  // namespace

Item read_item(Cursor& cursor) {
  const unsigned tag = cursor.read<std::uint8_t>();
  if (tag < 0x80 || tag >= 0xE0) return std::int64_t{static_cast<std::int8_t>(tag)};
  if (tag < 0x90) return Map{tag - 0x80};
  if (tag < 0xA0) return Array{tag - 0x90};
  if (tag < 0xC0) return std::string(cursor.take(tag - 0xA0));
  if (tag == 0xC0) return {};
  if (tag == 0xC1) cursor.fail("it is damaged: no msgpack value begins with the byte c1");
  if (tag < 0xC4) return tag == 0xC3;
  if (tag < 0xC7) return cursor.span(read_number(cursor, tag - 0xC4));
  if (tag < 0xCA) return read_extension(cursor, read_number(cursor, tag - 0xC7));
  if (tag == 0xCA) return double{std::bit_cast<float>(static_cast<std::uint32_t>(read_number(cursor, 2)))};
  if (tag == 0xCB) return std::bit_cast<double>(read_number(cursor, 3));
  if (tag < 0xD0) return read_number(cursor, tag - 0xCC);
  if (tag < 0xD4) return read_signed(cursor, tag - 0xD0);
  if (tag < 0xD9) return read_extension(cursor, std::uint64_t{1} << (tag - 0xD4));
  if (tag < 0xDC) return std::string(cursor.take(read_number(cursor, tag - 0xD9)));
  if (tag < 0xDE) return Array{read_number(cursor, tag - 0xDC + 1)};
  return Map{read_number(cursor, tag - 0xDE + 1)};
}

}  // namespace tf::msgpack
