#include "io/crc_storage.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "kernels/crc32.hpp"

namespace tf {

CrcStorage::CrcStorage(StoragePtr parent, std::uint64_t offset, std::uint64_t size, std::uint32_t crc,
                       std::string record)
    : SliceStorage(std::move(parent), offset, size), expected_(crc), record_(std::move(record)) {}

void CrcStorage::read(std::uint64_t offset, MutableBytes out) const {
  SliceStorage::read(offset, out);
  absorb_if_worthwhile(offset, out);
}

void CrcStorage::visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const {
  SliceStorage::visit(offset, size, [&](Bytes bytes) {
    absorb_if_worthwhile(offset, bytes);
    visitor(bytes);
  });
}

void CrcStorage::find_checksums(std::vector<const CrcStorage*>& found) const {
  found.push_back(this);
  SliceStorage::find_checksums(found);
}

void CrcStorage::absorb_if_worthwhile(std::uint64_t offset, Bytes bytes) const {
  // Keeping track of many small scattered reads costs more than reading them again.
  if (bytes.size() >= 32 * KiB || bytes.size() == size()) absorb(offset, bytes);
}

std::vector<CrcStorage::Range> CrcStorage::unseen(Range range) const {
  std::vector<Range> gaps;
  auto next = seen_.upper_bound(range.begin);
  if (next != seen_.begin()) range.begin = std::max(range.begin, std::prev(next)->second);
  for (; next != seen_.end() && next->first < range.end; ++next) {
    gaps.push_back({range.begin, next->first});
    range.begin = next->second;
  }
  if (range.begin < range.end) gaps.push_back(range);
  return gaps;
}

void CrcStorage::absorb(std::uint64_t offset, Bytes bytes) const {
  std::unique_lock lock(mutex_);
  for (const Range gap : unseen({offset, offset + bytes.size()})) {
    lock.unlock();
    const std::uint32_t share =
        crc32_share(bytes.subspan(gap.begin - offset, gap.end - gap.begin), size() - gap.end);
    lock.lock();
    const auto still = unseen(gap);
    // Another thread got to some of it meanwhile; what is left over waits for the final pass.
    if (still.size() != 1 || still[0].begin != gap.begin || still[0].end != gap.end) continue;
    crc_ ^= share;
    auto entry = seen_.emplace(gap.begin, gap.end).first;
    if (const auto after = seen_.find(gap.end); after != seen_.end()) {
      entry->second = after->second;
      seen_.erase(after);
    }
    if (entry != seen_.begin() && std::prev(entry)->second == gap.begin) {
      std::prev(entry)->second = entry->second;
      seen_.erase(entry);
    }
  }
}

void verify_checksums(std::vector<const CrcStorage*> storages) {
  std::ranges::sort(storages, {},
                    [](const CrcStorage* storage) { return std::pair(storage->origin(), storage); });
  // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile the subrange that ranges::unique returns.
  storages.erase(std::unique(storages.begin(), storages.end()), storages.end());

  std::vector<std::pair<const CrcStorage*, CrcStorage::Range>> reads;
  do {
    reads.clear();
    for (const CrcStorage* storage : storages) {
      const std::scoped_lock lock(storage->mutex_);
      for (const auto [begin, end] : storage->unseen({0, storage->size()})) {
        for (auto at = begin; at < end; at += kWindow)
          reads.push_back({storage, {at, std::min(end, at + kWindow)}});
      }
    }
    parallel_for(reads.size(), [&](std::size_t i) {
      const CrcStorage& storage = *reads[i].first;
      const CrcStorage::Range range = reads[i].second;
      storage.SliceStorage::visit(range.begin, range.end - range.begin,
                                  [&](Bytes bytes) { storage.absorb(range.begin, bytes); });
    });
  } while (!reads.empty());

  for (const CrcStorage* storage : storages) {
    const std::scoped_lock lock(storage->mutex_);
    if (storage->crc_ == storage->expected_) continue;
    fail_input(storage->label(), ": record '", storage->record_, "' is damaged: its CRC-32 is ", std::hex,
               storage->crc_, " but the archive says ", storage->expected_, "; fetch the file again");
  }
}

}  // namespace tf
