#pragma once

#include "io/storage.hpp"

namespace tf {

/// Opens a regular file. The engine reads it through short-lived read-only mappings, or with plain
/// reads under TENSORFERRY_IO=read; `expose()` is a separate copy-on-write mapping of all of it.
/// A file that changes while it is open makes the next read fail.
StoragePtr open_file(const std::string& path);

/// The same for a file that is open already and may have no name. The descriptor is duplicated.
StoragePtr adopt_file(int descriptor, std::string label);

}  // namespace tf
