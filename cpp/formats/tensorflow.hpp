#pragma once

#include <string>
#include <utility>
#include <vector>

#include "io/cursor.hpp"

namespace tf::tensorflow {

using Entries = std::vector<std::pair<std::string, SpanPtr>>;

/// The keys and values of a sorted table, as in a checkpoint's index. Every block's CRC is checked:
/// at once, or for a block with a large value when that value is converted.
Entries read_table(const SpanPtr& file);
/// The entries of one block of a table. Each key is stored without the start that it shares with the last.
Entries read_entries(const SpanPtr& block);
/// Unpacks a compressed block. Raw snappy data is literals, and copies of what came before.
SpanPtr unpack_snappy(Cursor in);

/// The bytes of a tensor, checked against their masked CRC-32C as they are read.
SpanPtr checked(const SpanPtr& bytes, std::uint32_t masked_crc, std::string name);

/// Checks the masked CRC-32C of a tensor of `count` strings, which covers their lengths as 32-bit numbers.
void verify_strings(const SpanPtr& bytes, std::int64_t count, std::uint32_t masked_crc, std::string name);

}  // namespace tf::tensorflow
