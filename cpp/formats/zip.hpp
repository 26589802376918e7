#pragma once

#include <unordered_map>

#include "io/cursor.hpp"

namespace tf {

struct ZipEntry {
  std::string name;
  std::uint16_t flags;
  std::uint16_t method;
  std::uint32_t crc;
  std::uint64_t offset;  // of the data, past the local header
  std::uint64_t stored_size;
  std::uint64_t size;
  /// In a remote archive, `offset` may still be that of the local header, which costs a request to read.
  bool is_located = false;
};

/// The records of an archive by name, without folders and macOS's resource forks.
class ZipArchive {
 public:
  explicit ZipArchive(SpanPtr archive);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  const std::vector<ZipEntry>& entries() const { return entries_; }
  /// The index of the record with this name. Of several, the last counts.
  std::optional<std::size_t> find(std::string_view name) const;
  /// The indexes of the records whose names end like this, whatever their case.
  std::vector<std::size_t> ending_with(std::string_view suffix) const;
  /// A record's bytes, whose CRC is checked as they are read. Nothing if it is not simply stored.
  std::optional<SpanPtr> open(std::size_t index);
  /// The indexes of the records that `open` was never asked for.
  std::vector<std::size_t> unopened() const;

 private:
  SpanPtr archive_;
  std::vector<ZipEntry> entries_;
  std::unordered_map<std::string_view, std::size_t> index_of_;
  std::vector<SpanPtr> records_;
  std::vector<bool> opened_;
  std::size_t after_last_opened_ = 0;
};

}  // namespace tf
