#pragma once

#include <optional>

#include "io/span.hpp"

namespace tf {

/// Opens a regular file. The engine reads it through short-lived read-only mappings, or with plain
/// reads under TENSORFERRY_IO=read; `expose()` is a separate copy-on-write mapping of all of it.
/// A file that changes while it is open makes the next read fail.
SpanPtr open_file(const std::string& path);

/// The same for a file that is open already and may have no name. The descriptor is duplicated.
SpanPtr adopt_file(int descriptor, std::string label);

/// Where bytes lie in one version of a named file: what another process needs to read them.
struct FilePlace {
  std::string path;
  std::uint64_t file_size;
  std::int64_t modified;  // in nanoseconds
  std::uint64_t offset;
};

/// Where a span begins, unless it is not simply a part of a file that still has its name.
std::optional<FilePlace> place_in_file(const Span& span);

/// The whole file of a place, which must not have changed. Callers share one span of it.
SpanPtr reopen_file(const FilePlace& place);

}  // namespace tf
