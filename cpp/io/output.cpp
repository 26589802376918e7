#include "io/output.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace tf {
namespace {

// The page cache can take a block of this size with one fault. Smaller mapped writes cost thrice a call.
constexpr std::size_t kMappedBlock = 2 * MiB;
// Linux may clear all the pages of a write before it fills them. This many are then still in the core's
// cache.
constexpr std::size_t kLongestCall = 256 * KiB;

#ifdef __linux__
/// Whether a write to reserved blocks needs no more space, so that a mapped one cannot fail for lack of it.
bool writes_in_place(int descriptor) {
  struct statfs system = {};
  return fstatfs(descriptor, &system) == 0 &&
         (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC);
}
#endif

}  // namespace

void Output::reserve([[maybe_unused]] std::uint64_t size) const {
#ifdef __linux__
  if (size < MiB) return;
  if (fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) == 0) {
    if (writes_in_place(descriptor_)) mappable_size_ = size;
    return;
  }
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) {
    fail_system(errno, "cannot write ", size, " bytes to ", label_);
  }
#endif
}

void Output::reserve_about(std::uint64_t size) const {
  try {
    reserve(size);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the writes will tell if there is really no room.
  }
}

void Output::truncate(std::uint64_t size) const {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_system(errno, "cannot write ", label_);
}

void Output::write(std::uint64_t offset, Bytes bytes) const {
  // These file systems let one write call at a time fill a file. Rather than wait, go through a mapping.
  for (std::size_t done = 0; done < bytes.size();) {
    const std::uint64_t at = offset + done;
    const Bytes part = bytes.subspan(done, std::min(bytes.size() - done, kMappedBlock - at % kMappedBlock));
    const bool should_map =
        part.size() == kMappedBlock && calls_in_progress_ > 0 && at + part.size() <= mappable_size_;
    if (!should_map || !write_by_mapping(at, part)) write_by_call(at, part);
    done += part.size();
  }
#ifdef SYNC_FILE_RANGE_WRITE
  if (will_be_flushed_ && bytes.size() >= 256 * KiB) {
    sync_file_range(descriptor_, static_cast<off_t>(offset), std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
  }
#endif
}

void Output::write_by_call(std::uint64_t offset, Bytes bytes) const {
  while (!bytes.empty()) {
    const std::size_t size = std::min<std::size_t>(bytes.size(), kLongestCall - offset % kLongestCall);
    ++calls_in_progress_;
    const ssize_t written = pwrite(descriptor_, bytes.data(), size, static_cast<off_t>(offset));
    --calls_in_progress_;
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail_system(written < 0 ? errno : EIO, "cannot write ", label_);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

bool Output::write_by_mapping([[maybe_unused]] std::uint64_t offset, [[maybe_unused]] Bytes block) const {
  bool written = false;
#ifdef MADV_POPULATE_WRITE
  void* start = mmap(nullptr, block.size(), PROT_WRITE, MAP_SHARED, descriptor_, static_cast<off_t>(offset));
  if (start != MAP_FAILED) {
    // Populating reports as an error what touching the pages would raise as a signal.
    written = madvise(start, block.size(), MADV_HUGEPAGE) == 0 &&
              madvise(start, block.size(), MADV_POPULATE_WRITE) == 0;
    if (written) std::memcpy(start, block.data(), block.size());
    munmap(start, block.size());
  }
#endif
  if (!written) mappable_size_ = 0;
  return written;
}

bool exchange_paths([[maybe_unused]] const std::string& first, [[maybe_unused]] const std::string& second) {
#ifdef RENAME_EXCHANGE
  return renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) == 0;
#else
  return false;
#endif
}

}  // namespace tf
