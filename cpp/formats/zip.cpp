#include "formats/zip.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>

#include "io/crc_span.hpp"

namespace tf {
namespace {

constexpr std::uint64_t kEndSize = 22;
constexpr std::uint64_t kLocatorSize = 20;
constexpr std::uint64_t kEntrySize = 46;
constexpr std::uint64_t kLocalSize = 30;
constexpr std::uint64_t kEnd64Size = 56;
constexpr std::uint16_t kEncrypted = 1;

void expect(Cursor& cursor, std::string_view signature, const char* what) {
  if (!cursor.accept(signature)) cursor.fail("the zip archive is damaged: ", what, " should be here");
}

/// Offsets count from an archive's own start. Behind other data they would lead to the wrong records.
void expect_adjacent(const Cursor& cursor, std::uint64_t directory_end, std::uint64_t end_record) {
  if (directory_end == end_record) return;
  cursor.fail(
      "the zip archive is damaged, or several were written into one file: its directory should end at ",
      end_record, " but claims to end at ", directory_end);
}

struct Directory {
  std::uint64_t count, start, length;
};

Directory find_directory(Cursor& cursor) {
  const std::uint64_t size = cursor.remaining();
  const std::uint64_t tail = std::min<std::uint64_t>(size, 64 * KiB + kEndSize);
  cursor.seek(size - tail);
  const std::size_t found =
      tail < kEndSize ? std::string_view::npos : cursor.take(tail).rfind("PK\5\6", tail - kEndSize);
  if (found == std::string_view::npos) {
    fail_input(cursor.source()->label(), ": the zip archive has no directory at its end (it is ", size,
               " bytes long); the file is probably cut off, so fetch it again");
  }
  const std::uint64_t end = size - tail + found;
  cursor.seek(end - std::min(end, kLocatorSize));
  if (cursor.accept("PK\6\7")) {
    cursor.skip(4);
    const auto end64 = cursor.read<std::uint64_t>();
    expect_adjacent(cursor, end64 + kEnd64Size + kLocatorSize, end);
    cursor.seek(end64);
    expect(cursor, "PK\6\6", "the zip64 end record");
    cursor.skip(28);
    const auto [count, length, start] = cursor.read<std::array<std::uint64_t, 3>>();
    return {count, start, length};
  }
  cursor.seek(end + 10);
  const auto count = cursor.read<std::uint16_t>();
  const auto [length, start] = cursor.read<std::array<std::uint32_t, 2>>();
  expect_adjacent(cursor, std::uint64_t{start} + length, end);
  return {count, start, length};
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
std::uint64_t data_offset(Cursor& cursor, const ZipEntry& entry) {
  cursor.seek(entry.offset);
  expect(cursor, "PK\3\4", "a record's header");
  cursor.skip(kLocalSize - 8);
  const auto [name_length, extra_length] = cursor.read<std::array<std::uint16_t, 2>>();
  // No CRC covers a name, so its second copy is the only check that it gets.
  if (const std::string name(cursor.take(name_length)); name != entry.name) {
    cursor.fail("the zip archive is damaged: its directory calls a record ", quote(entry.name),
                ", but the record's header says ", quote(name), "; fetch the file again");
  }
  return cursor.offset() + extra_length;
}

bool is_simply_stored(const ZipEntry& entry) {
  return entry.method == 0 && (entry.flags & kEncrypted) == 0 && entry.size == entry.stored_size;
}

/// A stored record of a remote archive. Its local header is read with its data, or never.
class RemoteRecord final : public Span {
 public:
  RemoteRecord(const SpanPtr& archive, const ZipEntry& entry)
      : Span({}, entry.size),
        rest_(slice(archive, entry.offset, archive->size() - std::min(archive->size(), entry.offset))),
        entry_(entry) {
    entry_.offset = 0;
    Cursor(rest_).skip(entry.size);
  }

  const std::string& label() const override { return rest_->label(); }
  bool is_remote() const override { return true; }
  void read(std::uint64_t offset, MutableBytes out) const override {
    if (start_ == 0) {
      Cursor header(slice(rest_, 0, std::min(rest_->size(), kLocalSize + entry_.name.size())));
      start_ = data_offset(header, entry_);
    }
    SliceSpan(rest_, start_, size()).read(offset, out);
  }
  void will_read(std::uint64_t offset, std::uint64_t amount) const override {
    constexpr std::uint64_t kUsualExtraFields = 128;
    const std::uint64_t end = kLocalSize + entry_.name.size() + kUsualExtraFields + offset + amount;
    rest_->will_read(offset, std::min(end, rest_->size()) - offset);
  }

 private:
  SpanPtr rest_;  // from the local header to the end of the archive
  ZipEntry entry_;
  mutable std::atomic<std::uint64_t> start_ = 0;
};

std::vector<ZipEntry> read_zip_directory(const SpanPtr& archive) {
  Cursor cursor(archive);
  const auto [count, start, length] = find_directory(cursor);
  cursor.seek(start);
  const std::uint64_t most = std::min(length, cursor.remaining()) / kEntrySize;
  const Limit objects = Limit::named("objects");
  const std::string subject = archive->label() + ": the zip directory";
  std::vector<ZipEntry> entries;
  entries.reserve(std::min({count, most, objects.value()}));
  while (cursor.offset() - start < length) {
    entries.push_back(read_entry(cursor));
    objects.check(entries.size(), subject);
  }
  // Some writers without zip64 let the 16 bits of the count wrap around, or stop at their largest value.
  const std::uint64_t found = entries.size();
  if (count != found && count != found % 0x10000 && count != std::min<std::uint64_t>(found, 0xFFFF))
    cursor.fail("the zip archive is damaged: it claims ", count, " records, but its directory has ", found);
  for (ZipEntry& entry : entries) {
    if (archive->is_remote() && is_simply_stored(entry)) continue;
    cursor.seek(entry.offset = data_offset(cursor, entry));
    cursor.skip(entry.stored_size);
    entry.is_located = true;
  }
  return entries;
}

}  // namespace

ZipArchive::ZipArchive(SpanPtr archive)
    : archive_(std::move(archive)), entries_(read_zip_directory(archive_)) {
  std::erase_if(entries_, [](const ZipEntry& entry) {
    return entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/");
  });
  index_of_.reserve(entries_.size());
  for (std::size_t i = 0; i < entries_.size(); ++i) index_of_[entries_[i].name] = i;
  records_.resize(entries_.size());
  opened_.resize(entries_.size());
}

std::optional<std::size_t> ZipArchive::find(std::string_view name) const {
  // Records are mostly asked for in order, and comparing one name is far cheaper than a large hash table.
  const bool names_are_unique = index_of_.size() == entries_.size();
  if (names_are_unique && after_last_opened_ < entries_.size() && entries_[after_last_opened_].name == name)
    return after_last_opened_;
  const auto found = index_of_.find(name);
  return found != index_of_.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<std::size_t> ZipArchive::ending_with(std::string_view suffix) const {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    std::string_view name = entries_[i].name;
    name.remove_prefix(name.size() - std::min(name.size(), suffix.size()));
    if (std::ranges::equal(name, suffix, {}, lower, lower)) found.push_back(i);
  }
  return found;
}

std::optional<SpanPtr> ZipArchive::open(std::size_t index) {
  const ZipEntry& entry = entries_.at(index);
  opened_[index] = true;
  after_last_opened_ = index + 1;
  if (!is_simply_stored(entry)) return {};
  if (!records_[index]) {
    const SpanPtr holder = entry.is_located ? archive_ : std::make_shared<RemoteRecord>(archive_, entry);
    const std::uint64_t offset = entry.is_located ? entry.offset : 0;
    // A writer that was told not to compute CRCs leaves them at 0.
    records_[index] = entry.crc == 0
                          ? slice(holder, offset, entry.size)
                          : std::make_shared<CrcSpan>(holder, offset, entry.size, entry.crc, entry.name);
  }
  return records_[index];
}

std::vector<std::size_t> ZipArchive::unopened() const {
  std::vector<std::size_t> indexes;
  for (std::size_t i = 0; i < opened_.size(); ++i) {
    if (!opened_[i]) indexes.push_back(i);
  }
  return indexes;
}

}  // namespace tf
