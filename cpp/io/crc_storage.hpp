#pragma once

#include <map>
#include <mutex>

#include "io/storage.hpp"

namespace tf {

/// A span with a stored CRC-32. Whatever is read is checksummed on its way through, in any order,
/// so that `verify_checksums` has to read only the bytes that nobody asked for.
class CrcStorage final : public SliceStorage {
 public:
  CrcStorage(StoragePtr parent, std::uint64_t offset, std::uint64_t size, std::uint32_t crc,
             std::string record);

  void read(std::uint64_t offset, MutableBytes out) const override;
  void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const override;
  void find_checksums(std::vector<const CrcStorage*>& found) const override;

  friend void verify_checksums(std::vector<const CrcStorage*> storages);

 private:
  struct Range {
    std::uint64_t begin, end;
  };
  std::vector<Range> unseen(Range range) const;
  void absorb(std::uint64_t offset, Bytes bytes) const;
  void absorb_if_worthwhile(std::uint64_t offset, Bytes bytes) const;

  std::uint32_t expected_;
  std::string record_;
  mutable std::mutex mutex_;
  mutable std::map<std::uint64_t, std::uint64_t> seen_;  // begin -> end, merged
  mutable std::uint32_t crc_ = 0;
};

/// Fails if any of the storages does not match its CRC.
void verify_checksums(std::vector<const CrcStorage*> storages);

}  // namespace tf
