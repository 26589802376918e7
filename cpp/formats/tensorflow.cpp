#include "formats/tensorflow.hpp"

#include "formats/protobuf.hpp"
#include "io/crc_span.hpp"
#include "tensor/view.hpp"

namespace tf::tensorflow {
namespace {

using protobuf::read_varint;

constexpr std::uint64_t kFooterSize = 48;
constexpr std::uint64_t kMagic = 0xDB4775248B80FB57;
// TensorFlow closes a block at 256 KiB, so only one with a tensor inside grows larger than this.
constexpr std::uint64_t kLargestPlainBlock = 512 * KiB;
enum Compression : std::uint8_t { kNone = 0, kSnappy = 1 };

void verify(const SpanPtr& span) {
  std::vector<const CrcSpan*> checksums;
  span->find_checksums(checksums);
  verify_checksums(std::move(checksums));
}

std::uint64_t read_little_endian(Cursor& cursor, std::size_t size) {
  std::uint64_t number = 0;
  std::memcpy(&number, cursor.take(size).data(), size);
  return number;
}

/// The content of the block whose offset and size come next in `handle`.
SpanPtr read_block(const SpanPtr& file, Cursor& handle) {
  const std::uint64_t offset = read_varint(handle);
  const std::uint64_t size = read_varint(handle);
  Cursor trailer(file, offset);
  trailer.skip(size);
  const auto compression = trailer.read<std::uint8_t>();
  const auto crc = trailer.read<std::uint32_t>();
  SpanPtr block = slice(checked(slice(file, offset, size + 1), crc, join("block at ", offset)), 0, size);
  if (compression == kNone && size > kLargestPlainBlock) return block;
  verify(block);
  if (compression == kSnappy) return unpack_snappy(Cursor(block));
  if (compression != kNone) trailer.fail("a block has the unknown compression ", int{compression});
  return block;
}

}  // namespace

SpanPtr unpack_snappy(Cursor in) {
  const std::uint64_t size = read_varint(in);
  Limit::named("header").check(size, in.place());
  std::string out;
  while (!in.at_end() && out.size() < size) {
    const unsigned tag = in.read<std::uint8_t>();
    const unsigned kind = tag & 3, high = tag >> 2;
    if (kind == 0) {
      out += in.take(1 + (high < 60 ? high : read_little_endian(in, high - 59)));
      continue;
    }
    const std::uint64_t distance =
        kind == 1 ? ((tag >> 5) << 8) | in.read<std::uint8_t>() : read_little_endian(in, kind == 2 ? 2 : 4);
    if (distance == 0 || distance > out.size()) in.fail("it is damaged: snappy data refers outside itself");
    for (unsigned left = kind == 1 ? 4 + (high & 7) : high + 1; left > 0; --left)
      out += out[out.size() - distance];
  }
  if (!in.at_end() || out.size() != size)
    in.fail("it is damaged: snappy data does not unpack to ", size, " bytes");
  return copy_memory(as_bytes(out), in.source()->label());
}

Entries read_entries(const SpanPtr& block) {
  const Limit objects = Limit::named("objects"), header = Limit::named("header");
  Cursor in(block, block->size() - std::min<std::uint64_t>(4, block->size()));
  const std::uint64_t restarts_size = 4 * (std::uint64_t{in.read<std::uint32_t>()} + 1);
  if (restarts_size > block->size()) in.fail("it is damaged: a block is shorter than its list of restarts");
  in = Cursor(slice(block, 0, block->size() - restarts_size));
  Entries entries;
  std::uint64_t key_bytes = 0;
  for (std::string key; !in.at_end();) {
    const std::uint64_t shared = read_varint(in);
    const std::uint64_t unshared = read_varint(in);
    const std::uint64_t value_size = read_varint(in);
    if (shared > key.size()) in.fail("it is damaged: a key shares more than the whole key before it");
    key.resize(shared);
    key += in.take(unshared);
    entries.emplace_back(key, in.span(value_size));
    objects.check(entries.size(), block->label());
    header.check(key_bytes += key.size(), block->label());
  }
  return entries;
}

Entries read_table(const SpanPtr& file) {
  Cursor footer(file, file->size() - std::min(kFooterSize, file->size()));
  if (footer.remaining() < kFooterSize || load<std::uint64_t>(&footer.lookahead(kFooterSize)[40]) != kMagic)
    fail_input(file->label(), ": it does not end as a TensorFlow index does; the file may be cut off");
  read_block(file, footer);  // Unused, but its CRC is checked like the others.
  const Entries handles = read_entries(read_block(file, footer));
  if (footer.take(footer.remaining() - sizeof kMagic).find_first_not_of('\0') != std::string_view::npos)
    footer.fail("it is damaged: its footer is not padded with zeros");
  const Limit objects = Limit::named("objects"), header = Limit::named("header");
  Entries entries;
  std::uint64_t key_bytes = 0;
  for (const auto& [separator, location] : handles) {
    Cursor handle(location);
    for (auto& entry : read_entries(read_block(file, handle))) {
      if (!entries.empty() && entry.first <= entries.back().first)
        fail_input(file->label(), ": it is damaged: its keys are out of order at ", quote(entry.first));
      header.check(key_bytes += entry.first.size(), file->label());
      entries.push_back(std::move(entry));
    }
    objects.check(entries.size(), file->label());
  }
  return entries;
}

SpanPtr checked(const SpanPtr& bytes, std::uint32_t masked_crc, std::string name) {
  const std::uint32_t crc = std::rotl(masked_crc - 0xA282EAD8U, 15);
  return std::make_shared<CrcSpan>(bytes, 0, bytes->size(), crc, std::move(name), Polynomial::crc32c);
}

void verify_strings(const SpanPtr& bytes, std::int64_t count, std::uint32_t masked_crc, std::string name) {
  const auto as_view = [](const SpanPtr& part) {
    return View(part, dtypes::uint8, {static_cast<std::int64_t>(part->size())});
  };
  Cursor in(bytes);
  for (std::uint64_t left = in.require(count, 1); left > 0; --left) read_varint(in);
  const SpanPtr lengths = protobuf::decode_varints(slice(bytes, 0, in.offset()), 4);
  const View covered = concat({as_view(lengths), as_view(in.span(in.remaining()))}, 0);
  verify(checked(as_span(covered), masked_crc, std::move(name)));
}

}  // namespace tf::tensorflow
