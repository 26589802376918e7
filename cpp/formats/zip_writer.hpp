#pragma once

#include <string>
#include <vector>

#include "engine/plan.hpp"

namespace tf {

/// Lays out a stored zip archive whose records are aligned and have true CRCs.
class ZipWriter {
 public:
  /// Adds a record of `data` followed by `values`, if any. Errors in the values mention `label`.
  void add(std::string name, std::string_view data, const View* values, std::string label);
  /// Adds the directory and gives up the plan.
  Plan finish();

 private:
  struct Record {
    std::string name;
    std::uint64_t size, offset;
    std::size_t checksum;
  };

  /// Adds the fields that a local header and a directory entry share.
  void add_common_fields(std::string_view opening, const Record& record, std::size_t extra_size);

  Plan plan_;
  std::vector<Record> records_;
};

}  // namespace tf
