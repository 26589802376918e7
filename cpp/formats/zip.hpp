#pragma once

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
};

/// Lists an archive from its central directory, zip64 included.
std::vector<ZipEntry> read_zip_directory(const StoragePtr& archive);

}  // namespace tf
