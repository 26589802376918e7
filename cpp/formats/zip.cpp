#include "formats/zip.hpp"

#include <algorithm>
#include <array>

namespace tf {
namespace {

constexpr std::uint64_t kEndSize = 22;
constexpr std::uint64_t kLocatorSize = 20;
constexpr std::uint64_t kEntrySize = 46;
constexpr std::uint64_t kLocalSize = 30;

void expect(Cursor& cursor, std::string_view signature, const char* what) {
  if (!cursor.accept(signature)) cursor.fail("the zip archive is damaged: ", what, " should be here");
}

/// Moves to the central directory and returns its number of entries.
std::uint64_t find_directory(Cursor& cursor) {
  const std::uint64_t size = cursor.remaining();
  const std::uint64_t tail = std::min<std::uint64_t>(size, 64 * KiB + kEndSize);
  cursor.seek(size - tail);
  const std::size_t found =
      tail < kEndSize ? std::string_view::npos : cursor.take(tail).rfind("PK\5\6", tail - kEndSize);
  if (found == std::string_view::npos) {
    fail_input(cursor.storage()->label(), ": the zip archive has no directory at its end (it is ", size,
               " bytes long); the file is probably cut off, so fetch it again");
  }
  const std::uint64_t end = size - tail + found;
  cursor.seek(end - std::min(end, kLocatorSize));
  if (cursor.accept("PK\6\7")) {
    cursor.skip(4);
    cursor.seek(cursor.read<std::uint64_t>());
    expect(cursor, "PK\6\6", "the zip64 end record");
    cursor.skip(28);
    const auto count = cursor.read<std::uint64_t>();
    cursor.skip(8);
    cursor.seek(cursor.read<std::uint64_t>());
    return count;
  }
  cursor.seek(end + 10);
  const auto count = cursor.read<std::uint16_t>();
  cursor.skip(4);
  cursor.seek(cursor.read<std::uint32_t>());
  return count;
}

void read_extra_fields(Cursor& cursor, std::uint64_t end, ZipEntry& entry) {
  while (cursor.offset() + 4 <= end) {
    const auto id = cursor.read<std::uint16_t>();
    const auto length = cursor.read<std::uint16_t>();
    const std::uint64_t next = cursor.offset() + length;
    for (std::uint64_t* field : {&entry.size, &entry.stored_size, &entry.offset}) {
      if (id == 1 && *field == 0xFFFFFFFF && cursor.offset() + 8 <= next)
        *field = cursor.read<std::uint64_t>();
    }
    cursor.seek(std::min(next, end));
  }
}

ZipEntry read_entry(Cursor& cursor) {
  ZipEntry entry;
  expect(cursor, "PK\1\2", "a directory entry");
  cursor.skip(4);
  entry.flags = cursor.read<std::uint16_t>();
  entry.method = cursor.read<std::uint16_t>();
  cursor.skip(4);
  entry.crc = cursor.read<std::uint32_t>();
  entry.stored_size = cursor.read<std::uint32_t>();
  entry.size = cursor.read<std::uint32_t>();
  const auto [name_length, extra_length, comment_length] = cursor.read<std::array<std::uint16_t, 3>>();
  cursor.skip(8);
  entry.offset = cursor.read<std::uint32_t>();
  entry.name = cursor.take(name_length);
  const std::uint64_t extra_end = cursor.offset() + extra_length;
  read_extra_fields(cursor, extra_end, entry);
  cursor.seek(extra_end + comment_length);
  return entry;
}

// The local header's sizes may be zero, and its extra field is not the directory's: only its length counts.
void skip_local_header(Cursor& cursor, ZipEntry& entry) {
  cursor.seek(entry.offset);
  expect(cursor, "PK\3\4", "a record's header");
  cursor.skip(kLocalSize - 8);
  const auto [name_length, extra_length] = cursor.read<std::array<std::uint16_t, 2>>();
  cursor.skip(name_length + extra_length);
  entry.offset = cursor.offset();
  cursor.skip(entry.stored_size);
}

}  // namespace

std::vector<ZipEntry> read_zip_directory(const StoragePtr& archive) {
  Cursor cursor(archive);
  const std::uint64_t count = find_directory(cursor);
  if (count > cursor.remaining() / kEntrySize)
    cursor.fail("the zip archive is damaged: it claims ", count, " records");
  Limit::named("objects").check(count, archive->label() + ": the zip directory");
  std::vector<ZipEntry> entries;
  entries.reserve(count);
  while (entries.size() < count) entries.push_back(read_entry(cursor));
  for (ZipEntry& entry : entries) skip_local_header(cursor, entry);
  return entries;
}

}  // namespace tf
