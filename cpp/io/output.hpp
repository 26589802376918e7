#pragma once

#include <atomic>
#include <string>
#include <utility>

#include "base/bytes.hpp"

namespace tf {

/// An open file that threads write at offsets. The caller owns the descriptor and publishes the file.
class Output {
 public:
  /// If the file `will_be_flushed`, the disk starts on each piece at once, so the final wait is short.
  Output(int descriptor, std::string label, bool will_be_flushed)
      : descriptor_(descriptor), label_(std::move(label)), will_be_flushed_(will_be_flushed) {}

  /// Allocates the blocks up front: writing is faster, and a full disk shows at once.
  void reserve(std::uint64_t size) const;
  /// The same for a size that is a guess, so failing is no error. `truncate` gives back what was not used.
  void reserve_about(std::uint64_t size) const;
  void truncate(std::uint64_t size) const;
  void write(std::uint64_t offset, Bytes bytes) const;

 private:
  void write_by_call(std::uint64_t offset, Bytes bytes) const;
  bool write_by_mapping(std::uint64_t offset, Bytes block) const;

  int descriptor_;
  std::string label_;
  bool will_be_flushed_;
  mutable std::atomic<std::uint64_t> mappable_size_ = 0;
  mutable std::atomic<int> calls_in_progress_ = 0;
};

/// Swaps two directory entries in one step. False where the system cannot.
bool exchange_paths(const std::string& first, const std::string& second);

}  // namespace tf
